"""The reader for ALTO files of any version and namespace."""

from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from broadsheet.ads.formats import alto_text, page_warnings
from broadsheet.ads.formats.blocks import (
    EMPTY_RECTANGLE,
    Block,
    LogicalMap,
    PageLayout,
    PageSize,
    ScanSizeReader,
    check_coordinates,
    exceeds_page,
    parse_number,
    sort_blocks,
    validate_block_count,
    validate_page_count,
)
from broadsheet.ads.formats.label_terms import parse_label_term, resolve_label_precedence
from broadsheet.ads.formats.xml import Element, get_local_name, parse_xml
from broadsheet.ads.imaging.geometry import Rectangle, compute_bounding_box, has_area, normalize_rectangle
from broadsheet.errors import InvalidFileError
from broadsheet.workspace.schemas import AD

EXPORT_ID_PREFIX = "broadsheet-"  # Marks the tags and groups that `export` adds. Their labels take precedence.
MIN_GRAPHIC_THICKNESS = 0.01  # Fraction of the page. A thinner GraphicalElement is always a ruled line.
MIN_OUTSIDE_BLOCKS_TO_REJECT = 5  # If fewer blocks lie entirely outside the page, they are clamped.
MIN_SCAN_COVERAGE = 0.8  # Content that reaches this fraction of the scan's width and height is measured in pixels.

IMAGE_GROUP_TYPES = {"illustration", "picture", "image", "photo", "photograph", "map", "chart", "drawing"}
MARGIN_NAMES = ("TopMargin", "LeftMargin", "RightMargin", "BottomMargin")
CONTAINER_NAMES = {"PrintSpace", "ComposedBlock", *MARGIN_NAMES}
LEAF_NAMES = {"TextBlock", "Illustration", "GraphicalElement", "Shape"}
BLOCK_TAGS = ("{*}TextBlock", "{*}Illustration", "{*}GraphicalElement")
_NO_FALLBACK_SIZE = "the size cannot be inferred from the scan or the PrintSpace"

type _TagLabels = Mapping[str, str | None]  # The label of each element of <Tags>, by id.


class BlockElement(NamedTuple):
    """A TextBlock, Illustration or GraphicalElement, with its position and text."""

    element: Element
    rectangle: Rectangle | None  # In fractions of the page.
    text: str | None  # None unless the element is a TextBlock.


def read_blocks(data: bytes, logical_map: LogicalMap, read_scan_size: ScanSizeReader | None) -> PageLayout:
    """Parse an ALTO file into its blocks, in its own reading order. Ruled lines are skipped."""
    root = parse_xml(data)
    block_elements, page_size, warnings = read_block_elements(root, read_scan_size)
    elements = [block.element for block in block_elements]
    range_starts = _find_range_starts(elements, logical_map)
    tag_labels = {tag.get("ID"): parse_label_term(tag.get("LABEL")) for tag in root.iterfind("{*}Tags/{*}*")}
    blocks: list[Block] = []
    skipped_ids: list[str | None] = []
    unlocated_count = 0
    for element, rectangle, text in block_elements:
        groups = list(element.iterancestors("{*}ComposedBlock"))
        exported_label = _get_exported_label(element, tag_labels)
        is_box = rectangle is not None or bool(text)
        if rectangle and get_local_name(element) == "GraphicalElement":
            is_thick = min(rectangle[2:]) >= MIN_GRAPHIC_THICKNESS
            is_box = is_thick and bool(exported_label or _is_in_image_group(groups, logical_map, tag_labels))
        if not is_box:
            skipped_ids += [skipped.get("ID") for skipped in (element, *groups)]
            continue
        if rectangle is None:
            unlocated_count += 1
        targets = [element, *_get_first_line_and_word(element), *groups]
        if element in range_starts:
            targets.append(range_starts[element])
        label = exported_label or _resolve_label(targets, logical_map, tag_labels)
        element_ids = [target.get("ID") for target in targets]
        ad_group_id = None if exported_label else _find_ad_group_id(groups, tag_labels)
        confidence = alto_text.read_confidence(element)
        blocks.append(Block(element_ids, rectangle or EMPTY_RECTANGLE, text, label, confidence, ad_group_id))
    warnings |= check_coordinates(blocks, unlocated_count)
    ordered_ids = _read_reading_order(root) or _follow_idnext_links(elements)
    return PageLayout(sort_blocks(blocks, ordered_ids), page_size, warnings, skipped_ids)


