import pickle
import shutil
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest

from broadsheet.ads.ingest.shard_writer import write_pages
from broadsheet.ads.predictions import PagePredictionStore
from broadsheet.ads.shards import PageShard
from broadsheet.errors import BroadsheetError
from broadsheet.workspace.schemas import BOXES_TABLE, PAGES_TABLE
from broadsheet.workspace.workspace import Workspace
from tests.deliveries import (
    build_alto,
    build_alto_block,
    format_position_attributes,
    get_modification_times,
    read_table_rows,
    write_files,
)
from tests.page_contents import build_discovered_page


@pytest.fixture
def empty_workspace(tmp_path):
    return Workspace(str(tmp_path / "workspace"))


@pytest.fixture
def shard(empty_workspace):
    return PageShard(empty_workspace, "shard")


def create_page(shard, page_id, ocr, version="1"):
    """Write `ocr` to a file beside the workspace of `shard`, and return the discovered page."""
    directory = write_files(Path(shard.workspace.root).parent, {f"{page_id}.xml": ocr})
    return build_discovered_page(page_id, ocr_uri=f"{directory}/{page_id}.xml", version=page_id + version)


def build_predictions(store, page_id, box_id):
    return store.build_rows({"page_id": page_id, "ids": [box_id], "scan_used": False}, np.ones(1, np.float32))


def test_a_retried_task_returns_the_same_outcomes_and_writes_nothing(shard):
    root = shard.workspace.root
    pages = [
        create_page(shard, "a", build_alto(build_alto_block("x"), build_alto_block("y"))),
        create_page(shard, "b", build_alto(" ")),
    ]
    fencing_token = shard.workspace.issue_fencing_token()
    first_outcomes = write_pages(shard, pages, fencing_token)
    modification_times = get_modification_times(root)

    assert write_pages(shard, pages, fencing_token) == first_outcomes
    assert get_modification_times(root) == modification_times
    assert len(read_table_rows(root, "boxes")) == 2


def test_a_task_with_a_replaced_fencing_token_writes_nothing(shard):
    replaced_token = shard.workspace.issue_fencing_token()
    shard.workspace.issue_fencing_token()
    with pytest.raises(BroadsheetError, match="fencing token"):
        write_pages(shard, [create_page(shard, "a", build_alto())], replaced_token)
    assert not shard.workspace.list_file_names(BOXES_TABLE)


def test_shards_without_text_or_without_boxes_keep_the_schema(empty_workspace):
    ocr_by_shard = {
        "1": build_alto(f'<Illustration ID="i" {format_position_attributes(0, 0, 500, 500)}/>'),
        "2": build_alto(" "),
        "3": build_alto(),
    }
    for name, ocr in ocr_by_shard.items():
        shard = PageShard(empty_workspace, name)
        write_pages(shard, [create_page(shard, name, ocr)], empty_workspace.issue_fencing_token())

    file_names = empty_workspace.list_file_names(BOXES_TABLE)
    schemas = [pq.read_schema(empty_workspace.get_file_uri(BOXES_TABLE, name)) for name in file_names]
    assert schemas == [BOXES_TABLE.schema, BOXES_TABLE.schema]
    assert [box["text"] for box in read_table_rows(empty_workspace.root, "boxes")] == [None, "Some news"]


@pytest.mark.parametrize("scores_during_commit", [False, True])
def test_a_concurrent_scoring_job_leaves_no_predictions_of_a_replaced_page(shard, monkeypatch, scores_during_commit):
    store = PagePredictionStore(shard.workspace, "model", "id")
    fencing_token = shard.workspace.issue_fencing_token()
    write_pages(shard, [create_page(shard, "a", build_alto())], fencing_token)
    (shard_info,) = store.list_shards(shard.workspace)
    predictions = build_predictions(store, "a", "old")
    original_write = PageShard.write

    def write_after_predictions(self, table, rows):
        if scores_during_commit and table == PAGES_TABLE:
            store.write_file(shard_info.file_name, [predictions], [])
        original_write(self, table, rows)

    monkeypatch.setattr(PageShard, "write", write_after_predictions)
    changed_page = create_page(shard, "a", build_alto(build_alto_block(text="Read again")), version="2")
    write_pages(shard, [changed_page], fencing_token)
    if not scores_during_commit:
        store.write_file(shard_info.file_name, [predictions], [])

    assert not read_table_rows(shard.workspace.root, "labels")


def test_unpickling_a_shard_fails_on_a_worker_without_the_workspace(shard):
    shard.workspace.create()
    pickled_shard = pickle.dumps(shard)
    shutil.rmtree(shard.workspace.root)
    with pytest.raises(BroadsheetError, match="a worker cannot"):
        pickle.loads(pickled_shard)
