"""The default rating rule: how far a publisher's clicks diverge from the geographic distribution in its country.

A location is a city or a region. A publisher's expected clicks in a location follow a baseline: its own impressions, or
else the traffic of its peers, the other publishers in the country. Its divergence is the sum of its excess clicks in
the locations where it has at least `MIN_EXCESS_RATIO` times the expected clicks, as a fraction of all its clicks.

A national publisher's divergence is near 0. A local one's is near the fraction of its clicks from its home area.
"""

from collections.abc import Iterator
from typing import TypedDict

import pyarrow as pa
from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F

from broadsheet.local_news.ground_truth.publisher_settings import AMBIGUOUS, LOCAL, NON_LOCAL
from broadsheet.local_news.text import gazetteer
from spark_etl.dataframes import flat_map_rows

MIN_EXCESS_RATIO = 2
# A divergence must clear its limit by two standard errors.
MIN_LOCAL_DIVERGENCE = 0.35
MAX_NON_LOCAL_DIVERGENCE = 0.3
MIN_CLICK_COUNT = 100
MIN_PEER_COUNT = 4
MIN_PEER_CLICK_COUNT = 30  # A publisher with fewer clicks does not count towards `MIN_PEER_COUNT`.
MIN_BASELINE_SIZE = 1000  # Impressions, or the effective number of the peers' clicks.
COUNTRY_CANDIDATE_SCHEMA = pa.schema({"city": pa.string(), "candidate": pa.string(), "population": pa.int64()})


class CityRow(TypedDict):
    """A normalized city name."""

    city: str


class CountryCandidate(CityRow):
    """A country that has a city with this name, and the population of its largest such city."""

    candidate: str
    population: int


def classify_publishers(city_counts: DataFrame) -> DataFrame:
    """Return `publisher`, `country`, `divergence`, `verdict` and `reason` for each publisher.

    Args:
        city_counts: Rows of `GAP_RATIOS_TABLE`.
    """
    city_counts = city_counts.select("publisher", "country", "region", "city", "clicks", "impressions")
    city_counts = _fill_countries(city_counts)
    audiences = _compute_audiences(city_counts).localCheckpoint()
    # A statewide publisher may have few clicks in each of many towns, and all of them in one region.
    region_counts = (
        city_counts.groupBy("publisher", "country", "region")
        .agg(F.sum("clicks").alias("clicks"), F.sum("impressions").alias("impressions"))
        .localCheckpoint()
    )
    by_city = _compute_divergences(city_counts, audiences, ["country", "region", "city"])
    by_region = _compute_divergences(region_counts, audiences, ["country", "region"])
    divergences = (
        by_city.union(by_region)
        .groupBy("publisher")
        .agg(*(F.max(name).alias(name) for name in ("peer_divergence", "impression_divergence")))
    )
    return _assign_verdicts(audiences.where("is_home_country").join(divergences, "publisher", "left"))


def _fill_countries(city_counts: DataFrame) -> DataFrame:
    """Replace a null `country` with the country that best matches all of the publisher's cities, or else with ""."""
    rows_without_country = city_counts.where("country is null")
    if rows_without_country.isEmpty():
        return city_counts
    city_names = rows_without_country.select("city").distinct()
    candidates = flat_map_rows(city_names, _iter_country_candidates, COUNTRY_CANDIDATE_SCHEMA)
    votes = (
        city_counts.join(F.broadcast(candidates), "city", "left")
        .withColumn("candidate", F.coalesce("country", "candidate"))
        .where("candidate is not null and (country is null or population is null or candidate = country)")
    )
    # Structs compare field by field, so population breaks a tie in clicks.
    score = F.struct(F.round(F.sum(F.log1p("clicks")), 6), F.sum("population"), "candidate")
    scores = votes.groupBy("publisher", "candidate").agg(score.alias("score"))
    best_countries = scores.groupBy("publisher").agg(F.max("score")["candidate"].alias("best_country"))
    return (
        city_counts.join(F.broadcast(best_countries), "publisher", "left")
        .withColumn("country", F.coalesce("country", "best_country", F.lit("")))
        .drop("best_country")
        .localCheckpoint()
    )


