"""Decides whether two rows with the same id, given or derived, are versions of one article."""

from dataclasses import dataclass
from datetime import date, datetime
from functools import lru_cache
from typing import Self, TypedDict

from broadsheet.local_news.ingest.articles import NULL_TEXTS
from broadsheet.local_news.text.normalization import normalize_name
from broadsheet.local_news.text.snippets import MAX_TEXT_LENGTH, extract_words, normalize_whitespace

MIN_DISTINCTIVE_TITLE_BYTES = 20  # A shorter title, such as "Obituaries", belongs to many articles.
MIN_DISTINCTIVE_TEXT_LENGTH = 40
OPENING_LENGTH = 100  # Characters of the text that replace a missing title.
MIN_WORD_OVERLAP = 0.5


class ArticleValues(TypedDict):
    """The columns of an article that come from an input file, except its id and its trusted label."""

    publisher: str | None
    url: str | None
    page_url: str | None  # The canonical form of `url`. An input file may give `canonical_url` another value.
    canonical_url: str | None
    title: str | None
    snippet: str | None
    body: str | None
    language: str | None
    market: str | None
    published: datetime | None
    in_catalog: bool
    raw_label: int | None


@dataclass(frozen=True, slots=True)
class Identity:
    """The attributes that identify an article. An attribute is None if the row has no value for it."""

    title: str | None
    text: str | None
    page_url: str | None
    canonical_url: str | None
    publisher: str | None
    day: date | None

    @classmethod
    def from_values(cls, values: ArticleValues) -> Self:
        """Return the identity of the article with `values`."""
        canonical_url = _drop_front_page_url(values["canonical_url"])
        texts = [values["body"], values["snippet"]]
        if values["title"]:  # 0.6.0 stored null tokens as text.
            texts = [text for text in texts if text not in NULL_TEXTS]
        return cls(
            title=values["title"] and _normalize_title(values["title"]),
            text=next(filter(None, texts), None),
            page_url=_drop_front_page_url(values["page_url"] or values["url"]) or canonical_url,
            canonical_url=canonical_url,
            publisher=values["publisher"],
            day=values["published"].date() if values["published"] else None,
        )

    @property
    def heading(self) -> str:
        """The title, or the start of the text if there is no title."""
        return self.title or normalize_whitespace(self.text)[:OPENING_LENGTH]


def is_same_article(first: Identity, second: Identity, *, has_given_id: bool) -> bool:
    """Return whether `first` and `second` are versions of one article.

    Args:
        first: The earlier version.
        second: The later version.
        has_given_id: True if the input gave both the same id. False if only their derived ids are equal.
    """
    has_same_url = _is_known_equal(first.page_url, second.page_url)
    has_same_heading = first.heading == second.heading
    if _has_publisher_conflict(first, second):
        return has_given_id and has_same_url and has_same_heading
    if has_given_id and has_same_url:
        return True
    if not has_given_id:
        has_same_url = has_same_url or _is_known_equal(first.canonical_url, second.canonical_url)
    if not has_same_heading:
        return (has_given_id or has_same_url) and _is_title_correction(first, second)

    is_distinctive = len(first.heading.encode()) >= MIN_DISTINCTIVE_TITLE_BYTES
    days_differ = _is_known_different(first.day, second.day)
    urls_differ = _is_known_different(first.page_url, second.page_url)
    if has_same_url:
        # A recurring feature such as "Today's weather in Tacoma" keeps its URL and title from day to day.
        return (is_distinctive and not days_differ) or _is_similar(first.text, second.text)
    if not has_given_id:
        texts_differ = _is_known_different(first.text, second.text)
        return not texts_differ and not days_differ and (is_distinctive or not urls_differ)
    if _has_same_distinctive_text(first, second):
        return True
    conflicts = [days_differ, urls_differ, not _is_similar(first.text, second.text)]
    max_conflict_count = 1 if is_distinctive else 0
    return sum(conflicts) <= max_conflict_count


@lru_cache(16)  # The versions of an article are consecutive, and most have the same title.
def _normalize_title(title: str) -> str:
    return normalize_name(title) or title


def _is_title_correction(first: Identity, second: Identity) -> bool:
    """Return whether the texts are equal and the titles are similar.

    Equal texts do not suffice, because scrapers store one paywall notice as the body of many articles.
    """
    return _has_same_distinctive_text(first, second) and _is_similar(first.title, second.title)


def _has_same_distinctive_text(first: Identity, second: Identity) -> bool:
    return first.text == second.text and len(first.text or "") >= MIN_DISTINCTIVE_TEXT_LENGTH


def _has_publisher_conflict(first: Identity, second: Identity) -> bool:
    """Return whether the publishers conflict.

    A publisher that equals the site of a shared URL may be the default for a missing value, and is no conflict.
    """
    if not _is_known_different(first.publisher, second.publisher):
        return False
    if first.page_url is None or first.page_url != second.page_url:
        return True
    return not any(first.page_url.startswith(f"{identity.publisher}/") for identity in (first, second))


def _is_similar(first: str | None, second: str | None) -> bool:
    """Return whether a text is missing, or the shorter text shares `MIN_WORD_OVERLAP` of its words with the other."""
    if first is None or second is None or first == second:
        return True
    first_words = set(extract_words(first[:MAX_TEXT_LENGTH]))
    second_words = set(extract_words(second[:MAX_TEXT_LENGTH]))
    shared_count = len(first_words & second_words)
    return shared_count > 0 and shared_count >= MIN_WORD_OVERLAP * min(len(first_words), len(second_words))


def _drop_front_page_url(url: str | None) -> str | None:
    """Return `url` unless it is a front page, which identifies no article."""
    if url and ("/" in url or "?" in url or "#" in url):
        return url
    return None


def _is_known_equal(first: object, second: object) -> bool:
    return first is not None and first == second


def _is_known_different(first: object, second: object) -> bool:
    return first is not None and second is not None and first != second
