"""Orientations, frames and pixel depths of scans, and Pillow's pixel limit."""

import struct
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import ExifTags, Image, TiffImagePlugin

from broadsheet.ads.formats import registry
from broadsheet.ads.imaging import pixel_limit, scans
from broadsheet.errors import InvalidFileError
from tests.deliveries import build_alto, create_test_image, encode_image, write_files

PAPER_LEVEL = 230
INK_LEVEL = 20
INVERSE_TRANSPOSITIONS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_90,
    8: Image.Transpose.ROTATE_270,
}


def encode_with_orientation(image, orientation, image_format="JPEG"):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    return encode_image(image, image_format, exif=exif)


def assert_scan_equals(uri, expected):
    scan = scans.load_scan(uri, 1000, grey=True)
    assert scan.size == expected.size
    assert scans.read_scan_size(uri) == expected.size
    assert np.abs(np.asarray(scan, float) - np.asarray(expected)).mean() < 3


def read_image_uri(directory, file_name, data, page_size):
    """Write the scan `data`, and return the `image_uri` that it gets for an OCR page of `page_size`."""
    write_files(directory, {file_name: data})
    return registry.read_page(build_alto(size=page_size).encode(), {}, str(directory / file_name)).image_uri


@pytest.mark.parametrize("extension", ["jpeg", "png", "tiff"])
@pytest.mark.parametrize("size", [(200, 400), (400, 200)])
@pytest.mark.parametrize("orientation", INVERSE_TRANSPOSITIONS)
def test_exif_orientation_is_applied(tmp_path, orientation, size, extension):
    stored_image = create_test_image(size).transpose(INVERSE_TRANSPOSITIONS[orientation])
    data = encode_with_orientation(stored_image, orientation, extension.upper())
    assert_scan_equals(read_image_uri(tmp_path, f"1.{extension}", data, size), create_test_image(size))


@pytest.mark.parametrize("size", [(200, 400), (400, 200)])
def test_quarter_turn_is_ignored_if_the_ocr_page_has_the_stored_shape(tmp_path, size):
    data = encode_with_orientation(create_test_image(size), 6)
    assert_scan_equals(read_image_uri(tmp_path, "1.jpg", data, size), create_test_image(size))


def test_quarter_turn_is_applied_without_ocr(tmp_path):
    write_files(tmp_path, {"1.jpg": encode_with_orientation(create_test_image((200, 400)), 6)})
    assert scans.read_scan_size(scans.resolve_oriented_uri(f"{tmp_path}/1.jpg", None)) == (400, 200)


def test_damaged_exif_leaves_the_scan_usable():
    assert scans.decode_scan(encode_image(exif=b"Exif\0\0damaged"), 400).size == (200, 400)


def test_frame_numbers_skip_thumbnails(tmp_path):
    thumbnail = create_test_image((10, 20))
    thumbnail.encoderinfo = {"tiffinfo": {scans.NEW_SUBFILE_TYPE: 1}}
    later_frames = [thumbnail, create_test_image((300, 500))]
    data = encode_image(create_test_image(), "TIFF", save_all=True, append_images=later_frames)
    write_files(tmp_path, {"a.tif": data})
    assert scans.count_frames(f"{tmp_path}/a.tif") == 2
    assert_scan_equals(f"{tmp_path}/a.tif#frame=2", create_test_image((300, 500)))
    with pytest.raises(InvalidFileError, match="no frame 3"):
        scans.load_scan(f"{tmp_path}/a.tif#frame=3", 100)


def encode_tiff_row(data, bit_depth, photometric=1, sample_format=1):
    """Return a TIFF file of two pixels. Pillow cannot write most of these formats."""
    tags = {
        TiffImagePlugin.IMAGEWIDTH: 2,
        TiffImagePlugin.IMAGELENGTH: 1,
        TiffImagePlugin.BITSPERSAMPLE: bit_depth,
        TiffImagePlugin.COMPRESSION: 1,
        TiffImagePlugin.PHOTOMETRIC_INTERPRETATION: photometric,
        TiffImagePlugin.STRIPOFFSETS: 8,
        TiffImagePlugin.ROWSPERSTRIP: 1,
        TiffImagePlugin.STRIPBYTECOUNTS: len(data),
        TiffImagePlugin.SAMPLEFORMAT: sample_format,
    }
    entries = b"".join(struct.pack("<HHIHH", tag, 3, 1, value, 0) for tag, value in tags.items())
    return struct.pack("<2sHI8sH", b"II", 42, 16, data, len(tags)) + entries + bytes(4)


@pytest.mark.parametrize(
    "data",
    [
        pytest.param(encode_tiff_row((PAPER_LEVEL << 16 | INK_LEVEL << 4).to_bytes(3), 12), id="12-bit"),
        pytest.param(encode_tiff_row(struct.pack("<2H", PAPER_LEVEL << 4, INK_LEVEL << 4), 16), id="12-in-16-bit"),
        pytest.param(
            encode_tiff_row(
                struct.pack("<2H", ~(PAPER_LEVEL * 257) & 0xFFFF, ~(INK_LEVEL * 257) & 0xFFFF), 16, photometric=0
            ),
            id="white-is-zero",
        ),
        pytest.param(encode_tiff_row(struct.pack("<2I", PAPER_LEVEL << 24, INK_LEVEL << 24), 32), id="32-bit"),
        pytest.param(
            encode_tiff_row(struct.pack("<2h", (PAPER_LEVEL - 128) << 8, (INK_LEVEL - 128) << 8), 16, sample_format=2),
            id="signed",
        ),
        pytest.param(
            encode_tiff_row(struct.pack("<2f", PAPER_LEVEL / 255, INK_LEVEL / 255), 32, sample_format=3), id="float"
        ),
        pytest.param(
            encode_tiff_row(struct.pack("<2f", PAPER_LEVEL, INK_LEVEL), 32, sample_format=3), id="float-to-255"
        ),
        pytest.param(
            encode_tiff_row(
                struct.pack("<2f", 1 - PAPER_LEVEL / 255, 1 - INK_LEVEL / 255), 32, photometric=0, sample_format=3
            ),
            id="inverted-float",
        ),
    ],
)
def test_every_tiff_depth_gives_the_same_levels(data):
    assert np.asarray(scans.decode_scan(data, 2)).tolist() == [[PAPER_LEVEL, INK_LEVEL]]


def test_pillow_limit_still_applies_to_other_code_and_threads(tmp_path):
    write_files(tmp_path, {"large.tif": encode_image(Image.new("1", (15_000, 15_000)), "TIFF", compression="group4")})
    assert scans.read_scan_size(f"{tmp_path}/large.tif") == (15_000, 15_000)
    with pytest.raises(Image.DecompressionBombError):
        Image.open(tmp_path / "large.tif")
    with pixel_limit.use_scan_limit(), ThreadPoolExecutor(1) as executor:
        error = executor.submit(Image.open, tmp_path / "large.tif").exception()
    assert isinstance(error, Image.DecompressionBombError)


def test_crop_may_exceed_the_pillow_limit(monkeypatch):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100)
    assert scans.crop_scan(create_test_image(), (0, 0, 100, 100)).size == (100, 100)
