"""The reader for hOCR files. A block is the innermost paragraph or area around a word, or else its line."""

import codecs
import re

from lxml import etree

from broadsheet.ads.formats import page_warnings, spacing
from broadsheet.ads.formats.blocks import (
    EMPTY_RECTANGLE,
    Block,
    LogicalMap,
    PageLayout,
    ScanSizeReader,
    average_confidences,
    check_coordinates,
    check_page_bounds,
    get_logical_label,
    parse_number,
    resolve_page_size,
    validate_block_count,
    validate_page_count,
)
from broadsheet.ads.formats.dehyphenation import join_lines
from broadsheet.ads.formats.xml import HEAD_BYTES, Element, convert_utf16_to_utf8
from broadsheet.ads.imaging.geometry import Rectangle, compute_bounding_box, has_area, normalize_rectangle
from broadsheet.errors import InvalidFileError, format_single_line

BLOCK_CLASSES = {"ocr_par", "ocr_carea", "ocrx_block", "ocr_column"}
LINE_CLASSES = {"ocr_line", "ocrx_line", "ocr_header", "ocr_footer", "ocr_caption", "ocr_textfloat"}
WORD_CLASSES = {"ocrx_word", "ocr_word"}
IMAGE_CLASSES = {"ocr_photo", "ocr_image", "ocr_linedrawing"}
RAW_TEXT_TAGS = ("script", "style", "title", "textarea", "xmp", "plaintext", "iframe", "noembed", "noframes")
HOCR_MARKUP = re.compile(r"""class\s*=\s*["']?ocrx?_""")
UNCLOSED_TAG = re.compile(rb"<[^<>]*+<[^>]*+")
WORD_CONFIDENCE = re.compile(r"\bx_wconf\s+([^;\s]+)")  # In percent.
TAIL_BYTES = 1000  # A complete file has </body> or </html> within this many bytes of its end.

type _WordsByLine = dict[Element, list[Element]]


def read_blocks(data: bytes, logical_map: LogicalMap, read_scan_size: ScanSizeReader | None) -> PageLayout:
    """Parse an hOCR file into its blocks, in file order."""
    root = _parse_html(data)
    _check_hidden_markup(root)
    pages = [element for element in root.iter(etree.Element) if "ocr_page" in _get_classes(element)]
    validate_page_count("hOCR", len(pages))
    _remove_alternative_readings(root)
    x, y, width, height = _parse_bbox(pages[0]) or EMPTY_RECTANGLE
    page_size = resolve_page_size(x + width, y + height, read_scan_size)
    lines_by_block: dict[Element, _WordsByLine] = {}
    # The walk starts at the root because an unmatched end tag closes the page element early.
    _collect_words(root, None, None, lines_by_block)
    blocks = []
    extents = []
    warnings = set()
    for block, lines in validate_block_count(lines_by_block.items()):
        text = join_lines(map(_join_words, lines.values())) if lines else None
        extent = _find_extent(block, lines)
        if extent is None and not text:
            continue
        if text and spacing.has_right_to_left_text(text) and any(map(_is_visual_order, lines.values())):
            warnings.add(page_warnings.VISUAL_WORD_ORDER)
        element_ids = [block.get("id")]
        rectangle = normalize_rectangle(extent or EMPTY_RECTANGLE, *page_size)
        label = get_logical_label(element_ids, logical_map)
        blocks.append(Block(element_ids, rectangle, text, label, _read_confidence(lines)))
        extents.append(extent)
    warnings |= check_coordinates(blocks, extents.count(None))
    warnings |= check_page_bounds(extents, page_size)
    return PageLayout(blocks, page_size, warnings)


def _parse_html(data: bytes) -> Element:
    """Return the root element of `data`.

    Raises:
        InvalidFileError: If `data` is truncated, empty or not valid in its encoding.
    """
    data = UNCLOSED_TAG.sub(_escape_unmatched_brackets, convert_utf16_to_utf8(data))
    # The HTML parser recovers from nearly any error, so it does not report truncation.
    if not re.search(rb"(?i)</(body|html)\s*>", data.rstrip()[-TAIL_BYTES:]):
        raise InvalidFileError("the hOCR file is truncated: it does not end with </body> or </html>")
    try:
        parser = etree.HTMLParser(encoding=_detect_encoding(data))
        root = etree.fromstring(data, parser)
    except (etree.XMLSyntaxError, LookupError) as error:
        raise InvalidFileError(f"the hOCR file is damaged: {format_single_line(error)}") from error
    parse_errors = [
        *parser.error_log.filter_from_fatals(),
        *parser.error_log.filter_types(etree.ErrorTypes.ERR_INVALID_ENCODING),
    ]
    if parse_errors:
        raise InvalidFileError(f"the hOCR file is damaged: {format_single_line(parse_errors[0].message)}")
    if root is None:
        raise InvalidFileError("the hOCR file is damaged: it has no elements")
    return root


