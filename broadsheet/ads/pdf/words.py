"""Extraction of the words of a PDF page, with their positions."""

import math
import re
from contextlib import closing
from itertools import repeat
from typing import NamedTuple

import numpy as np
import pypdfium2 as pdfium
from pypdfium2 import raw

from broadsheet.ads.pdf.images import normalize_bounds
from broadsheet.errors import InvalidFileError

MAX_CHARACTERS_PER_PAGE = 500_000
LINE_END_HYPHEN = "\x02"  # PDFium replaces a hyphen and the line break after it with this character.
_WORD = re.compile(rf"[^\s{LINE_END_HYPHEN}]+{LINE_END_HYPHEN}?")
_NON_XML_CHARACTER = re.compile("[\x00-\x1f\ufffd-\uffff]")  # Includes the results of a font without a Unicode map.
_LIGATURES = str.maketrans(dict(zip("\ufb00\ufb01\ufb02\ufb03\ufb04", ("ff", "fi", "fl", "ffi", "ffl"), strict=True)))


class PageWords(NamedTuple):
    """The words of a page, in the order of its content stream."""

    texts: list[str]
    corners: np.ndarray  # A row of left, top, right and bottom for each word, in fractions of the page.
    quarter_turns: np.ndarray  # The clockwise rotation of each word on the displayed page, from 0 to 3.
    is_invisible: bool  # Whether the text is the hidden layer that OCR software puts over a scan.


def extract_words(page: pdfium.PdfPage) -> PageWords:
    """Return the words that lie on the visible part of `page`.

    Raises:
        InvalidFileError: If the page has more than `MAX_CHARACTERS_PER_PAGE` characters.
    """
    with closing(page.get_textpage()) as text_page:
        characters = _read_characters(text_page)
        texts = []
        character_bounds = []
        angles = []
        bounds = raw.FS_RECTF()
        middle_index = 0
        for match in _WORD.finditer(characters):
            if not (text := _normalize_word(match[0])):
                continue
            texts.append(text)
            angles.append(raw.FPDFText_GetCharAngle(text_page.raw, match.start()))
            for index in (match.start(), match.end() - 1):
                # A loose box has the height of the font, so it does not depend on the letter.
                raw.FPDFText_GetLooseCharBox(text_page.raw, index, bounds)
                character_bounds.append((bounds.left, bounds.bottom, bounds.right, bounds.top))
            if 2 * match.start() <= len(characters):
                middle_index = match.start()
        render_mode = raw.FPDFTextObj_GetTextRenderMode(raw.FPDFText_GetTextObject(text_page, middle_index))
    points = np.reshape(character_bounds, (-1, 4, 2))
    corners = normalize_bounds(page, np.hstack([points.min(axis=1), points.max(axis=1)]))
    quarter_turns = (np.round(np.divide(angles, math.pi / 2)).astype(int) + page.get_rotation() // 90) % 4
    is_on_page = (corners[:, :2] < 1).all(axis=1) & (corners[:, 2:] > 0).all(axis=1)
    return PageWords(
        texts=[texts[index] for index in np.flatnonzero(is_on_page)],
        corners=corners[is_on_page].clip(0, 1),
        quarter_turns=quarter_turns[is_on_page],
        is_invisible=render_mode == raw.FPDF_TEXTRENDERMODE_INVISIBLE,
    )


def _read_characters(text_page: pdfium.PdfTextPage) -> str:
    """Return a string whose indices are those of PDFium's characters, which `get_text_range` does not guarantee."""
    character_count = text_page.count_chars()
    if character_count > MAX_CHARACTERS_PER_PAGE:
        raise InvalidFileError(
            f"the PDF page has {character_count:,} characters; the limit is {MAX_CHARACTERS_PER_PAGE:,}"
        )
    code_points = np.fromiter(map(raw.FPDFText_GetUnicode, repeat(text_page.raw), range(character_count)), "<u4")
    code_points[code_points > 0x10FFFF] = 0
    return code_points.tobytes().decode("utf-32-le", errors="surrogatepass")


def _normalize_word(word: str) -> str:
    if word.isascii() and word.isprintable():
        return word
    word = word.encode("utf-16", errors="surrogatepass").decode("utf-16", errors="ignore")  # Joins surrogate pairs.
    return _NON_XML_CHARACTER.sub("", word.replace(LINE_END_HYPHEN, "-").translate(_LIGATURES))
