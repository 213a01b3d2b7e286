"""The share of advertisements in a set of pages, and its correction with the audit sample."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np
import pyarrow as pa

from broadsheet import storage
from broadsheet.ads.ground_truth.areas import compute_ad_mask
from broadsheet.ads.imaging.geometry import get_rectangles
from broadsheet.ads.items import PageItemStore, count_words_per_row
from broadsheet.annotation.audit import AuditSample, get_item_stratum
from broadsheet.annotation.items import Item
from broadsheet.evaluation.metrics import is_positive
from broadsheet.evaluation.share_correction import SampledErrors, ShareCorrection, estimate_correction
from broadsheet.predictions.store import PredictionStore
from broadsheet.workspace import parquet

type Unit = Literal["area", "words"]

UNITS: tuple[Unit, ...] = ("area", "words")


class AuditedPage(NamedTuple):
    """A usable audit page, with the amounts that `SampledErrors` takes."""

    item: Item
    amounts: dict[Unit, float]
    errors: dict[Unit, float]
    sample_size: int
    stratum_size: int


def measure_boxes(boxes: pa.Table) -> dict[Unit, np.ndarray]:
    """Return the area and the word count of each of `boxes`. An area of 1 is a whole page."""
    return {"area": get_rectangles(boxes)[:, 2:].prod(axis=1), "words": count_words_per_row(boxes)}


def read_audited_pages(predictions: PredictionStore, sample: AuditSample, threshold: float) -> list[AuditedPage]:
    """Compare the annotation of each page of `sample` with its predictions. Unscored pages are omitted."""
    items = PageItemStore(predictions.workspace)

    def read_shard(shard: str) -> list[AuditedPage]:
        shard_boxes = items.read_with_scores(predictions, shard)
        annotations = items.read_annotations(shard)
        pages = []
        for item in sample.items:
            if item["shard"] != shard:
                continue
            boxes = parquet.filter_by_values(shard_boxes, "page_id", [item["id"]])
            annotation = annotations.get(item["id"])  # The review app may have removed it since `sample` was read.
            if not annotation or not len(boxes) or boxes["score"].null_count:
                continue
            is_ad = compute_ad_mask(get_rectangles(boxes), annotation.ads)
            label_errors = is_ad.astype(int) - is_positive(boxes["score"].to_numpy(), threshold)
            box_amounts = measure_boxes(boxes)
            amounts = {unit: float(box_amounts[unit].sum()) for unit in UNITS}
            errors = {unit: float(box_amounts[unit] @ label_errors) for unit in UNITS}
            stratum = get_item_stratum(item)
            pages.append(
                AuditedPage(item, amounts, errors, sample.sample_sizes[stratum], sample.stratum_sizes[stratum])
            )
        return pages

    shards = sorted({item["shard"] for item in sample.items})
    return [page for pages in storage.map_concurrently(read_shard, shards) for page in pages]


def estimate_share_correction(pages: Sequence[AuditedPage], unit: Unit) -> ShareCorrection | None:
    """Return the correction of the share by `unit` from the audit `pages` in its population, or None if too few."""
    strata = [get_item_stratum(page.item) for page in pages]
    sample = SampledErrors(
        errors=np.array([page.errors[unit] for page in pages]),
        amounts=np.array([page.amounts[unit] for page in pages]),
        strata=np.array([strata.index(stratum) for stratum in strata]),
        sample_sizes=np.array([page.sample_size for page in pages]),
        stratum_sizes=np.array([page.stratum_size for page in pages]),
    )
    return estimate_correction(sample)
