import pytest

from broadsheet.ads.ground_truth.area_matches import resolve_matches
from broadsheet.ads.ground_truth.area_reader import read_areas
from tests.deliveries import build_coco_json, encode_image, write_files


def read_coco(directory, bboxes_by_name, size=(1000, 2000)):
    write_files(directory, {"areas.json": build_coco_json(bboxes_by_name, size)})
    return read_areas(f"{directory}/areas.json")


def build_candidate(name, page_id, rank=0, **fields):
    return {"name": name, "page_id": page_id, "other_page_id": page_id, "rank": rank, "image_uri": None, **fields}


@pytest.mark.parametrize(("size", "expected_reject_count"), [((2000, 1000), 1), ((1000, 2000), 0), ((640, 640), 0)])
def test_a_size_that_is_the_transposed_scan_size_is_rejected(tmp_path, size, expected_reject_count):
    write_files(tmp_path, {"1.jpg": encode_image()})
    area_file = read_coco(tmp_path, {"1.jpg": [[0, 0, 100, 100]]}, size)
    _, rejects = resolve_matches(area_file, [build_candidate("1.jpg", "1", image_uri=f"{tmp_path}/1.jpg")])
    assert len(rejects) == expected_reject_count


def test_each_image_is_matched_or_rejected(tmp_path):
    bboxes_by_name = {"exact": [], "renamed": [], "ambiguous": [], "first": [], "unknown": [], "second": [[0, 0, 9, 9]]}
    candidates = [
        build_candidate("renamed", "1", rank=2),
        build_candidate("exact", "1"),
        build_candidate("ambiguous", "2", other_page_id="3"),
        build_candidate("first", "4"),
        build_candidate("second", "4"),
    ]
    matches, rejects = resolve_matches(read_coco(tmp_path, bboxes_by_name), candidates)
    assert [match["name"] for match in matches] == ["exact"]
    assert len(rejects) == 5
