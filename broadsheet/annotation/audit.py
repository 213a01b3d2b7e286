"""The audit sample: items that are drawn at random and never trained on. Exports quote the error rates on it."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from itertools import islice, takewhile
from typing import Any, NotRequired, TypedDict

import numpy as np
import pyarrow as pa

from broadsheet import storage
from broadsheet.annotation import sampling, selections
from broadsheet.annotation.items import UNFINISHED_STATE, Item, ItemStore
from broadsheet.evaluation.evaluator import RateRecord, build_rate_record
from broadsheet.evaluation.metrics import estimate_rates
from broadsheet.predictions.store import PredictionStore
from broadsheet.tasks import TASKS
from broadsheet.workspace import parquet
from broadsheet.workspace.catalog import Catalog, CatalogEntry, get_decade
from broadsheet.workspace.filters import NO_FILTER, RowFilter

MAX_DRAW_FRACTION = 0.2  # Of all items. It limits the size of the whole sample in a small workspace.

type _Stratum = tuple[str | None, int | None]  # A group and a decade.


class AuditResult(TypedDict):
    """The error rates on the audit sample. It is the value of `audit` in an export's note."""

    drawn: int  # The count of items in the sample.
    finished: int  # The count of those before the first one that is not fully annotated.
    trained_on: int  # The count of finished items that are excluded because the model trained on them.
    used: int  # The count of items that the rates are measured on.
    rates: dict[str, dict[str, RateRecord]]  # By unit and rate name. It is empty if `used` is 0.
    rows: NotRequired[int]  # The count of rows in the used items.
    strata_share: NotRequired[float]  # The fraction of the exported items whose stratum has a used item.
    training_set_unknown: NotRequired[bool]


@dataclass(frozen=True)
class AuditSample:
    """The result of `select_usable_items`."""

    counts: AuditResult  # Without `used` and `rates`, which depend on the predictions.
    items: list[Item]
    sample_sizes: Counter[_Stratum]  # The count of usable items, including those outside the row filter.
    stratum_sizes: Counter[_Stratum]  # The count of all items.


def compute_draw_size(catalog: Catalog) -> int:
    """Return the number of items that `draw_sample` adds. It is 0 once the sample has its maximum size."""
    item_count = sum(entry.size for entry in catalog.entries)
    max_sample_size = max(int(MAX_DRAW_FRACTION * item_count), 1)
    sample_size = len(selections.read_selected_ids(catalog.items.workspace, catalog.items.TASK, selections.AUDIT))
    return max(min(max_sample_size - sample_size, TASKS[catalog.items.TASK].max_audit_draw_size), 0)


def draw_sample(catalog: Catalog) -> list[str]:
    """Add random items that are neither annotated nor selected to the audit sample, and return their ids."""
    workspace = catalog.items.workspace
    task = catalog.items.TASK
    selected_ids = {selection["id"] for selection in selections.read_selections(workspace, task)}
    candidates = (
        item for item in sampling.sample_by_decade(catalog) if not item["state"] and item["id"] not in selected_ids
    )
    new_items = list(islice(candidates, compute_draw_size(catalog)))
    selections.add_selections(workspace, task, selections.AUDIT, new_items)
    return [item["id"] for item in new_items]


def remove_from_sample(items: ItemStore, item_ids: Collection[str]) -> None:
    """Revert the draw of `item_ids`. An item that has been annotated since then stays in the audit sample."""
    drawn_items = items.list_selected_items(selections.AUDIT)
    removable_ids = [item["id"] for item in drawn_items if item["id"] in item_ids and not item["state"]]
    selections.remove_selections(items.workspace, items.TASK, removable_ids)