def _iter_country_candidates(row: CityRow) -> Iterator[CountryCandidate]:
    # The largest city of each country comes last, and overwrites the others.
    populations = {city.country: city.population for city in reversed(gazetteer.find_cities(row["city"], None))}
    for country, population in populations.items():
        yield {"city": row["city"], "candidate": country, "population": population}


def _compute_audiences(city_counts: DataFrame) -> DataFrame:
    """Return a row for each publisher and country, with its totals there, its `weight` as a peer, and its baseline."""
    clicks = F.col("clicks").cast("double")
    audiences = city_counts.groupBy("publisher", "country").agg(
        F.sum(clicks).alias("country_clicks"),
        F.sum("impressions").alias("country_impressions"),
        F.max(clicks).alias("top_city_clicks"),
        # Hill numbers, or effective numbers of cities. Order 2 reflects the large ones, and order 1/2 also the small.
        F.try_divide(F.sum(clicks) ** 2, F.sum(clicks * clicks)).alias("core_city_count"),
        F.try_divide(F.sum(F.sqrt(clicks)) ** 2, F.sum(clicks)).alias("reached_city_count"),
    )
    # Unweighted, one large local publisher or many small ones would skew the baseline until national ones diverged.
    weight = F.coalesce(F.col("core_city_count") * F.col("reached_city_count") ** 4, F.lit(0))
    audiences = audiences.withColumn("weight", weight)

    by_weight = Window.partitionBy("country").orderBy("weight", "publisher")
    whole_country = by_weight.rowsBetween(Window.unboundedPreceding, Window.unboundedFollowing)
    by_publisher = Window.partitionBy("publisher")

    def sum_over_peers(value: Column) -> Column:
        # Subtracting the publisher's value from the total would round to 0 if it is far larger than the others.
        preceding_sum = F.coalesce(F.sum(value).over(by_weight.rowsBetween(Window.unboundedPreceding, -1)), F.lit(0))
        following_sum = F.sum(value).over(whole_country) - F.sum(value).over(by_weight)
        return preceding_sum + following_sum

    peer_weight = sum_over_peers(F.col("weight"))
    peer_variance = sum_over_peers(F.coalesce(F.try_divide(F.col("weight") ** 2, "country_clicks"), F.lit(0)))
    return audiences.withColumns(
        {
            "peer_count": sum_over_peers((F.col("country_clicks") >= MIN_PEER_CLICK_COUNT).cast("int")),
            "peer_weight": peer_weight,
            "effective_peer_clicks": F.try_divide(peer_weight**2, peer_variance),  # Kish's effective sample size.
            "has_max_weight": F.col("weight") == F.max("weight").over(whole_country),
            "global_clicks": F.sum("country_clicks").over(by_publisher),
            "is_home_country": F.row_number().over(by_publisher.orderBy(F.desc("country_clicks"), "country")) == 1,
        }
    )


def _compute_divergences(counts: DataFrame, audiences: DataFrame, location_columns: list[str]) -> DataFrame:
    """Return each publisher's `peer_divergence` and `impression_divergence` in its home country.

    Args:
        counts: A row for each publisher and each combination of `location_columns`.
        audiences: The result of `_compute_audiences`.
    """
    location_key = F.xxhash64(*(F.coalesce(name, F.lit("")) for name in location_columns))
    counts = counts.join(F.broadcast(audiences), ["publisher", "country"]).withColumn("location_key", location_key)
    weighted_fraction = F.coalesce(F.try_divide(F.col("weight") * F.col("clicks"), "country_clicks"), F.lit(0))
    traffic = counts.groupBy("location_key").agg(F.sum(weighted_fraction).alias("weighted_traffic"))
    home_counts = counts.where("is_home_country").join(F.broadcast(traffic), "location_key")
    peer_fraction = F.try_divide(F.col("weighted_traffic") - weighted_fraction, "peer_weight")
    impression_fraction = F.try_divide("impressions", "country_impressions")
    return home_counts.groupBy("publisher").agg(
        _aggregate_divergence(peer_fraction, F.col("effective_peer_clicks")).alias("peer_divergence"),
        _aggregate_divergence(impression_fraction, F.col("country_impressions")).alias("impression_divergence"),
    )


