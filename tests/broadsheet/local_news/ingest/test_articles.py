import json
from datetime import UTC, datetime

import pytest

from tests.news import read_article_file


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"publisher": {"title": "Gazette", "href": "https://www.gazette.example"}}, "gazette.example"),
        ({"publisher": {"name": "Gazette"}}, "gazette"),
        ({"source": {"url": "https://gazette.example/"}}, "gazette.example"),
        ({"source_domain": "www.gazette.example"}, "gazette.example"),
    ],
)
def test_publisher_field_takes_precedence_over_aggregator_url(tmp_path, fields, expected):
    (row,), _ = read_article_file(
        tmp_path / "a.jsonl", json.dumps({"title": "Pier", "url": "https://feed.example/1", **fields})
    )
    assert row["publisher"] == expected


@pytest.mark.parametrize("name", ["date_publish", "seendate", "datePublished"])
def test_date_columns_of_common_scrapers_are_read(tmp_path, name):
    (row,), _ = read_article_file(tmp_path / "a.csv", f"title,{name}\nPier,2023-06-01 08:30:00\n")
    assert row["published"] == datetime(2023, 6, 1, 8, 30, tzinfo=UTC)


@pytest.mark.parametrize("token", ["NA", "NULL", "nan", "\\N"])
def test_null_token_in_text_column_becomes_null(tmp_path, token):
    (row,), _ = read_article_file(tmp_path / "a.csv", f"title,snippet,body\nPier,{token},{token}\n")
    assert row["snippet"] is None
    assert row["body"] is None


@pytest.mark.parametrize("body", ["", "The text"])
def test_snippet_over_length_limit_becomes_null_or_fills_missing_body(tmp_path, body):
    full_text = "x" * 10_001
    (row,), _ = read_article_file(tmp_path / "a.csv", f"title,description,body\nPier,{full_text},{body}\n")
    assert row["snippet"] is None
    assert row["body"] == (body or full_text)
