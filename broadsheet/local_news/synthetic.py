"""Generates synthetic publishers in real cities, with click counts and with articles that have noisy raw labels."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypedDict

import numpy as np
import pyarrow as pa

from broadsheet.local_news.text import gazetteer
from broadsheet.local_news.text.gazetteer import KILOMETERS_PER_DEGREE, City
from broadsheet.workspace import parquet

ARTICLES_FILE = "articles.parquet"
CLICKS_FILE = "clicks.parquet"
NATIONWIDE_CLICK_FRACTION = 0.25  # The fraction of a local publisher's clicks that do not depend on distance.
DECAY_DISTANCE_KILOMETERS = 30  # The other clicks per inhabitant fall by a factor of e over this distance.
ATYPICAL_ARTICLE_FRACTION = 0.1  # Non-local articles of local publishers, and local articles of national ones.
LANGUAGE_BY_COUNTRY = {"US": "en", "GB": "en", "DE": "de", "ES": "es", "JP": "en"}


class HeadlineGrammar(NamedTuple):
    """A headline consists of one subject and one predicate."""

    subjects: tuple[str, ...]
    predicates: tuple[str, ...]


LOCAL_HEADLINES = {
    "en": HeadlineGrammar(
        ("The town council", "A bakery", "The school board", "The fire brigade"),
        ("opens a playground", "closes a street", "holds a fair"),
    ),
    "de": HeadlineGrammar(
        ("Der Stadtrat", "Eine Bäckerei", "Die Feuerwehr"),
        ("eröffnet einen Spielplatz", "sperrt eine Straße", "feiert ein Fest"),
    ),
    "es": HeadlineGrammar(
        ("El ayuntamiento", "Una panadería", "El colegio"),
        ("abre un parque", "corta una calle", "celebra una feria"),
    ),
}
NON_LOCAL_HEADLINES = {
    "en": HeadlineGrammar(
        ("The government", "The central bank", "The foreign minister", "An airline"),
        ("raises taxes", "signs a treaty", "cuts its forecast"),
    ),
    "de": HeadlineGrammar(
        ("Die Regierung", "Die Zentralbank", "Ein Konzern"),
        ("erhöht die Steuern", "schließt einen Vertrag", "senkt die Prognose"),
    ),
    "es": HeadlineGrammar(
        ("El gobierno", "El banco central", "Una aerolínea"),
        ("sube los impuestos", "firma un tratado", "rebaja su previsión"),
    ),
}


@dataclass(frozen=True, eq=False)
class SyntheticPublisher:
    """A local publisher, or a national one if `home_city` is None."""

    name: str
    country: str
    home_city: City | None


class SyntheticArticle(TypedDict):
    """A row of an input file for `ingest articles`."""

    article_id: str
    publisher: str
    url: str
    title: str
    body: str
    market: str
    raw_label: int
    label: int | None


def generate_publishers(
    cities: Sequence[City], country: str, local_count: int, national_count: int, rng: np.random.Generator
) -> list[SyntheticPublisher]:
    """Return `local_count` local and then `national_count` national publishers of `country`.

    A home city is drawn from `cities` with a probability proportional to the square root of its population.
    """
    domestic_cities = [city for city in cities if city.country == country]
    weights = np.sqrt([city.population for city in domestic_cities])
    home_indices = rng.choice(len(domestic_cities), local_count, p=weights / weights.sum())
    home_cities = [domestic_cities[index] for index in home_indices] + [None] * national_count
    publishers = []
    for index, home_city in enumerate(home_cities):
        kind = "local" if home_city else "national"
        publishers.append(SyntheticPublisher(f"{kind}-{index}-{country.lower()}.example", country, home_city))
    return publishers


def generate_click_counts(
    cities: Sequence[City],
    click_totals: dict[SyntheticPublisher, int],
    rng: np.random.Generator,
    preference_sigma: float = 0.3,
) -> pa.Table:
    """Distribute each publisher's clicks over the cities of its country.

    Args:
        click_totals: The number of clicks of each publisher.
        preference_sigma: The standard deviation of the logarithm of a city's preference for a publisher.

    Returns:
        A row with `publisher`, `city`, `region`, `country` and `clicks` for each combination that has a click.
    """
    names = np.array([city.name for city in cities])
    regions = np.array([city.region for city in cities])
    countries = np.array([city.country for city in cities])
    populations = np.array([city.population for city in cities])
    latitudes = np.array([city.latitude for city in cities])
    longitudes = np.array([city.longitude for city in cities])
    tables = []
    for publisher, click_total in click_totals.items():
        indices = np.flatnonzero(countries == publisher.country)
        weights = populations[indices] * rng.lognormal(0, preference_sigma, len(indices))
        probabilities = weights / weights.sum()
        if publisher.home_city:
            nearby_weights = weights * _compute_decay(publisher.home_city, latitudes[indices], longitudes[indices])
            nearby_probabilities = (1 - NATIONWIDE_CLICK_FRACTION) * nearby_weights / nearby_weights.sum()
            probabilities = NATIONWIDE_CLICK_FRACTION * probabilities + nearby_probabilities
        counts = rng.multinomial(click_total, probabilities)
        clicked_indices = indices[counts > 0]
        columns = {
            "publisher": [publisher.name] * len(clicked_indices),
            "city": names[clicked_indices],
            "region": regions[clicked_indices],
            "country": countries[clicked_indices],
            "clicks": counts[counts > 0],
        }
        tables.append(pa.table(columns))
    return pa.concat_tables(tables)


def _compute_decay(home_city: City, latitudes: np.ndarray, longitudes: np.ndarray) -> np.ndarray:
    """Return a factor for each coordinate pair that falls exponentially with its distance from `home_city`."""
    east_offsets = (longitudes - home_city.longitude) * np.cos(np.radians(home_city.latitude))
    distances = KILOMETERS_PER_DEGREE * np.hypot(latitudes - home_city.latitude, east_offsets)
    return np.exp(-distances / DECAY_DISTANCE_KILOMETERS)


def generate_articles(
    publishers: Sequence[SyntheticPublisher],
    article_count: int,
    noise_rate: float,
    trusted_fraction: float,
    rng: np.random.Generator,
    first_id: int = 0,
) -> Iterator[SyntheticArticle]:
    """Yield `article_count` articles of random `publishers`, with consecutive ids from `first_id`.

    Args:
        noise_rate: The probability that `raw_label` is wrong.
        trusted_fraction: The probability that an article has a trusted `label`.
    """
    for article_id, draws in enumerate(rng.random((article_count, 6)).tolist(), start=first_id):
        publisher_draw, class_draw, subject_draw, predicate_draw, noise_draw, trusted_draw = draws
        publisher = _select_element(publishers, publisher_draw)
        language = LANGUAGE_BY_COUNTRY[publisher.country]
        is_local = publisher.home_city is not None
        if class_draw < ATYPICAL_ARTICLE_FRACTION:
            is_local = not is_local
        subjects, predicates = LOCAL_HEADLINES[language] if is_local else NON_LOCAL_HEADLINES[language]
        headline = f"{_select_element(subjects, subject_draw)} {_select_element(predicates, predicate_draw)}"
        dateline = f"{publisher.home_city.name}. " if publisher.home_city and is_local else ""
        label = int(is_local)
        yield {
            "article_id": str(article_id),
            "publisher": publisher.name,
            "url": f"https://{publisher.name}/news/{article_id}",
            "title": f"{headline} ({article_id})",
            "body": f"{dateline}{headline}.",
            "market": f"{language}-{publisher.country}",
            "raw_label": 1 - label if noise_draw < noise_rate else label,
            "label": label if trusted_draw < trusted_fraction else None,
        }


def _select_element[T](elements: Sequence[T], uniform_draw: float) -> T:
    return elements[int(uniform_draw * len(elements))]


def write_news_files(output_directory: str) -> None:
    """Write `ARTICLES_FILE`, with 1,200 articles in English and German, and then `CLICKS_FILE`."""
    rng = np.random.default_rng(0)
    cities = [city for city in gazetteer.load_cities() if city.population >= 50_000]
    publishers = []
    for country in ("US", "DE"):
        publishers += generate_publishers(cities, country, local_count=6, national_count=5, rng=rng)
    articles = generate_articles(publishers, article_count=1200, noise_rate=0.3, trusted_fraction=0.2, rng=rng)
    parquet.write_table(f"{output_directory}/{ARTICLES_FILE}", pa.Table.from_pylist(list(articles)))
    click_counts = generate_click_counts(cities, dict.fromkeys(publishers, 20_000), rng)
    parquet.write_table(f"{output_directory}/{CLICKS_FILE}", click_counts)
