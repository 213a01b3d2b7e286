import pytest

from broadsheet.ads.ground_truth.image_names import EXACT_RANK, ImageNameIndex


def find_names(name, path):
    page = {"page_id": "id", "collection": "post", "source": "/in", "ocr_uri": None, "image_uri": f"/in/{path}"}
    return ImageNameIndex([name]).find_names(page)


@pytest.mark.parametrize(
    ("name", "path"),
    [
        ("images/3fa85f64-post-7.png", "1901/post-7.png"),
        ("images\\3/12345678-post_7_a.png", "post 7 (a).png"),
        ("../../media/upload/2/3fa85f64-post-7.png", "post-7.png"),
        ("images/9b1deb4d__post%207.png", "post 7.png"),
        ("/data/local-files/?d=1901/post%207.png", "1901/post 7.png"),
        ("https://example.org/scans/post/1901/post-7.png?token=1", "1901/post-7.png"),
        ("post-7-a-_png.rf.0adff2cdd3e01a5d9b561ae772866bd5.jpg", "post 7 (a).png"),
        ("train/post_7_jpg.rf.0adff2cdd3e01a5d9b561ae772866bd5.jpg", "post_7.jp2"),
        ("images/default/1901/post-7.png", "1901/post-7.png"),
        ("Train/post-7_1.png", "post-7.png"),
    ],
)
def test_a_renamed_image_matches_its_page(name, path):
    assert name in find_names(name, path)


@pytest.mark.parametrize(
    ("name", "path"),
    [
        ("1901-02-04/1.png", "1901-02-03/1.png"),
        ("19010204-1.png", "1901-02-03/1.png"),
        ("val/1.png", "train/1.png"),
        ("post_2.png", "post.png"),
    ],
)
def test_the_name_of_another_page_does_not_match(name, path):
    assert find_names(name, path) == {}


def test_a_scan_with_an_orientation_matches_exactly():
    assert find_names("1.jpg", "1.jpg#orientation=exif") == {"1.jpg": EXACT_RANK}
