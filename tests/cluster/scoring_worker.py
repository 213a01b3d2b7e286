"""The reads and writes of a scoring actor, without Ray and without a network, so that a run takes under a second."""

import os
import zlib

import numpy as np

import broadsheet.storage.s3  # noqa: F401  The fork server then imports boto3 once for all workers.
from broadsheet.predictions.pretrained import ADS_BASE
from broadsheet.predictions.writer import PredictionWriter
from models.ads.scoring_task import AdsScoringTask
from models.artifacts.directory import ModelDirectory
from models.inference.task import PartResult


def score_pending_shards(workspace, fencing_token):
    """Write predictions and regions whose scores are checksums of the page's pixels, and return the summary."""
    model = ModelDirectory.open_pretrained(ADS_BASE)
    store = model.open_prediction_store(workspace)
    task = AdsScoringTask(store, use_cache=True)
    summary = task.create_summary()
    shard_tasks = store.plan_scoring(store.list_shards(workspace))
    store.delete_stale_files(shard_tasks)
    for shard_task in shard_tasks:
        if not shard_task.pending_count:
            continue
        writer = PredictionWriter(store, shard_task)
        for header, inputs in task.decode_shard(shard_task, model.load_preprocessor(), None):
            score = zlib.crc32(inputs["pages"].tobytes()) / 2**32
            scores = np.full(len(header["ids"]), score, np.float32)
            regions = np.full((2, 6), score, np.float32)
            task.record_result(PartResult(header, scores, regions), writer, summary)
        writer.commit(fencing_token)
    return summary


def run_worker(environment, workspace, fencing_token):
    """The entry point of a worker process."""
    os.environ.update(environment)
    score_pending_shards(workspace, fencing_token)
