"""The text and the word confidence of an ALTO TextBlock."""

from broadsheet.ads.formats import page_warnings, spacing
from broadsheet.ads.formats.blocks import average_confidences, parse_number
from broadsheet.ads.formats.dehyphenation import HYPHENS, join_hyphenated_word
from broadsheet.ads.formats.xml import Element, get_local_name


def read_text(block: Element, is_word_pending: bool) -> tuple[str, bool]:
    """Return the text of `block` with hyphenated words joined, and `is_word_pending` for the next block.

    Args:
        is_word_pending: Whether the previous String was a HypPart1 whose SUBS_CONTENT gave the complete word. The
            HypPart2 that follows, possibly at the start of the next block, is then skipped.
    """
    words: list[str] = []
    previous_string = block
    follows_hyphen = False
    hyphen_elements = set(block.iter("{*}HYP"))
    for element in block.iter("{*}String", "{*}HYP"):
        if element in hyphen_elements:
            follows_hyphen = not is_word_pending
            continue
        substitution_type = element.get("SUBS_TYPE")
        if is_word_pending and substitution_type == "HypPart2":
            is_word_pending = False
            continue
        complete_word = element.get("SUBS_CONTENT") if substitution_type == "HypPart1" else None
        is_word_pending = bool(complete_word)
        word = complete_word or element.get("CONTENT")
        if not word:
            continue
        if words and (follows_hyphen or substitution_type == "HypPart2"):
            words[-1] = words[-1].rstrip(HYPHENS) + word
        elif words and words[-1][-1] in HYPHENS and element.getparent() is not previous_string.getparent():
            # The previous line ends in a hyphen that the OCR did not mark.
            if joined_word := join_hyphenated_word(words[-1], word):
                words[-1] = joined_word
            else:
                words.append(word)
        else:
            words.append(word)
        previous_string = element
        follows_hyphen = False
    if follows_hyphen and words and words[-1][-1] not in HYPHENS:
        words[-1] += "-"
    text = " ".join(words)
    if spacing.is_unspaced(text):
        text = _join_unspaced_words(block, words)
    return text, is_word_pending


def _join_unspaced_words(block: Element, words: list[str]) -> str:
    """Join `words` of a script such as Japanese, where a String is often one character.

    An SP becomes a space only if some adjacent Strings have none, since Tesseract writes one after every String.
    """
    strings = [string for string in block.iter("{*}String") if string.get("CONTENT")]
    successors = [next(string.itersiblings("{*}*"), None) for string in strings]
    successor_names = [None if successor is None else get_local_name(successor) for successor in successors]
    if "String" not in successor_names or "SP" not in successor_names or len(strings) != len(words):
        return spacing.join_tokens(words)
    lines = [""]
    for word, successor_name in zip(words, successor_names, strict=True):
        lines[-1] += f"{word} " if successor_name == "SP" else word
        if successor_name not in ("String", "SP"):
            lines.append("")
    return spacing.join_tokens([line.strip() for line in lines if line.strip()])


def check_text(block: Element, text: str) -> set[str]:
    """Return the warnings about the `text` that was read from `block`."""
    if not text and any(string.get("CONTENT") is None for string in block.iter("{*}String")):
        return {page_warnings.MISSING_CONTENT}
    if spacing.has_right_to_left_text(text) and any(map(_is_visual_order, block.iter("{*}TextLine"))):
        return {page_warnings.VISUAL_WORD_ORDER}
    return set()


def _is_visual_order(line: Element) -> bool:
    words = ((string.get("CONTENT", ""), parse_number(string.get("HPOS"))) for string in line.iter("{*}String"))
    return spacing.is_visual_order(words)


def read_confidence(block: Element) -> float | None:
    """Return the mean WC of the Strings of `block`, or None if none has one."""
    return average_confidences(string.get("WC") for string in block.iter("{*}String"))