def _aggregate_divergence(baseline_fraction: Column, baseline_size: Column) -> Column:
    """Return the aggregate that computes a publisher's divergence from its rows, one for each location.

    Args:
        baseline_fraction: The fraction of the baseline that is in the row's location.
        baseline_size: The number of observations from which the baseline is estimated.
    """
    clicks = F.col("clicks")
    expected_clicks = F.col("country_clicks") * baseline_fraction
    # One click is subtracted and one observation is added to the baseline, so that sampling noise yields no excess.
    smoothed_expected_clicks = expected_clicks + F.try_divide("country_clicks", baseline_size)
    has_excess = clicks - 1 >= MIN_EXCESS_RATIO * smoothed_expected_clicks
    excess_clicks = F.when(has_excess, clicks - expected_clicks).otherwise(0)
    return F.try_divide(F.sum(excess_clicks), F.first("country_clicks"))


def _assign_verdicts(publishers: DataFrame) -> DataFrame:
    """Return the result of `classify_publishers`, from each publisher's home audience and divergences."""
    clicks = F.col("country_clicks")
    has_peers = (F.col("peer_count") >= MIN_PEER_COUNT) & (F.col("effective_peer_clicks") >= MIN_BASELINE_SIZE)
    has_impressions = F.col("country_impressions") >= F.greatest(clicks, F.lit(MIN_BASELINE_SIZE))
    peer_divergence = F.when(has_peers, F.col("peer_divergence"))
    impression_divergence = F.when(has_impressions, F.col("impression_divergence"))
    divergence = F.coalesce(impression_divergence, peer_divergence)

    def compute_margin(fraction: Column) -> Column:
        return 2 * F.sqrt(F.try_divide(fraction * (1 - fraction), clicks))

    is_high = divergence - compute_margin(divergence) >= MIN_LOCAL_DIVERGENCE
    is_low = divergence + compute_margin(divergence) <= MAX_NON_LOCAL_DIVERGENCE
    matches_peers = peer_divergence + compute_margin(peer_divergence) <= MAX_NON_LOCAL_DIVERGENCE
    lacks_broader_peer = impression_divergence.isNull() & F.col("has_max_weight")
    # The first case whose condition is true applies. The reasons are stored in `PUBLISHERS_TABLE`.
    cases = [
        (clicks < MIN_CLICK_COUNT, AMBIGUOUS, "too few clicks"),
        (divergence.isNull(), AMBIGUOUS, "too little other traffic in its country"),
        (is_high & (2 * clicks <= F.col("global_clicks")), AMBIGUOUS, "read mostly abroad"),
        (is_high & lacks_broader_peer, AMBIGUOUS, "no broader publisher to compare with"),
        (is_high & matches_peers, AMBIGUOUS, "its impressions do not cover its clicks"),
        (is_high, LOCAL, "read far more in some places"),
        (is_low & peer_divergence.isNull(), AMBIGUOUS, "too little other traffic in its country"),
        (is_low & ~matches_peers, AMBIGUOUS, "shown only in some places"),
        (is_low & (2 * F.col("top_city_clicks") > clicks), AMBIGUOUS, "one city has most of the traffic"),
        (is_low, NON_LOCAL, "read like the rest of its country"),
    ]
    outcomes = [F.when(condition, F.lit([verdict, reason])) for condition, verdict, reason in cases]
    outcome = F.coalesce(*outcomes, F.lit([AMBIGUOUS, "between local and national"]))
    return publishers.select(
        "publisher",
        F.nullif("country", F.lit("")).alias("country"),
        F.when(clicks >= MIN_CLICK_COUNT, F.round(divergence, 6)).alias("divergence"),
        outcome[0].alias("verdict"),
        outcome[1].alias("reason"),
    )
