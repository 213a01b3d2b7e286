import gzip
import hashlib
import shutil

import pyarrow as pa
import pytest

from broadsheet.errors import BroadsheetError
from broadsheet.local_news.items import ArticleItemStore
from broadsheet.review.article_service import ArticleService
from broadsheet.review.service import ReviewService
from broadsheet.tabular.column_mapping import ReadOptions
from broadsheet.workspace import parquet
from broadsheet.workspace.hashing import compute_digest
from broadsheet.workspace.schemas import ARTICLE_PREDICTIONS_TABLE, ARTICLES_TABLE, INGEST_REJECTS_TABLE
from broadsheet.workspace.workspace import Workspace
from spark_etl.local_news import ingest_articles as ingest_job
from tests.news import query_workspace, write_parquet_file


@pytest.fixture
def workspace(tmp_path):
    """A workspace that does not exist yet."""
    return Workspace.open(str(tmp_path / "workspace"), allow_missing=True)


def write_rows(workspace, table, name, rows):
    workspace.write_table(table, name, parquet.build_table(rows, table.schema))


def write_predictions(workspace):
    """Write a prediction row for each stored article."""
    for shard in workspace.list_file_names(ARTICLES_TABLE):
        rows = workspace.read_table(ARTICLES_TABLE.select("article_id"), shard).to_pylist()
        write_rows(workspace, ARTICLE_PREDICTIONS_TABLE.get_subtable("model", "1"), shard, rows)


def query_articles(workspace):
    return query_workspace(workspace.root, "articles", "article_id, title, label", "order by 1")


def query_predicted_ids(workspace):
    return [article_id for (article_id,) in query_workspace(workspace.root, "labels", "article_id", "order by 1")]


def build_legacy_article(title, url, publisher, canonical_url, id_key):
    """Return a trusted article as 0.6.0 stored it, with an id derived from `publisher` and `id_key`."""
    return {
        "article_id": hashlib.sha256(f"true\n{publisher}\n{id_key}".encode()).hexdigest()[:24],
        "title": title,
        "url": url,
        "publisher": publisher,
        "canonical_url": canonical_url,
        "in_catalog": True,
        "label": 1,
        "version": 0,
    }


def test_changed_article_replaces_stored_version_and_loses_its_prediction(ingest_articles, workspace, tmp_path):
    original_rows = [
        {"id": str(index), "title": f"Story {index}", "publisher": "p", "label": 1, "url": f"p.example/{index}"}
        for index in range(4)
    ]
    assert ingest_articles(workspace.root, write_parquet_file(tmp_path / "original", original_rows)).articles == 4
    write_predictions(workspace)
    articles_directory = workspace.get_table_uri(ARTICLES_TABLE)
    original_shards = shutil.copytree(articles_directory, tmp_path / "original-shards")
    changed_rows = [
        {"id": "0", "title": "Draft", "publisher": "p", "url": "p.example/0"},
        {"id": "0", "title": "Corrected", "publisher": "p", "url": "p.example/0"},
        original_rows[1],
        {"id": "2", "title": "Another story", "publisher": "q", "label": 0},
        {"id": "3", "title": "Unrelated", "publisher": "p"},
    ]
    changed_file = write_parquet_file(tmp_path / "changed", changed_rows)

    summary = ingest_articles(workspace.root, changed_file)
    assert summary.articles == 1
    assert summary.replaced == 1
    assert summary.unchanged == 1
    assert summary.repeated == 1
    assert summary.rejected_rows == 2
    expected_articles = [("0", "Corrected", 1), ("1", "Story 1", 1), ("2", "Story 2", 1), ("3", "Story 3", 1)]
    assert query_articles(workspace) == expected_articles
    assert query_predicted_ids(workspace) == ["1", "2", "3"]
    [(first_reason,)] = query_workspace(workspace.root, "rejects", "min(reason)")
    assert "row 4: its id belongs to a different article" in first_reason

    # Simulate a job that was interrupted before it removed the earlier version.
    shutil.copytree(original_shards, articles_directory, dirs_exist_ok=True)
    assert ingest_articles(workspace.root, changed_file).articles == 0
    assert query_articles(workspace) == expected_articles


def test_truncated_file_is_rejected_and_rows_without_ids_merge_by_url(ingest_articles, workspace, tmp_path):
    truncated_file = tmp_path / "truncated.jsonl.gz"
    content = b"".join(b'{"title": "t%d"}\n' % index for index in range(90_000))
    truncated_file.write_bytes(gzip.compress(content)[:-99])
    urls = [
        "https://www.post.example/a?utm_source=x",
        "http://post.example/a",
        "https://post.example/",
        "https://post.example/",
    ]
    valid_file = write_parquet_file(tmp_path / "valid", pa.table({"title": ["A", "A", "B", "C"], "url": urls}))
    summary = ingest_articles(workspace.root, truncated_file, valid_file)
    assert summary.articles == 3
    assert summary.repeated == 1
    assert summary.rejected_files == 1
    assert query_workspace(workspace.root, "articles", "title", "order by 1") == [("A",), ("B",), ("C",)]
    with pytest.raises(BroadsheetError, match="no file could be read"):
        ingest_articles(workspace.root, truncated_file)


