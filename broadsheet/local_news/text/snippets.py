"""Word tokenization and extractive summaries without a dictionary. Stored models depend on the exact output."""

import re
from typing import ReadOnly, TypedDict

MAX_TEXT_LENGTH = 4000  # Characters of a text that are read.
MAX_SNIPPET_LENGTH = 300  # Characters.
MAX_CANDIDATE_SENTENCE_COUNT = 12
MIN_SENTENCE_BYTES = 41
SUMMARY_SENTENCE_COUNT = 2

# Character ranges for regular expressions.
HAN = "\u3005\u3400-\u9fff"
KATAKANA = "\u30a1-\u30fa\u30fc"
HIRAGANA = "\u3041-\u3096"
# Japanese has no spaces, but its nouns are runs of kanji or of katakana, between particles in hiragana.
WORD_PATTERN = re.compile(
    f"[{HAN}]{{2,6}}|[{KATAKANA}]{{2,}}|(?:[^\\W\\d_{HAN}{KATAKANA}{HIRAGANA}]|[\u0900-\u0963]){{3,}}"
)
SENTENCE_END_PATTERN = re.compile(
    r"(?<=\w{4}[.!?]) +(?![-\u2013\u2014( ])|(?<=[.!?][\"\u201d])\s+|(?<=[\u3002\uff01\uff1f])|\n+"
)


class ArticleText(TypedDict, total=False):
    """The fields of an article that a model reads. An `ArticleRecord` is assignable to this type."""

    title: ReadOnly[str | None]
    snippet: ReadOnly[str | None]
    body: ReadOnly[str | None]
    url: ReadOnly[str | None]
    canonical_url: ReadOnly[str | None]
    language: ReadOnly[str | None]
    market: ReadOnly[str | None]


def extract_words(text: str) -> list[str]:
    """Return the lowercase words of `text`: at least 3 letters, or a run of kanji or katakana."""
    return WORD_PATTERN.findall(text.lower())


def normalize_whitespace(text: str | None) -> str:
    """Truncate `text` to `MAX_TEXT_LENGTH` and replace each run of whitespace with one space. None becomes ""."""
    return " ".join((text or "").strip()[:MAX_TEXT_LENGTH].split())


def build_snippet(article: ArticleText) -> str:
    """Return the snippet of `article`, or a summary of its body if it has no snippet."""
    snippet = normalize_whitespace(article.get("snippet"))
    return snippet or summarize_body(article.get("title") or "", article.get("body") or "")


def summarize_body(title: str, body: str) -> str:
    """Return an extractive summary of `body` with at most `MAX_SNIPPET_LENGTH` characters.

    The summary consists of the two early sentences that share most words with `title` and with the other sentences, in
    their original order.
    """
    body = body.strip()[:MAX_TEXT_LENGTH]
    if len(body) <= MAX_SNIPPET_LENGTH:
        return normalize_whitespace(body)
    all_sentences = map(normalize_whitespace, SENTENCE_END_PATTERN.split(body))
    sentences = [sentence for sentence in all_sentences if len(sentence.encode()) >= MIN_SENTENCE_BYTES]
    sentences = sentences[:MAX_CANDIDATE_SENTENCE_COUNT]
    word_sets = [set(extract_words(sentence)) for sentence in sentences]
    title_words = set(extract_words(title))

    def score_sentence(index: int) -> float:
        words = word_sets[index]
        if words <= title_words:
            return 0
        other_words = set().union(*word_sets[:index], *word_sets[index + 1 :])
        overlap = (len(words & title_words) + len(words & other_words) / 2) / len(words)
        position_bonus = 2 / (index + 1)  # A news article states its location and main fact first.
        return overlap + position_bonus

    ranked_indices = sorted(range(len(sentences)), key=score_sentence, reverse=True)
    selected_indices = sorted(ranked_indices[:SUMMARY_SENTENCE_COUNT])
    summary = " ".join(sentences[index] for index in selected_indices) or normalize_whitespace(body)
    return summary[:MAX_SNIPPET_LENGTH]