def read_block_elements(
    root: Element, read_scan_size: ScanSizeReader | None
) -> tuple[list[BlockElement], PageSize, set[str]]:
    """Return every block in file order, including ruled lines, with the page's size and warnings."""
    pages = root.findall("{*}Layout/{*}Page")
    validate_page_count("ALTO", len(pages))
    page = pages[0]
    elements = validate_block_count(page.iter(*BLOCK_TAGS))
    page_size, warnings = _resolve_page_size(root, page, elements, read_scan_size)
    warnings |= page_warnings.describe_unknown_elements("ALTO", _find_unknown_elements(page))
    block_elements = []
    is_word_pending = False
    for element in elements:
        text = None
        if get_local_name(element) == "TextBlock":
            text, is_word_pending = alto_text.read_text(element, is_word_pending)
            warnings |= alto_text.check_text(element, text)
        extent = _find_extent(element)
        rectangle = normalize_rectangle(extent, *page_size) if extent else None
        block_elements.append(BlockElement(element, rectangle, text))
    return block_elements, page_size, warnings


def _find_unknown_elements(container: Element) -> Iterator[str]:
    """Yield the names of the descendants of `container` that are in the position of a block and contain none."""
    for child in container.iterchildren("{*}*"):
        name = get_local_name(child)
        if name in LEAF_NAMES:
            continue
        if name in CONTAINER_NAMES or next(child.iter(*BLOCK_TAGS), None) is not None:
            yield from _find_unknown_elements(child)
        else:
            yield name


def _read_reading_order(root: Element) -> list[str]:
    references = root.iterfind("{*}ReadingOrder//{*}ElementRef")
    return [element_id for reference in references for element_id in reference.get("REF", "").split()]


def _follow_idnext_links(blocks: list[Element]) -> Iterator[str]:
    """Yield the block ids in file order, except that each is followed by its IDNEXT.

    Nothing is yielded unless every block has a unique ID and at least one has an IDNEXT.
    """
    successor_by_id = {block.get("ID"): block.get("IDNEXT") for block in blocks if block.get("ID")}
    successor_ids = set(successor_by_id.values())
    if len(successor_by_id) != len(blocks) or not any(successor_ids):
        return
    # The heads of chains sort first. The successors that remain after those chains form cycles.
    for block_id in sorted(successor_by_id, key=lambda block_id: block_id in successor_ids):
        while block_id in successor_by_id:
            yield block_id
            block_id = successor_by_id.pop(block_id)


def _get_first_line_and_word(block: Element) -> list[Element]:
    """Return the first TextLine and String of `block`. A METS may refer to a block through either."""
    candidates = (block.find("{*}TextLine"), block.find("{*}TextLine/{*}String"))
    return [element for element in candidates if element is not None]


def _find_range_starts(blocks: list[Element], logical_map: LogicalMap) -> dict[Element, Element]:
    """Map each block inside a BEGIN..END range of the METS to the element at which that range begins."""
    end_id_by_start_id = {start_id: entry.end_id for start_id, entry in logical_map.items() if entry.end_id}
    if not end_id_by_start_id:
        return {}
    range_starts: dict[Element, Element] = {}
    start: Element | None = None
    covered_blocks: list[Element] = []
    for block in blocks:
        for element in (block, *_get_first_line_and_word(block)):
            if element.get("ID") in end_id_by_start_id:
                start = element
                covered_blocks = []
                break
        covered_blocks.append(block)
        if start is not None and _contains_id(block, end_id_by_start_id[start.get("ID")]):
            range_starts.update(dict.fromkeys(covered_blocks, start))
            start = None
    return range_starts


