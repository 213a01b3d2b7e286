"""The types and helpers that all OCR readers share, and the conversion of their blocks to boxes."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from broadsheet.ads.formats import page_warnings
from broadsheet.ads.formats.dehyphenation import resolve_hyphens
from broadsheet.ads.formats.label_terms import resolve_label_precedence
from broadsheet.ads.imaging.geometry import Rectangle
from broadsheet.errors import InvalidFileError
from broadsheet.workspace.records import RectangleFields
from broadsheet.workspace.schemas import AD

MAX_BLOCKS_PER_PAGE = 20_000
EMPTY_RECTANGLE: Rectangle = (0, 0, 0, 0)  # Assigned to text that has no coordinates.
OVERFLOW_TOLERANCE = 0.02  # Fraction of the page.
CONFIDENCE_DECIMALS = 4
MAX_COORDINATE = 1e12  # Keeps sums of coordinates finite.
VERSIONED_FIELD_COUNT = 3  # The fields of `LogicalMapEntry` that release 0.6.0 had.

type PageSize = tuple[float, float]  # Width and height.
type ScanSizeReader = Callable[[], tuple[int, int]]  # Returns the scan's width and height in pixels.
type LogicalMap = Mapping[str, LogicalMapEntry]  # Keyed by OCR element id, in reading order.


class LogicalMapEntry(NamedTuple):
    """The label and article that the logical structMap of a METS assigns to an element of an OCR file.

    The first `VERSIONED_FIELD_COUNT` fields, in this order, are part of a page's `version`.
    """

    label: str
    article_id: str | None = None
    end_id: str | None = None  # The last element, if the entry covers a range of elements.
    headline: str | None = None  # The article's headline.
    mets_order: int | None = None  # The index among the entries of all pages of the METS.
    mets_id: str | None = None  # Identifies the METS, within which `article_id` is unique.


class Block(NamedTuple):
    """A text block or an image of an OCR file."""

    element_ids: Sequence[str | None]  # The block's id, followed by the other ids through which a METS may refer to it.
    rectangle: Rectangle  # In fractions of the page.
    text: str | None  # None for an image.
    label: str | None
    ocr_confidence: float | None = None
    ad_group_id: str | None = None  # The id of the enclosing element that the OCR file marks as one advertisement.


class PageLayout(NamedTuple):
    """The result of an OCR format's reader."""

    blocks: list[Block]
    size: PageSize  # In the file's unit.
    warnings: set[str]
    skipped_ids: Sequence[str | None] = ()  # Ids of elements that are deliberately not boxes, such as ruled lines.


class ParsedBox(RectangleFields):
    """A row of the `boxes` table before it has a `page_id` and a `box_id`."""

    block_id: str | None
    kind: str  # "text" or "image".
    text: str | None
    source_label: str | None
    article: str | None
    ocr_confidence: float | None
    headline: str | None
    mets_id: str | None
    mets_order: int | None


def parse_number(text: str | None) -> float | None:
    """Return `text` as a number clamped to ±`MAX_COORDINATE`, or None if it is not a finite number.

    The decimal separator may be a comma.
    """
    try:
        value = float((text or "").replace(",", "."))
    except ValueError:
        return None
    return min(max(value, -MAX_COORDINATE), MAX_COORDINATE) if math.isfinite(value) else None


def average_confidences(texts: Iterable[str | None], maximum: float = 1) -> float | None:
    """Return the mean of the numbers in `texts` as a fraction of `maximum`.

    The result is None if there is no number, or if one is outside [0, `maximum`], which indicates another scale.
    """
    values = [value for value in map(parse_number, filter(None, texts)) if value is not None]
    if not values or min(values) < 0 or max(values) > maximum:
        return None
    return round(sum(values) / len(values) / maximum, CONFIDENCE_DECIMALS)


def resolve_page_size(width: float | None, height: float | None, read_scan_size: ScanSizeReader | None) -> PageSize:
    """Return the declared size of a page that is measured in pixels, or the scan's size if that is not positive.

    Raises:
        InvalidFileError: If the page has neither a positive size nor a scan.
    """
    if width and height and min(width, height) > 0:
        return width, height
    if read_scan_size is None:
        raise InvalidFileError("the page size is unknown: the OCR file declares none, and the page has no scan")
    return read_scan_size()


