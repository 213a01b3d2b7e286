import numpy as np
import pytest

from broadsheet import storage
from broadsheet.ads.predictions import PagePredictionStore
from broadsheet.errors import BroadsheetError
from broadsheet.predictions.writer import PredictionWriter
from broadsheet.workspace.workspace import Workspace
from tests.deliveries import read_table_rows
from tests.page_shards import write_scanned_pages


@pytest.fixture
def shard(tmp_path):
    return write_scanned_pages(Workspace(str(tmp_path / "workspace")), tmp_path / "source", {"a": 1, "b": 2})


def create_writer(shard, page_ids):
    """Return a writer that has received the predictions of `page_ids`, and whether it accepted each of them."""
    store = PagePredictionStore(shard.workspace, "model", "id")
    (shard_task,) = store.plan_scoring(store.list_shards(shard.workspace))
    writer = PredictionWriter(store, shard_task)
    accepted_flags = []
    for page_id in page_ids:
        box_ids = shard.read_boxes_by_page()[page_id]["box_id"].to_pylist()
        part = {"page_id": page_id, "ids": box_ids, "scan_used": True}
        accepted_flags.append(writer.add_result(box_ids, store.build_rows(part, np.ones(len(box_ids), np.float32))))
    return writer, accepted_flags


def read_box_ids(shard, table_name):
    return sorted(row["box_id"] for row in read_table_rows(shard.workspace.root, table_name))


def test_repeated_results_and_commits_store_each_row_once(shard):
    writer, accepted_flags = create_writer(shard, "aabb")
    fencing_token = shard.workspace.issue_fencing_token()
    writer.commit(fencing_token)
    writer.commit(fencing_token)
    assert accepted_flags == [True, False, True, False]
    assert read_box_ids(shard, "labels") == read_box_ids(shard, "boxes")


def test_incomplete_shard_is_not_written(shard):
    writer, _ = create_writer(shard, "a")
    with pytest.raises(BroadsheetError, match="4 of 8 expected results"):
        writer.commit(shard.workspace.issue_fencing_token())
    assert read_box_ids(shard, "labels") == []


def test_worker_of_a_replaced_or_ended_job_cannot_write(shard):
    writer, _ = create_writer(shard, "ab")
    with shard.workspace.open_scratch("score-id") as scratch:
        replaced_token = scratch.issue_fencing_token("score-id")
        ended_token = scratch.issue_fencing_token("score-id")
        with pytest.raises(BroadsheetError, match="lost the 'score-id' lease"):
            writer.commit(replaced_token)
    with pytest.raises(BroadsheetError, match="lost the 'score-id' lease"):
        writer.commit(ended_token)
    assert read_box_ids(shard, "labels") == []


def test_predictions_of_a_changed_shard_are_never_written(shard, tmp_path, monkeypatch):
    writer, _ = create_writer(shard, "ab")
    write_scanned_pages(shard.workspace, tmp_path / "source", {"b": 9})
    fencing_token = shard.workspace.issue_fencing_token()
    written_uris = []
    monkeypatch.setattr(storage, "write_file", lambda uri, data: written_uris.append(uri))
    writer.commit(fencing_token)
    assert written_uris == []
