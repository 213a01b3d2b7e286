"""The reader for PAGE XML files of any schema version. A block is the bounding box of a region's polygon."""

import re
from collections.abc import Iterable, Iterator

import numpy as np
from PIL import Image, ImageDraw

from broadsheet.ads.formats import page_warnings, spacing
from broadsheet.ads.formats.blocks import (
    EMPTY_RECTANGLE,
    Block,
    LogicalMap,
    PageLayout,
    PageSize,
    ScanSizeReader,
    average_confidences,
    check_coordinates,
    check_page_bounds,
    get_logical_label,
    parse_number,
    resolve_page_size,
    sort_blocks,
    validate_block_count,
    validate_page_count,
)
from broadsheet.ads.formats.dehyphenation import join_lines
from broadsheet.ads.formats.label_terms import parse_label_term, resolve_label_precedence
from broadsheet.ads.formats.xml import Element, get_local_name, parse_xml
from broadsheet.ads.imaging.geometry import (
    Rectangle,
    compute_bounding_box,
    has_area,
    normalize_rectangle,
    round_to_pixels,
)
from broadsheet.workspace.schemas import AD, EDITORIAL

IMAGE_REGION_NAMES = {
    f"{prefix}Region"
    for prefix in ("Image", "Graphic", "LineDrawing", "Chart", "Map", "Table", "Maths", "Chem", "Music")
}
BOX_REGION_NAMES = {*IMAGE_REGION_NAMES, "TextRegion", "AdvertRegion"}
KNOWN_REGION_NAMES = {*BOX_REGION_NAMES, "SeparatorRegion", "NoiseRegion", "FrameRegion"}
RASTER_SIZE = 500  # The width and height, in cells, of the grid on which polygons are rasterized.
_TRANSKRIBUS_TYPE = re.compile(r"structure\s?\{[^}]{0,200}?type:([^;}]*)")


def read_blocks(data: bytes, logical_map: LogicalMap, read_scan_size: ScanSizeReader | None) -> PageLayout:
    """Parse a PAGE file into its blocks, in its own reading order."""
    pages = parse_xml(data).findall("{*}Page")
    validate_page_count("PAGE", len(pages))
    page = pages[0]
    page_size = resolve_page_size(
        parse_number(page.get("imageWidth")), parse_number(page.get("imageHeight")), read_scan_size
    )
    regions = validate_block_count(element for element in page.iter("{*}*") if element.tag.endswith("Region"))
    region_labels = {region: _parse_region_label(region) for region in regions}
    blocks: dict[Element, Block] = {}
    warnings = _check_region_types(regions)
    unlocated_count = 0
    for region in regions:
        lines = _get_lines(region)
        region_name = get_local_name(region)
        is_leaf = not any(child in region_labels for child in region)
        if not (lines or _has_region_level_text(region) or (is_leaf and region_name in BOX_REGION_NAMES)):
            continue
        text = _read_region_text(region, lines) if lines or region_name == "TextRegion" else None
        extent = _find_extent(region, lines)
        if extent is None and not text:
            continue
        if extent is None:
            unlocated_count += 1
        if text and spacing.has_right_to_left_text(text) and any(map(_is_visual_order, lines)):
            warnings.add(page_warnings.VISUAL_WORD_ORDER)
        enclosing_regions = [region, *(ancestor for ancestor in region.iterancestors() if ancestor in region_labels)]
        element_ids = [element.get("id") for element in enclosing_regions]
        labels = [get_logical_label(element_ids, logical_map), *map(region_labels.get, enclosing_regions)]
        rectangle = normalize_rectangle(extent or EMPTY_RECTANGLE, *page_size)
        blocks[region] = Block(element_ids, rectangle, text, resolve_label_precedence(labels), _read_confidence(lines))
    warnings |= check_coordinates(list(blocks.values()), unlocated_count)
    warnings |= check_page_bounds((_compute_polygon_bounds([region]) for region in blocks), page_size)
    if AD in region_labels.values():
        advert_regions = [region for region in regions if get_local_name(region) == "AdvertRegion"]
        blocks = _apply_advert_regions(blocks, advert_regions, page_size)
    reading_order = page.find("{*}ReadingOrder")
    ordered_ids = [] if reading_order is None else _read_region_references(reading_order)
    sorted_blocks = sort_blocks(list(blocks.values()), ordered_ids)
    return PageLayout(sorted_blocks, page_size, warnings, [region.get("id") for region in regions])


def _check_region_types(regions: list[Element]) -> set[str]:
    """Return warnings for the `regions` that have no lines and are not in `KNOWN_REGION_NAMES`."""
    names = {get_local_name(region) for region in regions if region.find("{*}TextLine") is None}
    return page_warnings.describe_unknown_elements("PAGE", names - KNOWN_REGION_NAMES)


def _parse_region_label(region: Element) -> str | None:
    """Return the label that the element name or type of `region` denotes. Transkribus stores the type in `custom`."""
    if get_local_name(region) == "AdvertRegion":
        return AD
    terms = [region.get("type"), *_TRANSKRIBUS_TYPE.findall(region.get("custom", ""))]
    return resolve_label_precedence([parse_label_term(term) for term in terms])