def validate_page_count(format_name: str, page_count: int) -> None:
    """Raise `InvalidFileError` unless an OCR file has exactly one page."""
    if page_count != 1:
        raise InvalidFileError(f"the {format_name} file contains {page_count} pages; expected exactly 1")


def validate_block_count[T](blocks: Iterable[T]) -> list[T]:
    """Return `blocks` as a list.

    Raises:
        InvalidFileError: If there are more than `MAX_BLOCKS_PER_PAGE` blocks. The page is then rejected.
    """
    block_list = list(blocks)
    if len(block_list) > MAX_BLOCKS_PER_PAGE:
        raise InvalidFileError(f"block count exceeds the limit per page: {len(block_list):,} > {MAX_BLOCKS_PER_PAGE:,}")
    return block_list


def check_coordinates(blocks: Sequence[Block], unlocated_count: int) -> set[str]:
    """Return the warnings for a page on which `unlocated_count` of `blocks` have text and no coordinates.

    Raises:
        InvalidFileError: If no block has coordinates.
    """
    if unlocated_count == 0:
        return set()
    if unlocated_count == len(blocks):
        raise InvalidFileError(
            f"the page has no coordinates: all {len(blocks)} blocks, and their lines and words, lack a valid position"
        )
    return {page_warnings.MISSING_COORDINATES}


def exceeds_page(rectangle: Rectangle, page_size: PageSize) -> bool:
    """Return whether `rectangle` ends beyond a page of `page_size` by more than `OVERFLOW_TOLERANCE`."""
    x, y, width, height = rectangle
    page_width, page_height = page_size
    return x + width > page_width * (1 + OVERFLOW_TOLERANCE) or y + height > page_height * (1 + OVERFLOW_TOLERANCE)


def check_page_bounds(extents: Iterable[Rectangle | None], page_size: PageSize) -> set[str]:
    """Return a warning if any of `extents` exceeds a page of `page_size`."""
    if any(extent and exceeds_page(extent, page_size) for extent in extents):
        return {page_warnings.BLOCKS_CLAMPED}
    return set()


def get_logical_label(element_ids: Sequence[str | None], logical_map: LogicalMap) -> str | None:
    """Return the label with the highest precedence that `logical_map` assigns to any of `element_ids`."""
    return resolve_label_precedence([entry.label for entry in _get_entries(element_ids, logical_map)])


def _get_entries(element_ids: Sequence[str | None], logical_map: LogicalMap) -> list[LogicalMapEntry]:
    return [logical_map[element_id] for element_id in element_ids if element_id and element_id in logical_map]


def sort_blocks(blocks: list[Block], ordered_ids: Iterable[str]) -> list[Block]:
    """Return `blocks` in the order of `ordered_ids`. A block that has none of those ids follows its predecessor."""
    rank_by_id: dict[str | None, int] = {}
    for index, element_id in enumerate(ordered_ids):
        rank_by_id.setdefault(element_id, index)
    ranked_blocks = []
    rank = -1
    for block in blocks:
        rank = next((rank_by_id[element_id] for element_id in block.element_ids if element_id in rank_by_id), rank)
        ranked_blocks.append((rank, block))
    return [block for _, block in sorted(ranked_blocks, key=lambda pair: pair[0])]


def build_boxes(blocks: list[Block], logical_map: LogicalMap) -> list[ParsedBox]:
    """Return a box for each block, in the reading order of `logical_map` and with line-end hyphens resolved."""
    blocks = sort_blocks(blocks, logical_map)
    texts = resolve_hyphens([block.text for block in blocks])
    boxes: list[ParsedBox] = []
    for block, text in zip(blocks, texts, strict=True):
        x, y, width, height = block.rectangle
        entry, *_ = _get_entries(block.element_ids, logical_map) or [LogicalMapEntry(AD, block.ad_group_id)]
        boxes.append(
            {
                "block_id": block.element_ids[0],
                "kind": "image" if block.text is None else "text",
                "x": x,
                "y": y,
                "width": width,
                "height": height,
                "text": text,
                "source_label": block.label,
                "ocr_confidence": block.ocr_confidence,
                "article": entry.article_id,
                "headline": entry.headline,
                "mets_id": entry.mets_id,
                "mets_order": entry.mets_order,
            }
        )
    return boxes