def select_usable_items(catalog: Catalog, training_set: Any, row_filter: RowFilter = NO_FILTER) -> AuditSample:
    """Return the audit items in `row_filter` on which a model can be measured.

    Args:
        training_set: What the model trained on, or None if that is unknown. No item is then usable, as the model may
            have trained on any.
    """
    items = catalog.items
    drawn_items = items.list_selected_items(selections.AUDIT)
    # Annotators postpone hard items, so those after the first unfinished one would bias the error rates downwards.
    finished_items = list(takewhile(lambda item: item["state"] not in (None, UNFINISHED_STATE), drawn_items))
    counts = AuditResult(drawn=len(drawn_items), finished=len(finished_items), trained_on=0, used=0, rates={})
    unseen_items = []
    if training_set is not None:
        trained_ids = _find_trained_ids(items, finished_items, training_set)
        counts["trained_on"] = len(trained_ids)
        unseen_items = [item for item in finished_items if item["id"] not in trained_ids]
    elif finished_items:
        counts["training_set_unknown"] = True
    return AuditSample(
        counts=counts,
        items=[item for item in unseen_items if row_filter.matches(item["title"], item["day"])],
        sample_sizes=Counter(map(get_item_stratum, unseen_items)),
        stratum_sizes=_count_items_by_stratum(catalog.entries),
    )


def estimate_error_rates(
    catalog: Catalog, predictions: PredictionStore, sample: AuditSample, threshold: float, row_filter: RowFilter
) -> AuditResult:
    """Return the error rates of `predictions` on `sample`, which was selected with `row_filter`.

    Each item is weighted by the size of its stratum, divided by the number of audit items in that stratum.
    """
    items = catalog.items
    result: AuditResult = {**sample.counts, "rates": {}}
    if not sample.items:
        return result
    rows = _read_rows(items, predictions, sample.items)
    if not len(rows):
        return result

    item_ids = rows["id"].to_numpy()
    stratum_by_id = {item["id"]: get_item_stratum(item) for item in sample.items}
    row_strata = [stratum_by_id[item_id] for item_id in item_ids]
    sampling_weights = np.array([sample.stratum_sizes[key] / sample.sample_sizes[key] for key in row_strata])
    ground_truth = rows["truth"].to_numpy()
    scores = rows["score"].to_numpy()
    for unit, amounts in items.compute_row_weights(rows).items():
        rates = estimate_rates(ground_truth, scores, item_ids, sampling_weights * amounts, threshold)
        result["rates"][unit] = {name: build_rate_record(rate) for name, rate in rates.items()}

    exported_sizes = _count_items_by_stratum(catalog.select_entries(row_filter))
    result["used"] = len(set(item_ids))
    result["rows"] = len(rows)
    result["strata_share"] = sum(exported_sizes[stratum] for stratum in set(row_strata)) / exported_sizes.total()
    return result


def _find_trained_ids(items: ItemStore, sampled_items: list[Item], training_set: Any) -> set[str]:
    item_ids = {item["id"] for item in sampled_items}
    shards = {item["shard"] for item in sampled_items}
    ids_by_shard = storage.map_concurrently(lambda shard: items.find_trained_ids(shard, item_ids, training_set), shards)
    return item_ids & set().union(*ids_by_shard)


def _read_rows(items: ItemStore, predictions: PredictionStore, sampled_items: list[Item]) -> pa.Table:
    item_ids = [item["id"] for item in sampled_items]
    shards = sorted({item["shard"] for item in sampled_items})

    def read_shard(shard: str) -> pa.Table:
        return parquet.filter_by_values(items.read_evaluation_rows(predictions, shard), "id", item_ids)

    return pa.concat_tables(storage.map_concurrently(read_shard, shards))


def _count_items_by_stratum(entries: Collection[CatalogEntry]) -> Counter[_Stratum]:
    item_counts = Counter[_Stratum]()
    for entry in entries:
        item_counts[entry.group, get_decade(entry.year)] += entry.size
    return item_counts


def get_item_stratum(item: Item) -> _Stratum:
    """Return the group and the decade of `item`."""
    return item["group"], get_decade(sampling.get_year(item))
