import json
from urllib.parse import parse_qsl, urlsplit

import pytest

from broadsheet import Archive, BroadsheetError
from jobs.cli import app
from tests.deliveries import build_alto, build_alto_block, write_files
from tests.exports import ingest_without_spark
from tests.scores import write_scores

LONG_TEXT = f"{'été ' * 50}gold{' hiver' * 50}"
REJECTED_PAGE_ID = "news/Post/1901-05-01/page-1"


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    """A workspace whose model `context` classifies the texts that start with "Buy" as advertisements."""
    directory = tmp_path_factory.mktemp("search")
    ad_block = build_alto_block("a&amp;d", "Buy gold", attributes='TYPE="advertisement"')
    files = {
        "Post/1900-05-01/page-10.xml": build_alto(build_alto_block("a", "Last gold")),
        "Post/1900-05-01/page-2.xml": build_alto(build_alto_block("z", "Gold found"), ad_block),
        "Post/1901-05-01/page-1.xml": build_alto(build_alto_block("a", "Unscored gold")),
        "Herald/1901-06-01/page-1.xml": build_alto(build_alto_block("a", LONG_TEXT), build_alto_block("b", "Wool")),
    }
    workspace = ingest_without_spark(directory / "workspace", write_files(directory / "news", files))
    write_scores(workspace, "context", lambda box: box["text"].startswith("Buy"), rejected_page_ids=[REJECTED_PAGE_ID])
    return workspace


@pytest.fixture
def archive(workspace):
    return Archive(workspace.root)


def list_snippets(archive, *arguments, **options):
    return archive.search(*arguments, **options)["snippet"].to_pylist()


def test_hits_are_in_date_page_and_reading_order(archive):
    assert list_snippets(archive, None, "gold", title="post") == [
        "Gold found",
        "Buy gold",
        "Last gold",
        "Unscored gold",
    ]


def test_limit_applies_after_sorting_all_shards(archive):
    assert archive.search(None, "gold", limit=2)["title"].to_pylist() == ["Herald", "Post"]


def test_dates_select_pages_within_a_shard(archive):
    assert list_snippets(archive, None, "gold", first="1901-01-01", last="1901-05-31") == ["Unscored gold"]


def test_keep_selects_a_class_and_warns_of_unscored_matches(archive):
    with pytest.warns(UserWarning, match="no prediction for them: 1"):
        assert list_snippets(archive, "context", "gold", keep="editorial", title="Post") == ["Gold found", "Last gold"]


def test_delivery_labels_replace_a_model(archive):
    assert list_snippets(archive, "delivery", "gold", keep="ad", title="Post") == ["Buy gold"]


def test_snippet_surrounds_the_match(archive):
    assert list_snippets(archive, None, "gold", title="Herald") == [f"…{'été ' * 20}gold{' hiver' * 13} h…"]


def test_link_identifies_the_box(archive):
    (hit,) = archive.search(None, "buy").to_pylist()
    route = dict(parse_qsl(urlsplit(hit["link"]).fragment))
    assert route == {"shard": "1900", "id": "news/Post/1900-05-01/page-2", "box": hit["box_id"]}


@pytest.mark.parametrize("options", [{"query": "silver"}, {"query": "wool", "title": "Post"}])
def test_result_without_hits_has_the_same_schema(archive, options):
    assert archive.search("context", **options) == archive.search("context", "gold").schema.empty_table()


@pytest.mark.parametrize(("options", "expected_message"), [({"keep": "ad"}, "needs a model"), ({"limit": -1}, "limit")])
def test_invalid_option_is_an_error(archive, options, expected_message):
    with pytest.raises(BroadsheetError, match=expected_message):
        archive.search(None, "gold", **options)


def test_command_counts_the_matches_beyond_the_limit(workspace, capsys):
    arguments = ["search", "context", "gold", "--keep", "editorial", "--limit", "1", "-w", workspace.root, "--json"]
    app(arguments, standalone_mode=False)
    summary = json.loads(capsys.readouterr().out)
    assert len(summary["hits"]) == 1
    assert summary["match_count"] == 3
    assert summary["unscored_count"] == 1
