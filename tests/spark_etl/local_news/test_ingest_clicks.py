import shutil
from datetime import date

import pytest

from broadsheet.errors import BroadsheetError
from tests.news import query_workspace, write_parquet_file

MARKUP_PUBLISHER = "<b>p"


def build_log_row(day_of_month, click_count, **subject):
    """Return a row of a click log. `subject` is its publisher, article id or URL."""
    return {"city": "Bonn", "country": "DE", "day": date(2024, 3, day_of_month), "clicks": click_count, **subject}


def test_copied_log_counts_once_and_changed_log_replaces_its_counts(ingest_clicks, tmp_path):
    root = tmp_path / "workspace"
    first_log = write_parquet_file(tmp_path / "1.parquet", [build_log_row(1, 10, publisher=MARKUP_PUBLISHER)])
    copied_log = shutil.copy(first_log, tmp_path / "copy.parquet")
    second_log = tmp_path / "2.parquet"
    write_parquet_file(second_log, [build_log_row(2, 5, publisher=MARKUP_PUBLISHER)])
    summary = ingest_clicks(root, first_log, copied_log, second_log)
    assert summary.rating.clicks == 15
    assert summary.rating.repeated_days == 1
    assert query_workspace(root, "click_counts", "sum(clicks)") == [(15,)]
    assert "&lt;b&gt;p" in (root / "publishers.html").read_text()

    changed_rows = [build_log_row(2, 7, publisher=MARKUP_PUBLISHER), build_log_row(3, 0, publisher="unread")]
    write_parquet_file(second_log, changed_rows)
    summary = ingest_clicks(root, first_log, copied_log, second_log, last_days=2)
    assert summary.files == 1
    assert summary.replaced_files == 1
    assert summary.unchanged_files == 2
    assert summary.rating.clicks == 7
    assert query_workspace(root, "click_counts", "sum(clicks)") == [(17,)]
    gap_ratios = query_workspace(root, "gap_ratios", "publisher, gap_ratio", "order by 1")
    assert gap_ratios == [(MARKUP_PUBLISHER, 0), ("unread", None)]
    verdicts = query_workspace(root, "publishers", "paper_verdict, verdict", "order by publisher")
    assert verdicts == [("local", "ambiguous"), ("ambiguous", "ambiguous")]

    # A failed job leaves the stored counts unchanged.
    second_log.write_bytes(b"PAR1")
    with pytest.raises(BroadsheetError, match="no file could be read"):
        ingest_clicks(root, second_log)
    with pytest.raises(BroadsheetError, match="they run from 2024-03-01 to 2024-03-03"):
        ingest_clicks(root, since=date(2025, 1, 1))
    assert query_workspace(root, "click_counts", "sum(clicks)") == [(17,)]


@pytest.mark.long
def test_clicks_are_attributed_when_their_articles_are_ingested_later(ingest_clicks, ingest_articles, tmp_path):
    root = tmp_path / "workspace"
    log_rows = [
        build_log_row(1, 1, article_id=7),
        build_log_row(1, 2, url="https://portal.example/x?from=app"),
        build_log_row(1, 4, url="portal.example/y"),
    ]
    summary = ingest_clicks(root, write_parquet_file(tmp_path / "log", log_rows), rule="paper")
    assert summary.rating.clicks == 6
    assert summary.rating.clicks_awaiting_articles == 1

    articles = [
        {"id": "7", "title": "a", "publisher": "The  Post"},
        {"url": "https://portal.example/x", "title": "b", "publisher": "the post"},
    ]
    ingest_articles(root, write_parquet_file(tmp_path / "articles", articles))
    publishers = query_workspace(root, "publishers", "publisher, clicks, verdict", "order by 1")
    assert publishers == [("portal.example", 4, "local"), ("the post", 3, "local")]
