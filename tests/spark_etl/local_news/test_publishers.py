from fractions import Fraction

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from benchmarks.verdicts import simulate_click_log
from broadsheet.local_news import synthetic
from broadsheet.local_news.ground_truth.publisher_settings import RatingSettings
from broadsheet.local_news.text import gazetteer
from spark_etl.local_news.publishers import compute_gap_ratios, compute_paper_verdicts
from tests.news import query_workspace, write_parquet_file

CITY_CLICKS_STRATEGY = st.lists(st.integers(0, 12) | st.integers(0, 10**11), min_size=1, max_size=9)


def compute_expected_verdict(focus_city_count, local_below, non_local_above):
    if 0 < focus_city_count < local_below:
        return "local"
    return "non_local" if focus_city_count > non_local_above else "ambiguous"


def compute_verdict_fractions(root, kind):
    """Return the fraction of the synthetic publishers of `kind`, "local" or "national", that have each verdict."""
    clauses = f"where publisher like '{kind}-%' group by 1"
    counts = dict(query_workspace(root, "publishers", "verdict, count(*)", clauses))
    return {verdict: count / sum(counts.values()) for verdict, count in counts.items()}


@settings(max_examples=12, deadline=None)
@given(
    st.lists(CITY_CLICKS_STRATEGY, min_size=20, max_size=40),
    st.sampled_from(["0.25", "0.1", "0.5", "1"]),
    st.integers(1, 4),
    st.integers(4, 6),
)
@example([[4, 3], [400, 301], [0], *([7] * city_count for city_count in (4, 5, 100, 101))], "0.25", 5, 100)
@example([[10, 9]], "0.1", 2, 2)
def test_gap_ratios_and_verdicts_match_exact_arithmetic(spark, clicks_by_publisher, gap, local_below, non_local_above):
    constant_columns = {"region": "", "country": "", "impressions": 0}
    rows = [
        {"publisher": str(publisher_index), "city": str(city_index), "clicks": click_count, **constant_columns}
        for publisher_index, city_clicks in enumerate(clicks_by_publisher)
        for city_index, click_count in enumerate(city_clicks)
    ]
    city_counts = compute_gap_ratios(spark.createDataFrame(pa.Table.from_pylist(rows)))
    gap_ratios = {(row["publisher"], row["city"]): row["gap_ratio"] for row in city_counts.collect()}
    rating_settings = RatingSettings(gap=gap, local_below=local_below, non_local_above=non_local_above)
    ratings = {row["publisher"]: row for row in compute_paper_verdicts(city_counts, rating_settings).collect()}

    for publisher_index, city_clicks in enumerate(clicks_by_publisher):
        publisher = str(publisher_index)
        max_clicks = max(city_clicks)
        expected_ratios = [1 - Fraction(click_count, max_clicks) for click_count in city_clicks] if max_clicks else []
        for city_index, expected_ratio in enumerate(expected_ratios):
            assert gap_ratios[publisher, str(city_index)] == float(expected_ratio)
        focus_city_count = sum(ratio < Fraction(gap) for ratio in expected_ratios)
        assert ratings[publisher]["focus_cities"] == focus_city_count
        expected_verdict = compute_expected_verdict(focus_city_count, local_below, non_local_above)
        assert ratings[publisher]["paper_verdict"] == expected_verdict


def test_simulated_publishers_of_several_countries_are_classified(real_data_directory, ingest_clicks, tmp_path):
    root = tmp_path / "workspace"
    local_count = 15
    national_count = 7
    log = simulate_click_log(real_data_directory / "clicks", ["US", "DE", "JP"], local_count, national_count, seed=1)
    ingest_clicks(root, write_parquet_file(tmp_path / "log", log))
    assert compute_verdict_fractions(root, "national") == {"non_local": 1}
    assert compute_verdict_fractions(root, "local")["local"] >= 0.9


def test_countries_are_inferred_and_impressions_serve_as_baseline(ingest_clicks, tmp_path):
    root = tmp_path / "workspace"
    rng = np.random.default_rng(0)
    cities = [city for city in gazetteer.load_cities() if city.population > 50_000]
    publishers = []
    for country in ("US", "DE"):
        publishers += synthetic.generate_publishers(cities, country, local_count=3, national_count=3, rng=rng)
    counts = synthetic.generate_click_counts(cities, dict.fromkeys(publishers, 20_000), rng)
    rows = counts.select(["publisher", "city", "clicks"]).to_pylist()
    local_rows = [row for row in rows if row["publisher"] == publishers[0].name]
    national_rows = [row for row in rows if row["publisher"] == publishers[3].name]
    # Two publishers with the same local clicks and different impressions.
    rows += [{**row, "publisher": "shown locally", "impressions": 20 * row["clicks"]} for row in local_rows]
    rows += [{**row, "publisher": "shown nationally"} for row in local_rows]
    for row in national_rows:
        rows.append({"publisher": "shown nationally", "city": row["city"], "impressions": 20 * row["clicks"]})
    rows.append({"publisher": "single click", "city": "Bonn", "clicks": 1})

    ingest_clicks(root, write_parquet_file(tmp_path / "log", rows))

    assert compute_verdict_fractions(root, "national") == {"non_local": 1}
    assert compute_verdict_fractions(root, "local") == {"local": 1}
    assert dict(query_workspace(root, "publishers", "publisher, reason", "where publisher not like '%.example'")) == {
        "shown locally": "shown only in some places",
        "shown nationally": "read far more in some places",
        "single click": "too few clicks",
    }


@pytest.mark.long
def test_real_national_sites_are_local_only_by_paper_rule(real_data_directory, ingest_clicks, tmp_path):
    root = tmp_path / "workspace"
    usagov_columns = {"cy": "city", "gr": "region", "c": "country", "u": "url"}
    usagov = pq.read_table(real_data_directory / "clicks/usagov.parquet").rename_columns(usagov_columns)
    globo = pq.read_table(real_data_directory / "clicks/globo.parquet").rename_columns({"click_region": "city"})
    globo = globo.append_column("publisher", pa.repeat("globo", len(globo)))
    ingest_clicks(root, write_parquet_file(tmp_path / "usagov", usagov), write_parquet_file(tmp_path / "globo", globo))
    paper_verdicts = dict(query_workspace(root, "publishers", "publisher, paper_verdict"))
    verdicts = dict(query_workspace(root, "publishers", "publisher, verdict"))
    for publisher in ("nasa.gov", "globo"):
        assert paper_verdicts[publisher] == "local"
    for publisher in ("nasa.gov", "whitehouse.gov", "globo"):
        assert verdicts[publisher] != "local"


def test_skewed_counts_are_aggregated_before_window_shuffle(spark):
    counts = spark.range(100_000).selectExpr(
        "if(id % 10 = 0, concat('small', id % 7), 'large') publisher",
        "string(id % 3) city",
        "'' region",
        "'' country",
        "1L clicks",
        "0L impressions",
    )
    city_counts = compute_gap_ratios(counts)
    assert city_counts.where("publisher = 'large'").select("clicks").collect() == [(30_000,)] * 3
    plan = city_counts._jdf.queryExecution().executedPlan().toString()  # Lists the last operator first.
    assert plan.rindex("Window") < plan.rindex("Exchange") < plan.rindex("partial_sum")
