from dataclasses import replace
from datetime import date

import numpy as np
import pyarrow as pa
import pytest

from broadsheet import storage
from broadsheet.errors import BroadsheetError
from broadsheet.local_news.ingest import click_store, clicks
from broadsheet.tabular.column_mapping import ReadOptions
from broadsheet.tabular.reader import TableFile
from broadsheet.workspace.workspace import Workspace
from tests.news import query_workspace, write_parquet_file


@pytest.fixture
def workspace(tmp_path):
    return Workspace(str(tmp_path / "workspace"))


@pytest.fixture
def store_csv(workspace, tmp_path):
    """A function that stores a CSV log with the given lines, and returns the number of rejected rows."""

    def store_lines(*lines, name="log.csv"):
        (tmp_path / name).write_text("".join(f"{line}\n" for line in lines))
        return store_file(workspace, tmp_path / name)

    return store_lines


def store_file(workspace, path, column_spec=clicks.COLUMN_SPEC):
    """Store the log at `path`, and return the number of rejected rows."""
    file = TableFile(str(path), column_spec, ReadOptions())
    click_store.store_log(workspace, file, "1")
    return file.rejects.count


def query_counts(workspace, columns):
    return query_workspace(workspace.root, "click_counts", columns, "order by all")


def test_formatted_counts_are_parsed_and_invalid_counts_are_rejected(workspace, store_csv):
    counts = ["158.0", "n/a", '"1,234"', "-1", "2.5", "1.000", "0", "9" * 30]
    reject_count = store_csv("publisher,city,clicks", *(f"p,c{index},{count}" for index, count in enumerate(counts)))
    assert reject_count == 5
    assert query_counts(workspace, "city, clicks") == [("c0", 158), ("c2", 1234), ("c6", 0)]


def test_spellings_of_one_city_merge_and_cities_with_one_name_do_not(workspace, store_csv):
    reject_count = store_csv(
        "publisher,city,state,country",
        "https://www.Post.example/,St. Louis,Missouri,United States",
        "post.example,SAINT LOUIS,MO,us",
        '  m.post.example,"St Louis, MO",,USA',
        "post.example,Springfield,IL,US",
        "post.example,Springfield,US-MA,US",
        "post.example,München,,DE",
        "post.example,Munich,,Germany",
        'post.example,"Munich, Germany",,',
        "post.example,Windhoek,,NA",
        "post.example,(not set),,US",
        "  ",
    )
    assert reject_count == 1
    assert query_counts(workspace, "publisher, city, region, country, clicks") == [
        ("post.example", "munich", None, "DE", 3),
        ("post.example", "saint louis", "mo", "US", 3),
        ("post.example", "springfield", "il", "US", 1),
        ("post.example", "springfield", "ma", "US", 1),
        ("post.example", "windhoek", None, "NA", 1),
    ]


@pytest.mark.parametrize("time_zone", ["Asia/Tokyo", "America/Los_Angeles"])
def test_days_are_in_utc(workspace, store_csv, tmp_path, monkeypatch, time_zone):
    monkeypatch.setenv("TZ", time_zone)
    times = pa.array([1709335800], pa.timestamp("s", time_zone))  # 23:30 in UTC.
    log = pa.table({"publisher": ["p"], "city": ["c"], "time": times})
    store_file(workspace, write_parquet_file(tmp_path / "log", log))
    store_csv("publisher,city,time", "q,c,2024-03-01 23:30", "q,c,2024-03-02T08:30:00+09:00")
    assert query_counts(workspace, "distinct day") == [(date(2024, 3, 1),)]


def test_events_are_counted_by_type_and_no_user_id_is_stored(workspace, store_csv):
    url = "https://post.example/alice/a;sid=alice?user=alice"
    rows = [f"alice,{url},Bonn,{event}" for event in ("Click", "impression", "view", "buy")]
    reject_count = store_csv("user_id,url,city,event_type", *rows)
    assert reject_count == 1
    assert query_counts(workspace, "publisher, clicks, impressions") == [("post.example", 1, 2)]
    assert "alice" not in str(query_workspace(workspace.root, "click_counts"))
    assert "alice" not in str(query_workspace(workspace.root, "click_logs"))


def test_counts_do_not_depend_on_row_order_or_batch_size(workspace, tmp_path, monkeypatch):
    publishers, cities, counts = np.random.default_rng(0).integers(9, size=(3, 5000))
    regions = pa.array(cities, mask=cities > 4)
    log = pa.table({"publisher": publishers.astype(str), "city": cities, "count": counts, "region": regions})
    store_file(workspace, write_parquet_file(tmp_path / "unsorted", log))
    monkeypatch.setattr(clicks, "AGGREGATION_BATCH_SIZE", 100)
    sorted_path = write_parquet_file(tmp_path / "sorted", log.sort_by("city"))
    store_file(workspace, sorted_path, replace(clicks.COLUMN_SPEC, batch_size=70))
    # Logs with equal counts share one file, so the totals are those of one log.
    assert query_counts(workspace, "count(*)") == [(81,)]
    assert query_counts(workspace, "sum(clicks)") == [(counts.sum(),)]