def _contains_id(element: Element, element_id: str) -> bool:
    """Return whether `element` or one of its descendants has the ID `element_id`."""
    # The search runs backwards because a range usually ends at the last word of a block.
    return element.get("ID") == element_id or any(_contains_id(child, element_id) for child in reversed(element))


def _get_exported_label(block: Element, tag_labels: _TagLabels) -> str | None:
    """Return the label that `export` wrote for `block`, as the TYPE of its group or as a tag."""
    group = block.getparent()
    if group.get("ID", "").startswith(EXPORT_ID_PREFIX):
        return parse_label_term(group.get("TYPE"))
    for tag_id in block.get("TAGREFS", "").split():
        if tag_id.startswith(EXPORT_ID_PREFIX):
            return tag_labels.get(tag_id)
    return None


def _resolve_label(elements: list[Element], logical_map: LogicalMap, tag_labels: _TagLabels) -> str | None:
    """Return the label with the highest precedence among the METS entries, TYPEs and tags of `elements`."""
    labels: list[str | None] = []
    for element in elements:
        if entry := logical_map.get(element.get("ID")):
            labels.append(entry.label)
        labels.append(parse_label_term(element.get("TYPE")))
        labels += [tag_labels.get(tag_id) for tag_id in element.get("TAGREFS", "").split()]
    return resolve_label_precedence(labels)


def _find_ad_group_id(groups: list[Element], tag_labels: _TagLabels) -> str | None:
    """Return the id of the innermost of the ComposedBlocks `groups` whose TYPE or tag denotes an advertisement."""
    return next((group.get("ID") for group in groups if _resolve_label([group], {}, tag_labels) == AD), None)


def _is_in_image_group(groups: list[Element], logical_map: LogicalMap, tag_labels: _TagLabels) -> bool:
    """Return whether `groups`, the ComposedBlock ancestors of a GraphicalElement, mark an image or an advertisement.

    ALTO specifies GraphicalElement for ruled lines, but docWorks also uses it for images, inside a typed group.
    """
    if any(group.get("TYPE", "").lower() in IMAGE_GROUP_TYPES for group in groups):
        return True
    return _resolve_label(groups, logical_map, tag_labels) == AD


def _parse_rectangle(element: Element) -> Rectangle | None:
    x, y, width, height = (parse_number(element.get(name)) for name in ("HPOS", "VPOS", "WIDTH", "HEIGHT"))
    if x is None or y is None or width is None or height is None:
        return None
    return x, y, width, height


def _parse_nonempty_rectangles(elements: Iterable[Element]) -> list[Rectangle]:
    return [rectangle for rectangle in map(_parse_rectangle, elements) if rectangle and has_area(rectangle)]


def _find_extent(block: Element) -> Rectangle | None:
    """Return the rectangle of `block` in the file's unit, or if that has no area, one of its lines, shape or group."""
    declared_rectangle = _parse_rectangle(block)
    if declared_rectangle and has_area(declared_rectangle):
        return declared_rectangle
    if child_rectangles := _parse_nonempty_rectangles(block.iter("{*}TextLine", "{*}String")):
        return compute_bounding_box(child_rectangles)
    if extent := _parse_polygon_bounds(block) or declared_rectangle:
        return extent
    group_rectangles = _parse_nonempty_rectangles(block.iterancestors("{*}ComposedBlock"))
    return group_rectangles[0] if group_rectangles else None


def _parse_polygon_bounds(block: Element) -> Rectangle | None:
    polygon = block.find("{*}Shape/{*}Polygon")
    if polygon is None:
        return None
    coordinates = [parse_number(text) for text in polygon.get("POINTS", "").replace(",", " ").split()]
    pairs = zip(coordinates[::2], coordinates[1::2], strict=False)
    points = [(x, y, 0.0, 0.0) for x, y in pairs if x is not None and y is not None]
    return compute_bounding_box(points) if points else None


