"""Converts a search query to RE2 patterns, in which every character of the query is a literal."""

import re
import unicodedata
from typing import NamedTuple

from broadsheet.ads.formats.spacing import is_unspaced
from broadsheet.errors import BroadsheetError

MAX_QUERY_LENGTH = 300
MATCH_GROUP = "match"

_TERM = re.compile(r'["“”„]([^"“”„]*)["“”]|([^\s"“”„]+)')  # A quoted phrase or a word.
_APOSTROPHES = "'\u2019"
_SEPARATOR = r"[^\pL\pN\pM]"
# RE2's \b supports only ASCII. A Latin word also ends where Chinese or Japanese text starts.
_BOUNDARY = rf"{_SEPARATOR}|[\p{{Han}}\p{{Hiragana}}\p{{Katakana}}]"


class TermPatterns(NamedTuple):
    """The case-insensitive patterns of one word or phrase."""

    prefilter: str  # Matches the longest word, also inside other words. It is about 8 times as fast as `exact`.
    exact: str  # Its group `MATCH_GROUP` spans the term.


def build_patterns(query: str) -> list[TermPatterns]:
    """Return the patterns of each word and quoted phrase of `query`.

    Raises:
        BroadsheetError: If `query` has no term, or more than `MAX_QUERY_LENGTH` characters.
    """
    if len(query) > MAX_QUERY_LENGTH:
        raise BroadsheetError(f"the query has {len(query):,} characters; the limit is {MAX_QUERY_LENGTH}")
    terms = [(phrase or word).split() for phrase, word in _TERM.findall(unicodedata.normalize("NFC", query))]
    if not any(terms):
        raise BroadsheetError(f"expected at least one word in the query; got {query!r}")
    return [_build_term_patterns(words) for words in terms if words]


def _build_term_patterns(words: list[str]) -> TermPatterns:
    escaped_words = ["".join(map(_escape_character, word)) for word in words]
    phrase = f"{_SEPARATOR}+".join(escaped_words)
    prefix = f"(?:^|{_BOUNDARY})" if _needs_boundary(words[0][0]) else ""
    suffix = f"(?:$|{_BOUNDARY})" if _needs_boundary(words[-1][-1]) else ""
    return TermPatterns(f"(?i){max(escaped_words, key=len)}", f"{prefix}(?P<{MATCH_GROUP}>(?i:{phrase})){suffix}")


def _needs_boundary(character: str) -> bool:
    """Return whether `character` is a letter, digit or combining mark of a script that has spaces between words."""
    return unicodedata.category(character)[0] in "LNM" and not is_unspaced(character)


def _escape_character(character: str) -> str:
    """Return a pattern for `character` in composed or decomposed form. An apostrophe may be straight or curly."""
    forms = _APOSTROPHES if character in _APOSTROPHES else {character, unicodedata.normalize("NFD", character)}
    escaped_forms = ("".join(f"\\x{{{ord(part):x}}}" for part in form) for form in sorted(forms))
    return f"(?:{'|'.join(escaped_forms)})"
