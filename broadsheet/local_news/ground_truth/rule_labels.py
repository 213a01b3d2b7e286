"""The rule-based label: an article is local if its opening or its publisher's name contains a domestic place name."""

from functools import cache, lru_cache
from typing import TypedDict

import pyarrow as pa

from broadsheet.local_news.text.normalization import normalize_name
from broadsheet.local_news.text.place_mentions import (
    CountrySet,
    find_place_names,
    get_domestic_countries,
    load_place_names,
)

OPENING_LENGTH = 200  # Characters of the snippet or body, enough for a dateline.
MAX_PUBLISHER_LENGTH = 60  # Characters of the publisher's name that are searched.
MIN_EMBEDDED_NAME_BYTES = 6  # A shorter place name too often occurs inside an unrelated word.
BATCH_SIZE = 1000


class RuleInput(TypedDict):
    """The columns of an article that the rule reads."""

    publisher: str | None
    title: str | None
    snippet: str | None
    body: str | None
    language: str | None
    market: str | None


INPUT_COLUMNS = tuple(RuleInput.__annotations__)


def compute_rule_labels(articles: pa.Table) -> pa.Array:
    """Return 1 for each row of `articles` that is local by the rule, and 0 for each other row, as int8."""
    batches = articles.select(INPUT_COLUMNS).to_batches(BATCH_SIZE)
    labels = [is_local(article) for batch in batches for article in batch.to_pylist()]
    return pa.array(labels, pa.bool_()).cast(pa.int8())


def is_local(article: RuleInput) -> bool:
    """Return whether the title, the opening of the text or the publisher contains a domestic place name."""
    countries = get_domestic_countries(article["language"], article["market"])
    title = article["title"] or ""
    text = article["snippet"] or article["body"] or ""
    if find_place_names(f"{title}. {text[:OPENING_LENGTH]}", countries):
        return True
    return _has_embedded_place_name(article["publisher"] or "", countries)


@lru_cache(1 << 16)
def _has_embedded_place_name(publisher: str, countries: CountrySet) -> bool:
    """Return whether a substring of `publisher` is a place name, as in "seattletimes.example"."""
    name = _normalize_without_spaces(publisher[:MAX_PUBLISHER_LENGTH])
    place_names = _load_normalized_place_names(countries)
    substrings = (name[start:end] for end in range(len(name) + 1) for start in range(end))
    return any(text in place_names and len(text.encode()) >= MIN_EMBEDDED_NAME_BYTES for text in substrings)


@cache
def _load_normalized_place_names(countries: CountrySet) -> set[str]:
    return {_normalize_without_spaces(name) for name in load_place_names(countries)}


def _normalize_without_spaces(name: str) -> str:
    return normalize_name(name).replace(" ", "")