def test_overlapping_logs_are_reported_and_repeated_days_count_once(workspace, store_csv, tmp_path):
    times_by_file = {
        "a.csv": ["01 10:00", "02 10:00"],
        "b.csv": ["02 10:00", "03 10:00", "03 12:00"],
        "c.csv": ["03 11:00"],
        "d.csv": ["03 20:00"],
    }
    for name, times in times_by_file.items():
        store_csv("publisher,city,time", *(f"p,c,2024-03-{time}" for time in times), name=name)
    coverage = click_store.compute_coverage(click_store.read_log_days(workspace), since=date(2024, 3, 2), until=None)
    assert coverage.repeated_day_count == 1
    assert coverage.clicks_outside_window == 1
    assert sum(map(len, coverage.days_by_log.values())) == 4
    assert coverage.overlaps == [f"{tmp_path}/b.csv and {tmp_path}/c.csv on 2024-03-03"]


def test_unclosed_quote_rejects_only_its_row_and_stores_no_user_id(workspace, store_csv):
    lines = ["user_id,publisher,city", 'alice,p,"Bonn', "bob,p,Ulm", "carol,p,Ulm", 'dave,p,"Jena', 'erin"']
    assert store_csv(*lines) == 2
    assert query_counts(workspace, "city, clicks") == [("ulm", 2)]


def test_views_column_is_read_as_count(workspace, store_csv):
    store_csv("# A report", "", "Site,City,Views", ",,1200,Grand total", "p,Ulm,1195", "p,Jena,5")
    assert query_counts(workspace, "city, clicks") == [("jena", 5), ("ulm", 1195)]


@pytest.mark.parametrize("name", ["log.csv", "log.parquet"])
def test_possible_count_column_is_an_error_until_count_is_mapped(workspace, tmp_path, name):
    (tmp_path / "log.csv").write_text("site,city,Aufrufe\np,Ulm,1195\n")
    write_parquet_file(tmp_path / "log.parquet", [{"site": "p", "city": "Ulm", "Aufrufe": 1195}])
    with pytest.raises(BroadsheetError, match="--column 'count=Aufrufe'"):
        store_file(workspace, tmp_path / name)
    file = TableFile(str(tmp_path / name), clicks.COLUMN_SPEC, ReadOptions({"count": ""}))
    assert click_store.store_log(workspace, file, "1") == 1


@pytest.mark.parametrize(
    ("column", "values"),
    [
        ("reads per day", ["12"]),
        ("user_reads", ["12"]),
        ("weight", ["10.5", "3.5"]),
        ("Aufrufe", ["1.2K", "3K"]),
        ("total", ["1"] * 1000 + ["70"]),
    ],
)
def test_possible_count_column_is_detected_by_name_or_values(store_csv, column, values):
    with pytest.raises(BroadsheetError, match=f"count={column}"):
        store_csv(f"site,city,{column}", *(f"p,Ulm,{value}" for value in values))


@pytest.mark.parametrize(
    ("header", "row"),
    [("site,city,userId,dwell_ms", "p,Ulm,17,900"), ("site,city,time,depth", "p,Ulm,2024-03-01 10:00:07,80")],
)
def test_numeric_columns_of_event_log_are_not_counts(workspace, store_csv, header, row):
    store_csv(header, row)
    assert query_counts(workspace, "clicks") == [(1,)]


def test_encoded_city_names_are_decoded(workspace, store_csv):
    cities = ["São Paulo", "S%C3%A3o%20Paulo", "S%C3%A3o+Paulo", "SÃ£o Paulo", "S&atilde;o Paulo", "(not%20set)"]
    reject_count = store_csv("site,city", *(f"p,{city}" for city in cities))
    assert reject_count == 1
    assert query_counts(workspace, "city, clicks") == [("sao paulo", 5)]


def test_click_with_invalid_time_counts_without_a_day(workspace, store_csv):
    store_csv("site,city,time", "p,Ulm,2024-03-01", "p,Ulm,soon")
    assert query_counts(workspace, "day, clicks") == [(date(2024, 3, 1), 1), (None, 1)]


@pytest.mark.parametrize(("new_count", "expected_days"), [(7, [1, 2]), (5, [2])], ids=["rotated", "corrected"])
def test_rotated_log_keeps_earlier_days_and_corrected_log_does_not(workspace, store_csv, new_count, expected_days):
    store_csv("site,city,date,clicks", "p,Ulm,2024-03-01,5")
    store_csv("site,city,date,clicks", f"p,Ulm,2024-03-02,{new_count}")
    assert sorted(record["day"].day for record in click_store.read_log_days(workspace)) == expected_days


def test_log_version_matches_release_0_6(monkeypatch):
    monkeypatch.setattr(storage, "get_version", lambda uri: "1")
    assert click_store.compute_log_version("log.csv", ReadOptions()) == "715e8c7a4d7a3091"
    assert click_store.compute_log_version("log.csv", ReadOptions(delimiter=";")) != "715e8c7a4d7a3091"


def test_click_flag_separates_clicks_from_impressions(workspace, store_csv):
    store_csv("site,city,click", "p,Ulm,0", "p,Ulm,1", "p,Ulm,0")
    assert query_counts(workspace, "clicks, impressions") == [(1, 2)]


def test_partitioned_log_takes_required_columns_from_directory_names(workspace, store_csv, tmp_path):
    directory = "site=p/date=2024-03-01/shard=7"
    (tmp_path / directory).mkdir(parents=True)
    store_csv("city,browser", "Ulm,curl", name=f"{directory}/log.csv")
    assert query_counts(workspace, "publisher, day, clicks") == [("p", date(2024, 3, 1), 1)]
