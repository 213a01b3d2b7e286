"""The regions that a model proposes for a page."""

from typing import TypedDict

import numpy as np
import pyarrow as pa

from broadsheet.ads.ground_truth.areas import compute_ad_mask, get_rectangle
from broadsheet.ads.imaging.geometry import Rectangle, get_rectangles
from broadsheet.ads.imaging.regions import merge_ad_boxes
from broadsheet.ads.items import PageItemStore
from broadsheet.ads.region_predictions import RegionPredictionStore
from broadsheet.ads.shards import PageShard, split_by_page
from broadsheet.evaluation.metrics import is_positive
from broadsheet.predictions.store import PredictionStore
from broadsheet.workspace.schemas import AD_CATEGORY


class Proposal(TypedDict):
    """A model's regions on one page, in fractions of the page."""

    ads: list[Rectangle]
    other_regions: list[tuple[str, Rectangle]]  # Each with its category.


def build_proposals(
    predictions: PredictionStore, shard_name: str, page_ids: set[str], threshold: float
) -> dict[str, Proposal]:
    """Return the proposal for each of `page_ids` that has scores or detected regions in `predictions`, by page id."""
    workspace = predictions.workspace
    shard = PageShard(workspace, shard_name)
    region_store = RegionPredictionStore(workspace, predictions.name, predictions.model_id)
    regions = region_store.read_regions(shard.get_prediction_file_name(shard.read_pages("version")))
    boxes = PageItemStore(workspace).read_with_scores(predictions, shard_name)
    regions_by_page = split_by_page(regions)
    boxes_by_page = split_by_page(boxes.filter(boxes["score"].is_valid()))
    return {
        page_id: _build_proposal(
            regions_by_page.get(page_id, regions.slice(0, 0)), boxes_by_page.get(page_id, boxes.slice(0, 0)), threshold
        )
        for page_id in page_ids
        if page_id in regions_by_page or page_id in boxes_by_page
    }


def _build_proposal(regions: pa.Table, boxes: pa.Table, threshold: float) -> Proposal:
    """Return the detected advertisements, followed by the merged advertisement boxes that they do not cover.

    Without those boxes, accepting the proposal would label as editorial what the app displays as advertisements.
    """
    detections = regions.filter(is_positive(regions["score"].to_numpy(), threshold)).to_pylist()
    detected_ads = _remove_nested_areas([get_rectangle(row) for row in detections if row["category"] == AD_CATEGORY])
    rectangles = get_rectangles(boxes)
    scores = boxes["score"].to_numpy()
    is_uncovered_ad = is_positive(scores, threshold) & ~compute_ad_mask(rectangles, detected_ads)
    merged_ads = [region.rectangle for region in merge_ad_boxes(rectangles, scores, is_uncovered_ad)]
    other_regions = [(row["category"], get_rectangle(row)) for row in detections if row["category"] != AD_CATEGORY]
    return Proposal(ads=detected_ads + merged_ads, other_regions=other_regions)


def _remove_nested_areas(areas: list[Rectangle]) -> list[Rectangle]:
    """Return `areas`, largest first, without those of which larger ones cover half: parts of one advertisement."""
    outer_areas: list[Rectangle] = []
    for area in sorted(areas, key=lambda area: -area[2] * area[3]):
        if not compute_ad_mask(np.array([area]), outer_areas).item():
            outer_areas.append(area)
    return outer_areas
