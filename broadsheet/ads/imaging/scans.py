"""Reading and decoding of scans, at the lowest resolution that satisfies the requested size."""

import io
import math
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

from PIL import ExifTags, Image, ImageSequence, UnidentifiedImageError

from broadsheet import storage
from broadsheet.ads.imaging.pixel_depth import convert_to_eight_bit
from broadsheet.ads.imaging.pixel_limit import use_scan_limit
from broadsheet.ads.imaging.scan_uri import EXIF, STORED, add_orientation, is_pdf, parse_scan_uri
from broadsheet.ads.ingest.path_normalization import strip_compression_extension
from broadsheet.ads.pdf import document as pdf_document
from broadsheet.ads.pdf import images as pdf_images
from broadsheet.errors import InvalidFileError, format_single_line
from broadsheet.storage import http
from broadsheet.storage.compression import decompress_prefix
from broadsheet.storage.container_readers import get_max_uncompressed_size

if TYPE_CHECKING:
    from broadsheet.ads.imaging.iiif_client import ImageService

# In order of preference if a page has several scans. The first formats decode fastest at a reduced size.
SCAN_EXTENSIONS = (".jp2", ".j2k", ".jpx", ".jpf", ".jpg", ".jpeg", ".png", ".tif", ".tiff")
EXIF_EXTENSIONS = (".jpg", ".jpeg", ".png")
HEAD_BYTES = 1 << 17
BLANK_PAGE_SIZE = (1080, 1500)

NEW_SUBFILE_TYPE = 254  # A TIFF tag.
THUMBNAIL_OR_MASK = 0b101  # Bits of NEW_SUBFILE_TYPE.
EXIF_TRANSPOSITIONS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
QUARTER_TURNS = (5, 6, 7, 8)


def read_scan_size(uri: str) -> tuple[int, int]:
    """Return the full width and height of the image that `load_scan` gives for `uri`."""
    file_uri, frame, orientation = parse_scan_uri(uri)
    if is_pdf(file_uri):
        return pdf_images.read_page_size(file_uri, frame)
    if service := _fetch_iiif_service(file_uri):
        return service.width, service.height
    (width, height), exif_orientation = _read_header(file_uri, frame)
    if _select_orientation((width, height), exif_orientation, orientation) in QUARTER_TURNS:
        return height, width
    return width, height


def load_scan(uri: str, long_side: int, *, grey: bool = False) -> Image.Image:
    """Read the scan at `uri`, a page's `image_uri`, and return `decode_scan` of its frame and orientation."""
    file_uri, frame, orientation = parse_scan_uri(uri)
    if is_pdf(file_uri):
        return pdf_images.render_page(file_uri, frame, long_side, grey=grey)
    data = _read_scan_file(resolve_download_uri(uri, long_side))
    return decode_scan(data, long_side, grey=grey, frame=frame, orientation=orientation)


def resolve_oriented_uri(uri: str, page_size: tuple[float, float] | None) -> str:
    """Return `uri`, with a fragment if that is needed to give the scan the shape of its OCR page.

    Some OCR engines apply an EXIF quarter turn, and Tesseract does not. A URI without a fragment selects the portrait
    orientation, so the scan of a portrait page is not opened.

    Args:
        uri: The page's `image_uri`.
        page_size: The width and height of the OCR page, in any unit. With None, the EXIF orientation applies.
    """
    is_portrait = page_size is not None and page_size[0] < page_size[1]
    if is_portrait or not strip_compression_extension(uri.lower()).endswith(EXIF_EXTENSIONS):
        return uri
    try:
        (width, height), exif_orientation = _read_header(uri, 1)
    except InvalidFileError:
        return uri  # The job that decodes the scan rejects it.
    if exif_orientation not in QUARTER_TURNS:
        return uri
    matches_stored_shape = page_size is not None and width > height
    return add_orientation(uri, STORED if matches_stored_shape else EXIF)


def count_frames(file_uri: str) -> int:
    """Return the number of full-resolution images in a scan file, or of pages in a PDF file."""
    if is_pdf(file_uri):
        return pdf_document.count_pages(file_uri)
    with suppress(InvalidFileError), _open_image(storage.read_file(file_uri, HEAD_BYTES)) as image:
        if not getattr(image, "is_animated", False):
            return 1
    with _open_image(_read_scan_file(file_uri)) as image:
        return sum(1 for _ in _iterate_frames(image))


def crop_scan(scan: Image.Image, edges: tuple[int, int, int, int]) -> Image.Image:
    """Crop `scan`, which may exceed Pillow's pixel limit, to `edges`: left, top, right and bottom in pixels."""
    with use_scan_limit():
        return scan.crop(edges)


def _read_header(file_uri: str, frame: int) -> tuple[tuple[int, int], int]:
    """Return the size of `frame` before any EXIF rotation, and its EXIF orientation."""
    if frame == 1:
        # This fails for a TIFF file whose image directory is at its end. The whole file is then read.
        with suppress(InvalidFileError), _open_image(storage.read_file(file_uri, HEAD_BYTES)) as image:
            return image.size, _get_exif_orientation(image)
    with _open_image(_read_scan_file(file_uri), frame) as image:
        return image.size, _get_exif_orientation(image)


def _get_exif_orientation(image: Image.Image) -> int:
    """Return the orientation that remains to be applied. Pillow applies that of a TIFF file, as Tesseract does."""
    if image.format == "TIFF" or "exif" not in image.info:
        return 1
    exif = Image.Exif()
    try:
        exif.load(image.info["exif"])
        return int(exif.get(ExifTags.Base.Orientation, 1))
    except Exception:  # Damaged metadata raises nearly any type, and leaves the pixels usable.
        return 1


