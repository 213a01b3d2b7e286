"""Conversion of a PDF page to an ALTO document, which the ALTO reader and the ALTO export then use."""

from html import escape
from typing import NamedTuple

import numpy as np

from broadsheet.ads.formats.spacing import has_right_to_left_text
from broadsheet.ads.pdf.document import open_page
from broadsheet.ads.pdf.images import PageImage, compute_full_size, list_images
from broadsheet.ads.pdf.paragraphs import group_paragraphs
from broadsheet.ads.pdf.reading_order import sort_in_columns
from broadsheet.ads.pdf.words import PageWords, extract_words

MIN_PICTURE_SIDE = 0.01  # Fraction of the page. A thinner image is a ruled line or a symbol.
MIN_WORDS_ON_SCAN = 50  # A scan with less visible text has only a stamp, such as a vendor's copyright notice.
_POSITION_TEMPLATE = 'HPOS="%d" VPOS="%d" WIDTH="%d" HEIGHT="%d"'
_DOCUMENT_TEMPLATE = (
    '<?xml version="1.0" encoding="UTF-8"?>\n<alto xmlns="http://www.loc.gov/standards/alto/ns-v3#">'
    "<Description><MeasurementUnit>pixel</MeasurementUnit></Description><Layout>"
    '<Page ID="page" PHYSICAL_IMG_NR="1" WIDTH="{width}" HEIGHT="{height}">'
    '<PrintSpace HPOS="0" VPOS="0" WIDTH="{width}" HEIGHT="{height}">{blocks}</PrintSpace></Page></Layout></alto>'
)


class PdfPageContent(NamedTuple):
    """The words and images of a PDF page, and its size in pixels."""

    words: PageWords
    images: list[PageImage]
    size: tuple[int, int]

    @property
    def needs_ocr(self) -> bool:
        """Whether the page has no text, or is a scan with only a stamp."""
        is_scan = any(image.is_scan for image in self.images)
        is_stamp = is_scan and not self.words.is_invisible and len(self.words.texts) < MIN_WORDS_ON_SCAN
        return is_stamp or not self.words.texts


def read_content(file_uri: str, frame: int) -> PdfPageContent:
    """Return the content of the one-based page `frame`.

    Raises:
        InvalidFileError: If the file or the page is unreadable or above a limit.
    """
    with open_page(file_uri, frame) as page:
        images = list_images(page)
        return PdfPageContent(extract_words(page), images, compute_full_size(page, images))


def build_alto(content: PdfPageContent) -> bytes:
    """Return an ALTO document with a TextBlock for each paragraph and an Illustration for each picture, in order."""
    texts, normalized_corners, quarter_turns, _ = content.words
    pixel_scale = np.tile(content.size, 2)
    words = normalized_corners * pixel_scale
    is_right_to_left = 2 * sum(map(has_right_to_left_text, texts)) > len(texts)
    paragraphs = []
    for turn_count in np.unique(quarter_turns):
        indices = np.flatnonzero(quarter_turns == turn_count)
        for lines in group_paragraphs(_turn_upright(words[indices], turn_count, is_right_to_left)):
            paragraphs.append([indices[line.start : line.stop] for line in lines])
    paragraph_corners = [_compute_bounds(words[np.concatenate(lines)]) for lines in paragraphs]
    corners = np.reshape([*paragraph_corners, *_select_pictures(content) * pixel_scale], (-1, 4))
    main_turn_count = np.bincount(quarter_turns, minlength=1).argmax()
    order = sort_in_columns(_turn_upright(corners, main_turn_count, is_right_to_left))

    positions = _format_positions(corners)
    strings = [
        f'<String {position} CONTENT="{escape(text)}"/>'
        for position, text in zip(_format_positions(words), texts, strict=True)
    ]
    blocks = []
    for number, index in enumerate(order, start=1):
        attributes = f'ID="block_{number}" {positions[index]}'
        if index < len(paragraphs):
            text_lines = "".join(_format_line(line, words, strings) for line in paragraphs[index])
            blocks.append(f"<TextBlock {attributes}>{text_lines}</TextBlock>")
        else:
            blocks.append(f"<Illustration {attributes}/>")
    width, height = content.size
    return _DOCUMENT_TEMPLATE.format(width=width, height=height, blocks="\n".join(blocks)).encode()


def _turn_upright(corners: np.ndarray, turn_count: int | np.integer, is_right_to_left: bool) -> np.ndarray:
    """Transform `corners` so that text with `turn_count` clockwise quarter turns runs from left to right.

    A half turn is ignored, because PDFium also reports it for the mirrored glyphs of right-to-left OCR layers.
    """
    left, top, right, bottom = corners.T
    for _ in range(turn_count if turn_count % 2 else 0):
        left, top, right, bottom = top, -right, bottom, -left
    if is_right_to_left:
        left, right = -right, -left
    return np.column_stack([left, top, right, bottom])


def _select_pictures(content: PdfPageContent) -> np.ndarray:
    """Return the corners of the images that become boxes. Under an OCR layer, all images are parts of the scan."""
    images = [] if content.words.is_invisible else content.images
    corners = np.reshape([image.corners for image in images if not image.is_scan], (-1, 4))
    return np.unique(corners[(corners[:, 2:] - corners[:, :2]).min(axis=1) >= MIN_PICTURE_SIDE], axis=0)


def _compute_bounds(corners: np.ndarray) -> np.ndarray:
    return np.concatenate([corners[:, :2].min(axis=0), corners[:, 2:].max(axis=0)])


def _format_positions(corners: np.ndarray) -> list[str]:
    pixels = corners.round().astype(int)
    pixels[:, 2:] -= pixels[:, :2]
    return [_POSITION_TEMPLATE % tuple(rectangle) for rectangle in pixels.tolist()]


def _format_line(word_indices: np.ndarray, words: np.ndarray, strings: list[str]) -> str:
    (position,) = _format_positions(_compute_bounds(words[word_indices])[np.newaxis])
    return f"<TextLine {position}>{'<SP/>'.join(strings[index] for index in word_indices)}</TextLine>"
