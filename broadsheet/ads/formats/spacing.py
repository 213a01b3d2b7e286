"""Spacing in scripts that have no spaces between words, and word order in right-to-left scripts."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from itertools import pairwise

_UNSPACED_CHARACTERS = (
    "\u0e00-\u0fff"  # Thai, Lao and Tibetan.
    "\u1000-\u109f\u1780-\u17ff"  # Myanmar and Khmer.
    "\u2e80-\u2fdf\u3001-\u312f\u31a0-\u31ff\u3400-\u9fff\uf900-\ufaff\U00020000-\U000323af"  # Han, kana, Bopomofo.
    "\ufe10-\ufe1f\ufe30-\ufe4f\uff01-\uff9f"  # Vertical, full-width and half-width forms.
)
_UNSPACED = re.compile(f"[{_UNSPACED_CHARACTERS}]")
_HANGUL = re.compile("[\u1100-\u11ff\uac00-\ud7a3]")
_RIGHT_TO_LEFT = re.compile("[\u0590-\u08ff\ufb1d-\ufdff\ufe70-\ufefc]")


def is_unspaced(text: str) -> bool:
    """Return whether `text` uses a script without spaces between words. Korean has them, also between Han words."""
    return not text.isascii() and bool(_UNSPACED.search(text)) and not _HANGUL.search(text)


def join_tokens(tokens: Sequence[str]) -> str:
    """Join non-empty words or lines with spaces, except at a boundary inside text of an unspaced script."""
    text = " ".join(tokens)
    if not is_unspaced(text):
        return text
    parts = [tokens[0]]
    for previous, token in pairwise(tokens):
        if _needs_space(previous[-1], token[0]):
            parts.append(" ")
        parts.append(token)
    return "".join(parts)


def _needs_space(left: str, right: str) -> bool:
    spaced_characters = [character for character in (left, right) if not _UNSPACED.match(character)]
    return len(spaced_characters) == 2 or any(map(str.isalpha, spaced_characters))


def has_right_to_left_text(text: str) -> bool:
    """Return whether `text` has a character of a right-to-left script such as Hebrew or Arabic."""
    return not text.isascii() and bool(_RIGHT_TO_LEFT.search(text))


def is_visual_order(words: Iterable[tuple[str, float | None]]) -> bool:
    """Return whether the right-to-left words of a line are listed from left to right.

    That does not prove that the text is reversed: Transkribus writes logical order with synthetic, ascending positions.

    Args:
        words: The text and the x coordinate of each word of the line, in file order.
    """
    positions = [x for text, x in words if x is not None and _is_right_to_left_word(text)]
    return len(positions) > 1 and all(left < right for left, right in pairwise(positions))


def _is_right_to_left_word(word: str) -> bool:
    return any(unicodedata.bidirectional(character) in ("R", "AL") for character in word)