def _select_orientation(size: tuple[int, int], exif_orientation: int, orientation: str | None) -> int:
    """Return `exif_orientation`, or 1 if it is a quarter turn that the URI's `orientation` rules out."""
    keeps_stored_shape = orientation == STORED or (orientation is None and size[0] < size[1])
    return 1 if exif_orientation in QUARTER_TURNS and keeps_stored_shape else exif_orientation


def _read_scan_file(uri: str) -> bytes:
    data = storage.read_file(uri)
    return decompress_prefix(data, get_max_uncompressed_size(len(data)))


def resolve_download_uri(uri: str, long_side: int) -> str:
    """Return the URI of the scan's file, or for a IIIF image the URL of a rendition that is reduced to `long_side`."""
    file_uri = parse_scan_uri(uri).file_uri
    service = _fetch_iiif_service(file_uri)
    return service.build_image_url(file_uri, long_side) if service else file_uri


def _fetch_iiif_service(uri: str) -> ImageService | None:
    if not uri.startswith(http.URL_SCHEMES):
        return None
    from broadsheet.ads.imaging.iiif_client import ImageService  # Deferred, as it imports pydantic.

    return ImageService.fetch(uri)


def decode_scan(
    data: bytes, long_side: int, *, grey: bool = False, frame: int = 1, orientation: str | None = EXIF
) -> Image.Image:
    """Return the scan in 8-bit grey or RGB, halved for as long as its longer side stays at least `long_side`.

    `frame` and `orientation` are those of a `ScanUri`.
    """
    with _open_image(data, frame) as image:
        exif_orientation = _select_orientation(image.size, _get_exif_orientation(image), orientation)
        halvings = _count_halvings(image, long_side)
        if image.format == "JPEG2000":
            image = _load_jpeg2000(data, halvings)
        else:
            reduced_size = (max(image.width >> halvings, 1), max(image.height >> halvings, 1))
            image.draft("L" if grey else None, reduced_size)
            image.load()
        # Convert before reducing, so that the reduction averages pixels and preserves thin bitonal strokes.
        image = convert_to_eight_bit(image)
        if grey:
            image = image.convert("L")
        if remaining_halvings := _count_halvings(image, long_side):
            image = image.reduce(1 << remaining_halvings)
        if exif_orientation in EXIF_TRANSPOSITIONS:
            image = image.transpose(EXIF_TRANSPOSITIONS[exif_orientation])
        return image


def load_display_image(uri: str | None, long_side: int, *, allow_upscaling: bool = True) -> Image.Image:
    """Return the scan at `uri` resized to fit `long_side`, or a blank page if `uri` is None.

    With `allow_upscaling`, it may be decoded at two thirds of `long_side`, which is faster and less sharp.
    """
    if not uri:
        return Image.new("L", fit_size(BLANK_PAGE_SIZE, long_side), "white")
    size = fit_size(read_scan_size(uri), long_side)
    decoded_side = long_side * 2 // 3 if allow_upscaling else long_side
    return load_scan(uri, decoded_side).resize(size, Image.Resampling.BILINEAR)


def fit_size(size: tuple[int, int], long_side: int) -> tuple[int, int]:
    """Return `size` scaled down, if necessary, so that its longer side is at most `long_side`."""
    scale = min(long_side / max(size), 1)
    return max(round(size[0] * scale), 1), max(round(size[1] * scale), 1)


def encode_jpeg(image: Image.Image) -> bytes:
    """Return `image` as the content of a JPEG file."""
    buffer = io.BytesIO()
    image.save(buffer, "JPEG", quality=85)
    return buffer.getvalue()


@contextmanager
def _open_image(data: bytes, frame: int = 1) -> Iterator[Image.Image]:
    """Open `frame` of `data`. Any error from decoding it inside the context becomes an `InvalidFileError`."""
    try:
        with use_scan_limit():
            image = Image.open(io.BytesIO(data), formats=("JPEG", "JPEG2000", "PNG", "TIFF"))
            if frame not in _iterate_frames(image):
                raise InvalidFileError(f"the scan has no frame {frame}")
            yield image
    except UnidentifiedImageError:
        raise InvalidFileError("the scan is not a readable JPEG, JPEG 2000, PNG or TIFF file") from None
    except InvalidFileError, MemoryError:
        raise
    except Exception as error:  # On damaged bytes, Pillow's decoders raise nearly any type.
        raise InvalidFileError(f"the scan is damaged: {format_single_line(error)}") from error


def _iterate_frames(image: Image.Image) -> Iterator[int]:
    """Seek to each full-resolution image of the file in turn, and yield its one-based number."""
    if not getattr(image, "is_animated", False) or image.format != "TIFF":
        yield 1
        return
    frame = 0
    for directory in ImageSequence.Iterator(image):
        if not directory.getexif().get(NEW_SUBFILE_TYPE, 0) & THUMBNAIL_OR_MASK:
            frame += 1
            yield frame


def _count_halvings(image: Image.Image, long_side: int) -> int:
    return max(int(math.log2(max(image.size) / long_side)), 0)


def _load_jpeg2000(data: bytes, halvings: int) -> Image.Image:
    image = Image.open(io.BytesIO(data), formats=("JPEG2000",))
    step = 1 << halvings
    # Pillow rounds the reduced size to the nearest pixel, while OpenJPEG rounds it up.
    image._size = (math.ceil(image.width / step) * step, math.ceil(image.height / step) * step)
    image.reduce = halvings  # type: ignore[method-assign, assignment]
    try:
        image.load()
    except OSError:
        if not halvings:
            raise
        return _load_jpeg2000(data, halvings - 1)  # The file may have fewer resolution levels.
    return image.copy()  # A plain image, whose `reduce` is the method again.