def _resolve_page_size(
    root: Element, page: Element, blocks: list[Element], read_scan_size: ScanSizeReader | None
) -> tuple[PageSize, set[str]]:
    """Return the page's size in the unit of its blocks, and warnings.

    Some files declare the size in pixels or points, and everything else in their MeasurementUnit.

    Raises:
        InvalidFileError: If the declared size is missing or excludes most blocks, and no other size is available.
    """
    page_width = parse_number(page.get("WIDTH"))
    page_height = parse_number(page.get("HEIGHT"))
    extents = _parse_nonempty_rectangles(block for block in blocks if get_local_name(block) != "GraphicalElement")
    if not (page_width and page_height and min(page_width, page_height) > 0):
        if not extents:
            return (1, 1), set()
        inferred_size = _infer_page_size(root, page, compute_bounding_box(extents), read_scan_size)
        if inferred_size is None:
            raise InvalidFileError(f"the ALTO page has no WIDTH and HEIGHT: {_NO_FALLBACK_SIZE}")
        return inferred_size, set()

    declared_size = (page_width, page_height)
    overflow_count = sum(exceeds_page(extent, declared_size) for extent in extents)
    if overflow_count == 0:
        return declared_size, set()
    print_spaces = _parse_nonempty_rectangles(page.iter("{*}PrintSpace"))
    # A wrong unit affects both dimensions. An overflow in only one may come from a single misplaced block.
    has_other_unit = any(x + width > page_width and y + height > page_height for x, y, width, height in print_spaces)
    if has_other_unit or 2 * overflow_count > len(extents):
        inferred_size = _infer_page_size(root, page, compute_bounding_box(extents), read_scan_size, declared_size)
        if inferred_size:
            return inferred_size, {page_warnings.PAGE_SIZE_REPLACED}
    outside_count = sum(x >= page_width or y >= page_height for x, y, _, _ in extents)
    if outside_count >= max(MIN_OUTSIDE_BLOCKS_TO_REJECT, len(extents) / 2):
        raise InvalidFileError(
            f"most blocks lie outside the ALTO page: {outside_count} of {len(extents)} start beyond "
            f"WIDTH={page_width:g} or HEIGHT={page_height:g}, and {_NO_FALLBACK_SIZE}"
        )
    return declared_size, {page_warnings.BLOCKS_CLAMPED}


def _infer_page_size(
    root: Element,
    page: Element,
    content_bounds: Rectangle,
    read_scan_size: ScanSizeReader | None,
    declared_size: PageSize = (0, 0),
) -> PageSize | None:
    """Return the size of the scan or of the print space, if it contains `content_bounds`, which encloses all blocks."""
    is_in_pixels = root.findtext("{*}Description/{*}MeasurementUnit", "").strip().lower() == "pixel"
    if read_scan_size and is_in_pixels and not exceeds_page(content_bounds, read_scan_size()):
        return read_scan_size()
    margin_tags = [f"{{*}}{name}" for name in MARGIN_NAMES]
    if spaces := _parse_nonempty_rectangles(page.iter("{*}PrintSpace", *margin_tags)):
        left, top, width, height = compute_bounding_box(spaces)
        size = (max(left + width, declared_size[0]), max(top + height, declared_size[1]))
        # The print space and margins span the page if they start at its origin. Without a scan, nothing can misalign.
        if (read_scan_size is None or left == top == 0) and not exceeds_page(content_bounds, size):
            return size
    if read_scan_size and not exceeds_page(content_bounds, read_scan_size()):  # The declared unit may be wrong.
        x, y, width, height = normalize_rectangle(content_bounds, *read_scan_size())
        if min(x + width, y + height) >= MIN_SCAN_COVERAGE:
            return read_scan_size()
    return None
