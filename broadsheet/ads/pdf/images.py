"""The images on a PDF page, and the rendering of the page as its scan."""

import ctypes
import math
from collections.abc import Iterable, Iterator
from contextlib import closing
from typing import Any, NamedTuple

import numpy as np
import pypdfium2 as pdfium
from PIL import Image
from pypdfium2 import raw

from broadsheet.ads.imaging.pixel_limit import validate_pixel_count
from broadsheet.ads.pdf.document import open_page
from broadsheet.errors import InvalidFileError

DEFAULT_SCALE = 300 / 72  # Pixels per point, for a page that is not a scanned image.
MAX_RENDERED_SIDE = 12_000  # In pixels.
MIN_SCAN_SIDE = 2000  # In pixels. A smaller image may be a background, whose resolution would blur the text on it.
MIN_SCAN_AREA = 0.8  # Fraction of the page. A larger image is the page's scan.


class PageImage(NamedTuple):
    """An image object of a PDF page."""

    corners: np.ndarray  # A result of `normalize_bounds`, clipped to the page.
    pixels_per_point: float

    @property
    def is_scan(self) -> bool:
        """Whether the image covers most of the page."""
        return bool(np.prod(self.corners[2:] - self.corners[:2]) >= MIN_SCAN_AREA)


def normalize_bounds(page: pdfium.PdfPage, bounds: np.ndarray) -> np.ndarray:
    """Convert rows of left, bottom, right and top in PDF coordinates to fractions of the cropped and rotated page.

    Each row of the result has left, top, right and bottom, measured from the upper left corner.
    """
    page_left, page_bottom, page_right, page_top = page.get_bbox()
    if page_right <= page_left or page_top <= page_bottom:
        raise InvalidFileError("the PDF page has no area: its CropBox lies outside its MediaBox")
    left, right = (bounds[:, [0, 2]].T - page_left) / (page_right - page_left)
    top, bottom = (page_top - bounds[:, [3, 1]].T) / (page_top - page_bottom)
    for _ in range(page.get_rotation() // 90):  # Clockwise.
        left, top, right, bottom = 1 - bottom, left, 1 - top, right
    return np.column_stack([left, top, right, bottom])


def list_images(page: pdfium.PdfPage) -> list[PageImage]:
    """Return the images of `page`, including those in form objects. No pixels are decoded.

    Raises:
        InvalidFileError: If an image exceeds the pixel limit of scans.
    """
    page_objects = (raw.FPDFPage_GetObject(page.raw, index) for index in range(raw.FPDFPage_CountObjects(page)))
    images = []
    for image_object, matrix in _find_image_objects(page_objects, pdfium.PdfMatrix()):
        width, height = ctypes.c_uint(), ctypes.c_uint()
        raw.FPDFImageObj_GetImagePixelSize(image_object, width, height)
        validate_pixel_count((width.value, height.value))
        area = abs(matrix.a * matrix.d - matrix.b * matrix.c)
        if area > 0:
            (corners,) = normalize_bounds(page, np.array([matrix.on_rect(0, 0, 1, 1)]))
            images.append(PageImage(corners.clip(0, 1), math.sqrt(width.value * height.value / area)))
    return images


def _find_image_objects(
    page_objects: Iterable[Any], parent_matrix: pdfium.PdfMatrix
) -> Iterator[tuple[Any, pdfium.PdfMatrix]]:
    """Yield the handle of each image in `page_objects`, with the matrix that maps the unit square to its position."""
    for page_object in page_objects:
        object_type = raw.FPDFPageObj_GetType(page_object)
        if object_type not in (raw.FPDF_PAGEOBJ_IMAGE, raw.FPDF_PAGEOBJ_FORM):
            continue
        raw_matrix = raw.FS_MATRIX()
        raw.FPDFPageObj_GetMatrix(page_object, raw_matrix)
        matrix = pdfium.PdfMatrix.from_raw(raw_matrix).multiply(parent_matrix)
        if object_type == raw.FPDF_PAGEOBJ_IMAGE:
            yield page_object, matrix
        else:
            child_indices = range(raw.FPDFFormObj_CountObjects(page_object))
            children = [raw.FPDFFormObj_GetObject(page_object, index) for index in child_indices]
            yield from _find_image_objects(children, matrix)


def compute_full_size(page: pdfium.PdfPage, images: list[PageImage]) -> tuple[int, int]:
    """Return the size of `page` in pixels: at the resolution of the scan among its `images`, or at `DEFAULT_SCALE`."""
    width, height = page.get_size()
    scale = max((image.pixels_per_point for image in images if image.is_scan), default=0)
    if scale * max(width, height) < MIN_SCAN_SIDE:
        scale = DEFAULT_SCALE
    scale = min(scale, MAX_RENDERED_SIDE / max(width, height, 1))
    return max(round(width * scale), 1), max(round(height * scale), 1)


def read_page_size(file_uri: str, frame: int) -> tuple[int, int]:
    """Return `compute_full_size` of the one-based page `frame`."""
    with open_page(file_uri, frame) as page:
        return compute_full_size(page, list_images(page))


def render_page(file_uri: str, frame: int, long_side: int, *, grey: bool) -> Image.Image:
    """Return the page in 8-bit grey or RGB, halved for as long as its longer side stays at least `long_side`."""
    with open_page(file_uri, frame) as page:
        full_size = compute_full_size(page, list_images(page))
        divisor = 1 << max(int(math.log2(max(full_size) / long_side)), 0)
        width, height = (math.ceil(length / divisor) for length in full_size)
        with closing(pdfium.PdfBitmap.new_native(width, height, raw.FPDFBitmap_BGR)) as bitmap:
            bitmap.fill_rect((255, 255, 255, 255), 0, 0, width, height)
            raw.FPDF_RenderPageBitmap(bitmap, page, 0, 0, width, height, 0, 0)
            return bitmap.to_pil().convert("L" if grey else "RGB")