def _apply_advert_regions(
    blocks: dict[Element, Block], advert_regions: list[Element], page_size: PageSize
) -> dict[Element, Block]:
    """Return `blocks`, with those that lie at least half inside `advert_regions` labelled as advertisements.

    The other blocks keep their label, or become editorial if they have none. An AdvertRegion without text is dropped
    if another block lies inside it.
    """
    advert_indices = _rasterize_regions(advert_regions, page_size)
    textless_adverts = {region for region in advert_regions if region in blocks and blocks[region].text is None}
    occupied_adverts = set()
    labelled_blocks = {}
    for region, block in blocks.items():
        x, y, width, height = round_to_pixels(block.rectangle, (RASTER_SIZE, RASTER_SIZE))
        cells = advert_indices[y : y + height, x : x + width]
        advert_cells = cells[cells >= 0]
        is_ad = 2 * advert_cells.size >= cells.size
        if is_ad and region not in textless_adverts:
            occupied_adverts.add(advert_regions[np.bincount(advert_cells).argmax()])
        labelled_blocks[region] = block._replace(label=AD if is_ad else block.label or EDITORIAL)
    redundant_adverts = textless_adverts & occupied_adverts
    return {region: block for region, block in labelled_blocks.items() if region not in redundant_adverts}


def _rasterize_regions(regions: list[Element], page_size: PageSize) -> np.ndarray:
    """Return a grid over the page in which each cell has the index of the region that covers it, or -1."""
    raster = Image.new("I", (RASTER_SIZE, RASTER_SIZE), -1)
    draw = ImageDraw.Draw(raster)
    for index, region in enumerate(regions):
        points = _parse_points(region)
        if len(points) > 2:
            draw.polygon([tuple(np.clip(np.divide(point, page_size), 0, 1) * RASTER_SIZE) for point in points], index)
    return np.asarray(raster)


def _get_lines(region: Element) -> list[Element]:
    return [*sorted(region.iterfind("{*}TextLine"), key=_parse_index), *region.iterfind("{*}TableCell/{*}TextLine")]


def _has_region_level_text(region: Element) -> bool:
    """Return whether `region` is a TextRegion that has a TextEquiv, and no nested TextRegion that would repeat it."""
    is_innermost = get_local_name(region) == "TextRegion" and region.find(".//{*}TextRegion") is None
    return is_innermost and bool(_read_text_equiv(region))


def _read_region_text(region: Element, lines: list[Element]) -> str:
    """Return the text of `lines`, or if they have none, that of `region` itself."""
    line_texts = [_read_line_text(line) for line in lines]
    if not any(map(str.strip, line_texts)):
        line_texts = _read_text_equiv(region).splitlines()
    return join_lines(line_texts)


def _read_line_text(line: Element) -> str:
    if text := _read_text_equiv(line):
        return text
    tokens = [token for word in line.iterfind("{*}Word") for token in _read_text_equiv(word).split()]
    return spacing.join_tokens(tokens)


def _read_confidence(lines: list[Element]) -> float | None:
    """Return the mean `conf` of the words of `lines`, or if they have none, that of the lines."""
    words = [word for line in lines for word in line.iterfind("{*}Word")]
    for elements in (words, lines):
        text_equivs = map(_find_main_text_equiv, elements)
        confidence = average_confidences(text_equiv.get("conf") for text_equiv in text_equivs if text_equiv is not None)
        if confidence is not None:
            return confidence
    return None


def _find_main_text_equiv(element: Element) -> Element | None:
    """Return the main transcription of `element`, which is its TextEquiv with the lowest index."""
    return min(element.iterfind("{*}TextEquiv"), key=_parse_index, default=None)


def _read_text_equiv(element: Element) -> str:
    text_equiv = _find_main_text_equiv(element)
    if text_equiv is None:
        return ""
    return text_equiv.findtext("{*}Unicode") or text_equiv.findtext("{*}PlainText") or ""


def _is_visual_order(line: Element) -> bool:
    words = line.findall("{*}Word")
    texts = [_read_text_equiv(word) for word in words]
    positions = [min((x for x, _ in _parse_points(word)), default=None) for word in words]
    follows_word_order = _read_line_text(line).split() == texts
    return follows_word_order and spacing.is_visual_order(zip(texts, positions, strict=True))


def _parse_index(element: Element) -> float:
    return parse_number(element.get("index")) or 0


def _parse_points(element: Element) -> list[tuple[float, float]]:
    coords = element.find("{*}Coords")
    if coords is None:
        return []
    values = coords.get("points", "").replace(",", " ").split()
    pairs = list(zip(values[::2], values[1::2], strict=False))
    pairs += [(point.get("x"), point.get("y")) for point in coords.iterfind("{*}Point")]  # Schemas before 2013.
    points = ((parse_number(x), parse_number(y)) for x, y in pairs)
    return [(x, y) for x, y in points if x is not None and y is not None]


def _compute_polygon_bounds(elements: Iterable[Element]) -> Rectangle | None:
    points = [(x, y, 0.0, 0.0) for element in elements for x, y in _parse_points(element)]
    return compute_bounding_box(points) if points else None


def _find_extent(region: Element, lines: list[Element]) -> Rectangle | None:
    """Return the bounding box of `region` in pixels, or if that has no area, that of its `lines` and their words."""
    region_bounds = _compute_polygon_bounds([region])
    if region_bounds and has_area(region_bounds):
        return region_bounds
    words = [word for line in lines for word in line.iterfind("{*}Word")]
    return _compute_polygon_bounds(lines + words) or region_bounds


def _read_region_references(group: Element) -> Iterator[str]:
    """Yield the region ids in a ReadingOrder or in one of its groups, depth first and by index."""
    for member in sorted(group.iterfind("{*}*"), key=_parse_index):
        if region_id := member.get("regionRef"):
            yield region_id
        yield from _read_region_references(member)