def test_distinct_articles_stay_separate_and_second_ingest_keeps_labels_and_predictions(
    ingest_articles, workspace, tmp_path
):
    file = tmp_path / "news.csv"
    content = (
        "id,url,title,label,language,author\n"
        ",https://post.example/#/story/1,Route one,,en,Ann\n"
        ",https://post.example/#/story/2,Route two,,no such language,Ann\n"
        ",https://post.example/live,Ferry is late,1,en,Ann\n"
        ",https://post.example/live,Senate votes,,en,Ann\n"
        "1.5E+17,,Rounded one,,en,Ann\n"
        "1.5E+17,,Rounded two,,en,Ann\n"
        "7,,Pier reopens,0,en,Ann\n"
    )
    file.write_text(content + "7,,Oil falls,,en,Ann\n")
    summary = ingest_articles(workspace.root, file)
    assert summary.rows == 8
    assert summary.articles == 7
    assert summary.rejected_rows == 1
    assert summary.kept_apart == 1
    assert summary.rounded_ids == 2
    assert summary.unread_columns == ["author"]
    assert summary.nulled_values == {"language": 1}
    assert query_workspace(workspace.root, "articles", "title", "where label = 1") == [("Ferry is late",)]

    write_predictions(workspace)
    item_store = ArticleItemStore(workspace)
    shards = workspace.list_file_names(ARTICLES_TABLE)
    items_by_title = {item["name"]: item for shard in shards for item in item_store.list_items(shard)}
    article_service = ArticleService(ReviewService(workspace))
    for title, shown_label in (("Route one", None), ("Senate votes", None), ("Pier reopens", 0)):
        item = items_by_title[title]
        article_service.save_label(item["shard"], item["id"], shown_label, 1, "sample")
    reviewed_articles = query_articles(workspace)
    file.write_text(content)
    assert ingest_articles(workspace.root, file).unchanged == 7
    assert query_articles(workspace) == reviewed_articles
    assert len(query_predicted_ids(workspace)) == 7
    assert workspace.list_file_names(INGEST_REJECTS_TABLE) == []


def test_articles_of_release_0_6_keep_ids_labels_and_predictions(ingest_articles, workspace, tmp_path):
    workspace.create()
    legacy_articles = [
        build_legacy_article("Query", "https://a.example/read?ref=2", "a.example", "a.example/read", "a.example/read"),
        build_legacy_article("Route", "https://a.example/#/story/1", "a.example", "a.example", "Route"),
        build_legacy_article("Nested", "https://feed.example/1", "feed.example", "feed.example/1", "feed.example/1"),
    ]
    write_rows(workspace, ARTICLES_TABLE, "000001-trusted-0000-0000", legacy_articles)
    write_predictions(workspace)
    rows = [{"title": "Lost by 0.6.0", "url": "https://a.example/read?ref=1"}]
    rows += [
        {"title": article["title"], "url": article["url"], "seendate": "2024-03-05"} for article in legacy_articles
    ]
    rows[-1]["publisher_href"] = "https://argus.example"
    file = write_parquet_file(tmp_path / "news", rows)
    legacy_reason = f"row 1: {ingest_job.LEGACY_ID_CONFLICT_REASON}; give it an id"
    legacy_reject = {"uri": file, "stage": "ingest", "reason": legacy_reason}
    write_rows(workspace, INGEST_REJECTS_TABLE, compute_digest([file]), [legacy_reject])

    summary = ingest_articles(workspace.root, file)

    assert summary.articles == 4
    assert summary.metadata_updates == 3
    expected_articles = {(article["article_id"], article["title"]) for article in legacy_articles}
    assert set(query_workspace(workspace.root, "articles", "article_id, title", "where label = 1")) == expected_articles
    assert query_workspace(workspace.root, "articles", "publisher", "where title = 'Nested'") == [("argus.example",)]
    assert len(query_predicted_ids(workspace)) == 3
    assert workspace.list_file_names(INGEST_REJECTS_TABLE) == []


@pytest.mark.long
def test_label_file_keeps_predictions_and_id_options_resolve_a_conflict(ingest_articles, workspace, tmp_path):
    article = {"id": "1", "title": "Pier reopens"}
    ingest_articles(workspace.root, write_parquet_file(tmp_path / "articles", [{**article, "body": "On Monday."}]))
    write_predictions(workspace)
    ingest_articles(workspace.root, write_parquet_file(tmp_path / "labels", [{**article, "label": 1}]))
    assert query_predicted_ids(workspace) == ["1"]
    assert ArticleItemStore(workspace).list_annotated_shards() == workspace.list_file_names(ARTICLES_TABLE)

    files = [write_parquet_file(tmp_path / "conflict", [{"id": "1", "title": "Oil falls"}])]
    ingest_job.ingest_articles(workspace, files, ReadOptions(), id_prefix="feb-")
    ingest_job.ingest_articles(workspace, files, ReadOptions(), trust_ids=True)
    assert query_articles(workspace) == [("1", "Oil falls", 1), ("feb-1", "Oil falls", None)]
