import math

import numpy as np
import pytest
from PIL import Image, ImageDraw

from broadsheet.ads.imaging import pixel_limit, scans
from broadsheet.errors import InvalidFileError
from tests.deliveries import create_test_image, encode_image


def to_grey_array(image):
    return np.asarray(image.convert("L"), float)


def make_background_transparent(image):
    """Return a black image whose opacity is the darkness of `image`."""
    return Image.merge("LA", [Image.new("L", image.size, 0), image.point(lambda value: 255 - value)])


def convert_to_sixteen_bit(image):
    return Image.fromarray(np.asarray(image).astype(np.uint16) * 257)


@pytest.mark.parametrize(
    "encode",
    [
        lambda image: encode_image(image, "JPEG"),
        lambda image: encode_image(image.convert("CMYK"), "JPEG"),
        lambda image: encode_image(image, "JPEG2000"),
        lambda image: encode_image(image, "JPEG2000", num_resolutions=1),
        lambda image: encode_image(image.convert("P"), "PNG"),
        lambda image: encode_image(make_background_transparent(image), "PNG"),
        lambda image: encode_image(image.convert("1"), "TIFF", compression="group4"),
        lambda image: encode_image(convert_to_sixteen_bit(image), "TIFF"),
        lambda image: encode_image(convert_to_sixteen_bit(image), "PNG"),
        lambda image: encode_image(convert_to_sixteen_bit(image), "JPEG2000"),
    ],
)
def test_every_file_and_pixel_format_decodes_to_the_same_image(encode):
    scan = scans.decode_scan(encode(create_test_image((256, 512))), 128)
    assert scan.size == (64, 128)
    assert np.abs(to_grey_array(scan) - to_grey_array(create_test_image((64, 128)))).mean() < 3


@pytest.mark.parametrize(("width", "height"), [(401, 803), (402, 801), (403, 805), (405, 807)])
def test_reduced_jpeg2000_size_is_rounded_up(width, height):
    scan = scans.decode_scan(encode_image(create_test_image((width, height)), "JPEG2000"), 200)
    assert scan.size == (math.ceil(width / 4), math.ceil(height / 4))


def test_reduction_preserves_thin_bitonal_strokes():
    image = Image.new("1", (800, 800), 1)
    ImageDraw.Draw(image).line((401, 0, 401, 800), 0)
    scan = scans.decode_scan(encode_image(image, "TIFF", compression="group4"), 200)
    assert to_grey_array(scan).min() < 200


@pytest.mark.parametrize("image_format", ["JPEG", "JPEG2000", "PNG", "TIFF"])
def test_truncated_scan_is_rejected(image_format):
    data = encode_image(Image.effect_noise((400, 400), 60), image_format)
    with pytest.raises(InvalidFileError):
        scans.decode_scan(data[: len(data) // 2], 100)


def test_large_scan_is_decoded_unless_it_exceeds_max_pixels(monkeypatch):
    data = encode_image(Image.new("1", (15_000, 15_000), 1), "TIFF", compression="group4")
    assert scans.decode_scan(data, 2000).size == (3750, 3750)
    monkeypatch.setattr(pixel_limit, "MAX_PIXELS", 10**8)
    with pytest.raises(InvalidFileError, match="15000 x 15000 pixels"):
        scans.decode_scan(data, 2000)
