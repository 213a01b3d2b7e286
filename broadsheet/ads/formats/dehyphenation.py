"""Joining of words that are hyphenated at the end of a line, where the OCR does not mark the hyphenation."""

from collections.abc import Iterable, Iterator, Sequence

from broadsheet.ads.formats.spacing import join_tokens

HYPHENS = "-\u00ad\u00ac\u2010\u2e17"  # Includes the soft hyphen and two transcriptions of the Fraktur hyphen.
UNDECIDED_HYPHEN = "\0"  # A placeholder in a joined word until `resolve_hyphens` runs. XML cannot contain it.
PUNCTUATION = ".,;:!?()[]\"'\u2018\u2019\u201c\u201d\u00ab\u00bb"
# A hyphen before one of these is a suspended hyphen, as in "pre- and post-war".
CONJUNCTIONS = frozenset("and or und oder bzw. och eller og et ou en of ja tai y".split())  # noqa: SIM905


def join_hyphenated_word(prefix: str, suffix: str) -> str | None:
    """Return the word that `prefix` and `suffix` form, or None if they are separate words.

    A compound name such as "Anglo-Saxon" keeps its hyphen. Any other ASCII hyphen becomes `UNDECIDED_HYPHEN`.

    Args:
        prefix: The last word of a line, including any trailing hyphen.
        suffix: The first word of the next line.
    """
    if prefix[-1] not in HYPHENS or not prefix[-2:-1].isalpha():
        return None
    if not suffix[0].isalpha() or suffix in CONJUNCTIONS:
        return None
    if prefix[-1] != "-":
        return prefix[:-1] + suffix
    is_compound_name = suffix[0].isupper() and not prefix[-2].isupper()
    if is_compound_name:
        return prefix + suffix
    return prefix[:-1] + UNDECIDED_HYPHEN + suffix


def join_lines(lines: Iterable[str]) -> str:
    """Join `lines` into one text, with hyphenated words joined and each run of whitespace reduced to one space."""
    words_by_line: list[list[str]] = []
    for line in lines:
        words = line.split()
        if not words:
            continue
        joined_word = join_hyphenated_word(words_by_line[-1][-1], words[0]) if words_by_line else None
        if joined_word:
            words_by_line[-1][-1:] = [joined_word, *words[1:]]
        else:
            words_by_line.append(words)
    return join_tokens([" ".join(words) for words in words_by_line])


def resolve_hyphens(texts: Sequence[str | None]) -> list[str | None]:
    """Return the `texts` of one page with each `UNDECIDED_HYPHEN` removed or restored.

    It is restored if the page has the same word with a hyphen inside a line, and does not have it without one.
    """
    page_text = " ".join(filter(None, texts))
    if UNDECIDED_HYPHEN not in page_text:
        return list(texts)
    undecided_words = _find_words_containing(page_text, UNDECIDED_HYPHEN)
    hyphenated_words = set(map(_normalize_word, _find_words_containing(page_text, "-")))
    compounds = {
        word for word in undecided_words if _normalize_word(word.replace(UNDECIDED_HYPHEN, "-")) in hyphenated_words
    }
    if compounds:
        vocabulary = set(map(_normalize_word, set(page_text.split())))
        compounds = {
            word for word in compounds if _normalize_word(word.replace(UNDECIDED_HYPHEN, "")) not in vocabulary
        }

    def resolve_text(text: str) -> str:
        if compounds:
            text = " ".join(
                word.replace(UNDECIDED_HYPHEN, "-") if word in compounds else word for word in text.split(" ")
            )
        return text.replace(UNDECIDED_HYPHEN, "")

    return [resolve_text(text) if text and UNDECIDED_HYPHEN in text else text for text in texts]


def _find_words_containing(text: str, character: str) -> Iterator[str]:
    """Yield the space-delimited words of `text` that contain `character`, faster than splitting all of `text`."""
    index = text.find(character)
    while index >= 0:
        start = text.rfind(" ", 0, index) + 1
        end = text.find(" ", index)
        if end < 0:
            end = len(text)
        yield text[start:end]
        index = text.find(character, end)


def _normalize_word(word: str) -> str:
    return word.lower().strip(PUNCTUATION)