def _detect_encoding(data: bytes) -> str:
    if data.startswith(codecs.BOM_UTF8):  # In HTML, a byte order mark overrides the declaration.
        return "utf-8"
    header = data[:HEAD_BYTES].partition(b"<body")[0]
    declaration = re.search(rb"""(?i)(?:charset|encoding)=["']?([\w-]+)""", header)
    return declaration[1].decode() if declaration else "utf-8"


def _escape_unmatched_brackets(match: re.Match[bytes]) -> bytes:
    """Escape each `<` that an end tag follows before any `>`. It is OCR text that was written without escaping."""
    text, _, tag = match[0].rpartition(b"<")
    is_comment = text.startswith((b"<!-- ", b"<!--\n", b"<!--\r"))
    if is_comment or not tag.startswith(b"/"):
        return match[0]
    return text.replace(b"<", b"&lt;") + b"<" + tag


def _check_hidden_markup(root: Element) -> None:
    """Raise `InvalidFileError` if OCR text opened a comment or a raw-text element that contains later hOCR elements."""
    for body in root.iterfind("body"):
        for element in body.iter(etree.Comment, *RAW_TEXT_TAGS):
            content = element.text or ""
            ancestor_classes = map(_get_classes, element.iterancestors())
            is_in_text = any(classes & (LINE_CLASSES | WORD_CLASSES) for classes in ancestor_classes)
            if "</body" in content or (is_in_text and HOCR_MARKUP.search(content)):
                raise InvalidFileError(
                    f"the hOCR file is damaged: an unescaped '<' near line {element.sourceline} hides the markup after "
                    "it; write it as &lt;"
                )


def _remove_alternative_readings(root: Element) -> None:
    """Keep only the best reading of each text under `root`, and give each <br> the text of one space.

    hOCR has `alternatives` spans, and Tesseract may list its candidates for each character after a word's text.
    """
    for element in list(root.iter("span", "br")):
        if element.tag == "br":
            element.text = " "
        elif element.get("id", "").startswith("choice_"):
            element.text = None
        elif element.get("class") == "alternatives":
            best_reading = element.find("ins")
            if best_reading is not None:
                element[:] = [best_reading]
                element.text = None
                best_reading.tail = None


def _collect_words(
    element: Element, block: Element | None, line: Element | None, lines_by_block: dict[Element, _WordsByLine]
) -> bool:
    """Add the words and images under `element` to `lines_by_block`, and return whether there is any word.

    A block or line that has text and no word elements counts as one word. An image is a block without lines.

    Args:
        block: The innermost block element around `element`, if any.
        line: The innermost line element around `element`, if any.
    """
    classes = _get_classes(element)
    if classes & BLOCK_CLASSES:
        block = element
    if classes & LINE_CLASSES:
        line = element
    if classes & IMAGE_CLASSES:
        lines_by_block[element] = {}
    if not classes & WORD_CLASSES:
        has_words = False
        for child in element.iterchildren(etree.Element):
            has_words |= _collect_words(child, block, line, lines_by_block)
        if has_words:
            return True
        if not (classes & (BLOCK_CLASSES | LINE_CLASSES) and _get_text(element).strip()):
            return False
    if line is None:
        line = element if block is None else block
    if block is None:
        block = line
    lines_by_block.setdefault(block, {}).setdefault(line, []).append(element)
    return True


def _find_extent(block: Element, lines: _WordsByLine) -> Rectangle | None:
    """Return the bbox of `block` in pixels, or if that has no area, the bounding box of its lines and words."""
    declared_rectangle = _parse_bbox(block)
    if declared_rectangle and has_area(declared_rectangle):
        return declared_rectangle
    children = [child for line, words in lines.items() for child in (line, *words)]
    child_rectangles = [rectangle for rectangle in map(_parse_bbox, children) if rectangle]
    return compute_bounding_box(child_rectangles) if child_rectangles else declared_rectangle


def _join_words(words: list[Element]) -> str:
    texts = (_get_text(word).strip() for word in words)
    return spacing.join_tokens([text for text in texts if text])


def _read_confidence(lines: _WordsByLine) -> float | None:
    matches = (WORD_CONFIDENCE.search(word.get("title", "")) for words in lines.values() for word in words)
    return average_confidences((match[1] for match in matches if match), maximum=100)


def _is_visual_order(words: list[Element]) -> bool:
    positions = (rectangle[0] if rectangle else None for rectangle in map(_parse_bbox, words))
    return spacing.is_visual_order(zip(map(_get_text, words), positions, strict=True))


def _get_classes(element: Element) -> set[str]:
    return set(element.get("class", "").split())


def _get_text(element: Element) -> str:
    if _get_classes(element) & WORD_CLASSES:  # Tesseract may write each character of a word on a separate line.
        return "".join(map(str.strip, element.itertext()))
    return "".join(element.itertext())


def _parse_bbox(element: Element) -> Rectangle | None:
    match = re.search(r"(?:^|;)\s*+bbox\s([^;]*)", element.get("title", "").strip())
    if match is None:
        return None
    edges = [edge for edge in map(parse_number, match[1].split()) if edge is not None]
    if len(edges) != 4:
        return None
    left, top, right, bottom = edges
    return left, top, right - left, bottom - top
