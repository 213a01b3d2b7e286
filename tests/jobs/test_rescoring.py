import shutil
from datetime import date
from pathlib import Path

import pytest

from broadsheet.workspace.filters import RowFilter
from broadsheet.workspace.workspace import Workspace
from models.artifacts.publishing import publish_model
from tests.deliveries import build_alto, build_alto_block, encode_image, read_table_rows, write_files
from tests.scores import write_scores


@pytest.fixture(scope="module")
def ingest_directory(ingest_pages, tmp_path_factory):
    """A directory with the source `news` and its `workspace`: three shards of one page each, and two rejects."""
    stems = ("Post/1900-05-01/1", "Post/1901-05-01/1", "Herald/1901-06-01/1")
    files = {f"{stem}.xml": build_alto(build_alto_block("a"), build_alto_block("b")) for stem in stems}
    files |= {"bad-1.xml": "<alto><", "bad-2.xml": "<alto>\n\n<a>"}
    directory = tmp_path_factory.mktemp("rescoring")
    ingest_pages(directory / "workspace", write_files(directory / "news", files))
    return directory


@pytest.fixture
def workspace(ingest_directory, tmp_path):
    return Workspace.open(str(shutil.copytree(ingest_directory / "workspace", tmp_path / "workspace")))


@pytest.fixture
def replaced_model_name(workspace, random_model, context_model):
    """The name of a model that labels half of the boxes as ads. Its successor `ads` labels those of 1901 as ads."""
    model_uri = workspace.get_uri("models", "ads")
    publish_model(Path(random_model.uri), model_uri)
    write_scores(workspace, "ads", lambda box: box["block_id"] == "b")
    replaced_uri = publish_model(Path(context_model.uri), model_uri)
    write_scores(workspace, "ads", lambda box: 1, RowFilter(first=date(1901, 1, 1)))
    return Path(replaced_uri).name


def test_status_lists_a_replaced_model_with_its_predictions(run_command, replaced_model_name):
    status = run_command("status", "-w", "workspace", "--json")
    assert status["tables"] == {"pages": 3, "boxes": 6}
    assert {model["name"]: model["labelled"] for model in status["models"]} == {replaced_model_name: 6, "ads": 4}
    assert {model["name"]: model["left"] for model in status["models"]} == {replaced_model_name: 0, "ads": 2}
    assert status["rejects"] == [{"stage": "ingest", "reason": "the XML is damaged", "count": 2}]


def test_compare_counts_the_changes_from_a_replaced_model(run_command, replaced_model_name):
    arguments = ("compare", replaced_model_name, "ads", "-w", "workspace")
    group_counts = {"year": 1901, "compared": 2, "to_positive": 1, "to_negative": 0}
    assert run_command(*arguments, "--json")["flips"]["ads"] == {
        "compared": 4,
        "to_positive": 2,
        "to_negative": 0,
        "not_compared": 2,
        "groups": [{"title": "Herald", **group_counts}, {"title": "Post", **group_counts}],
    }
    assert "2 of 4 labels change" in run_command(*arguments).stdout


@pytest.mark.parametrize(
    ("row_filter", "expected_prefixes"),
    [
        (RowFilter(("post",)), ["post-1900", "post-1901"]),
        (RowFilter(("Post",), last=date(1900, 5, 1)), ["post-1900"]),
        (RowFilter(first=date(1901, 5, 2)), ["herald-1901"]),
    ],
)
def test_row_filter_selects_whole_shards(workspace, random_model, row_filter, expected_prefixes):
    shards = random_model.open_prediction_store(workspace).list_shards(workspace, row_filter=row_filter)
    assert [shard.shard.rpartition("-")[0] for shard in shards] == expected_prefixes


def test_added_scan_invalidates_only_the_predictions_of_its_shard(
    workspace, ingest_directory, ingest_pages, random_model
):
    write_scores(workspace, random_model.uri, lambda box: 1)
    source = write_files(ingest_directory / "news", {"Post/1900-05-01/1.jpg": encode_image()})

    summary = ingest_pages(workspace.root, source)

    assert summary.replaced_pages == 1
    assert summary.unchanged_pages == 2
    scored_page_ids = {row["page_id"] for row in read_table_rows(workspace.root, "labels")}
    assert scored_page_ids == {"news/Post/1901-05-01/1", "news/Herald/1901-06-01/1"}
