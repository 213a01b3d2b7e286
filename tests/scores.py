"""Writes predictions with scores that a test chooses, in the files that `score` would write."""

import numpy as np

from broadsheet.ads.predictions import PagePredictionStore
from broadsheet.ads.shards import PageShard
from broadsheet.local_news.items import ArticleItemStore
from broadsheet.workspace.filters import NO_FILTER
from models.artifacts.directory import ModelDirectory


def write_scores(workspace, model, get_score, row_filter=NO_FILTER, rejected_page_ids=()):
    """Store `get_score(row)` for each box or article as the predictions of `model`, and return their store.

    Args:
        model: A model's name or the URI of its directory.
        rejected_page_ids: The pages that get a reject instead of predictions.
    """
    store = ModelDirectory.open(workspace.resolve_model_uri(model)).open_prediction_store(workspace)
    for shard in store.list_shards(workspace, row_filter=row_filter):
        if isinstance(store, PagePredictionStore):
            rows_by_page = PageShard(workspace, shard.shard).read_boxes_by_page()
        else:
            rows_by_page = {None: ArticleItemStore(workspace).read_shard(shard.shard)}
        predictions = []
        rejects = []
        for page_id, rows in rows_by_page.items():
            if page_id in rejected_page_ids:
                rejects.append({"page_id": page_id, "stage": "score", "reason": "damaged"})
                continue
            part = {"page_id": page_id, "ids": rows[store.ID_COLUMN].to_pylist(), "scan_used": True}
            scores = np.array([get_score(row) for row in rows.to_pylist()], np.float32)
            predictions.append(store.build_rows(part, scores))
        store.write_file(shard.file_name, predictions, rejects)
    return store
