"""The review app's queues, which choose the pages or articles to label next."""

import math
import random
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import Literal, NamedTuple

import numpy as np
import pyarrow as pa

from broadsheet import storage
from broadsheet.annotation import sampling, selections
from broadsheet.annotation.items import UNFINISHED_STATE, Item, ItemStore
from broadsheet.evaluation.metrics import LABEL_ERROR_CONFIDENCE
from broadsheet.predictions.store import PredictionStore, get_shard_name
from broadsheet.tasks import TASKS
from broadsheet.workspace.catalog import Catalog

type QueueName = Literal["sample", "uncertain", "errors", "mixed", "finished", "audit"]

QUEUE_BATCH_SIZE = 60
MAX_ANNOTATED_ITEMS = 2000  # The length limit of the queues "mixed" and "finished".
# A model chooses the items of these queues, so their labels never estimate an error rate.
MODEL_QUEUE_NAMES = ("uncertain", "errors")


class RankedItem(Item):
    priority: float


class QueuePosition(NamedTuple):
    """Where a batch starts.

    Labelling an item changes its rank in a model's queue, so those queues continue after the last listed item. The
    sample has a fixed order, and continues after a count of unlabelled items.
    """

    skip: int = 0
    after_priority: float = math.inf
    after_id: str = ""


class QueueBatch(NamedTuple):
    items: Sequence[Item]
    has_more: bool


def build_queue(
    catalog: Catalog, name: QueueName, predictions: PredictionStore | None, position: QueuePosition
) -> QueueBatch:
    """Return the batch of the queue `name` at `position`. Unlabelled audit items are only in the queue "audit".

    Args:
        catalog: The refreshed catalog of the task.
        predictions: The predictions that rank the queues in `MODEL_QUEUE_NAMES`, which are empty for None.
    """
    item_store = catalog.items
    if name == "audit":
        return QueueBatch(item_store.list_selected_items(selections.AUDIT), has_more=False)
    if name in ("mixed", "finished"):
        return _take_batch(_iter_annotated_items(item_store, is_finished=name == "finished"), MAX_ANNOTATED_ITEMS)
    candidates: Iterable[Item] = ()
    if name == "sample":
        candidates = (item for item in sampling.sample_by_year_and_weekday(catalog) if not item["state"])
    elif predictions:
        ranked_items = _rank_items(catalog, predictions, by_label_errors=name == "errors")
        last_sort_key = (-position.after_priority, position.after_id)
        candidates = (item for item in ranked_items if _get_sort_key(item) > last_sort_key)
    audit_ids = selections.read_selected_ids(item_store.workspace, item_store.TASK, selections.AUDIT)
    items = islice((item for item in candidates if item["id"] not in audit_ids), position.skip, None)
    return _take_batch(items, QUEUE_BATCH_SIZE)


def _take_batch(items: Iterator[Item], size: int) -> QueueBatch:
    batch = list(islice(items, size))
    return QueueBatch(batch, has_more=next(items, None) is not None)


def _iter_annotated_items(item_store: ItemStore, is_finished: bool) -> Iterator[Item]:
    items = chain.from_iterable(storage.map_concurrently(item_store.list_items, item_store.list_annotated_shards()))
    return (item for item in items if item["state"] and (item["state"] != UNFINISHED_STATE) == is_finished)


def _get_sort_key(item: RankedItem) -> tuple[float, str]:
    return -item["priority"], item["id"]


def _rank_items(catalog: Catalog, predictions: PredictionStore, by_label_errors: bool) -> list[RankedItem]:
    """Return the items of a seeded sample of the scored shards, in order of decreasing priority."""
    item_store = catalog.items
    file_names = item_store.workspace.list_file_names(predictions.table)
    scored_shards = set(map(get_shard_name, file_names))
    sample_size = min(len(scored_shards), TASKS[item_store.TASK].max_queue_shard_count)
    shards = set(random.Random(predictions.model_id).sample(sorted(scored_shards), sample_size))
    ids_without_weak_labels = set[str]()
    if by_label_errors:
        shards |= scored_shards.intersection(item_store.list_annotated_shards())
        ids_without_weak_labels = item_store.find_ids_without_weak_labels(shards, catalog.entries)

    def list_candidates(shard: str) -> list[RankedItem]:
        priorities = _compute_priorities(item_store.read_evaluation_rows(predictions, shard), by_label_errors)
        items: list[RankedItem] = [
            {**item, "priority": priorities[item["id"]]}
            for item in item_store.list_items(shard)
            if priorities.get(item["id"])
        ]
        if by_label_errors:
            labelled_items = (item for item in items if item["state"] or item["id"] not in ids_without_weak_labels)
            return [item for item in labelled_items if item["state"] != UNFINISHED_STATE]
        return [item for item in items if not item["state"]]

    candidates = chain.from_iterable(storage.map_concurrently(list_candidates, sorted(shards)))
    return sorted(candidates, key=_get_sort_key)


def _compute_priorities(rows: pa.Table, by_label_errors: bool) -> dict[str, float]:
    """Return, by item id, the sum over the item's rows of their uncertainty or their confident label errors."""
    import pyarrow.compute as pc

    scores = rows["score"].to_numpy()
    if by_label_errors:
        disagreements = np.abs(scores - pc.coalesce(rows["truth"], rows["weak"]).to_numpy())
        row_priorities = np.where(disagreements >= LABEL_ERROR_CONFIDENCE, disagreements, 0)
    else:
        row_priorities = 1 - np.abs(2 * scores - 1)
    sums = pa.table({"id": rows["id"], "priority": row_priorities}).group_by("id").aggregate([("priority", "sum")])
    return dict(zip(sums["id"].to_pylist(), sums["priority_sum"].to_pylist(), strict=True))
