"""Computes the COCO average precision of detected regions against a workspace's areas."""

import io
from collections.abc import Sequence
from contextlib import redirect_stdout
from typing import NotRequired, TypedDict

import numpy as np
import pyarrow as pa
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from broadsheet.ads.region_predictions import RegionPredictionStore
from broadsheet.ads.split import LabelledPage
from broadsheet.workspace import parquet
from broadsheet.workspace.schemas import RECTANGLE_COLUMNS, REGION_CATEGORIES

MAX_DETECTIONS_PER_PAGE = 100


class CategoryPrecision(TypedDict):
    """The average precision for one region category."""

    category: str
    pages: int  # The count of pages that were annotated for the category.
    areas: int
    ap: float  # The mean over the IoU thresholds from 0.5 to 0.95.
    ap50: float


class _CocoBox(TypedDict):
    image_id: int
    bbox: list[float]  # x, y, width and height.
    score: NotRequired[float]  # Only for a detection.


def evaluate_regions(store: RegionPredictionStore, pages: Sequence[LabelledPage]) -> list[CategoryPrecision]:
    """Return `compute_average_precisions` of the stored regions of `pages`, without those that scoring rejected."""
    if not pages:
        return []
    workspace = store.workspace
    file_names = [shard.file_name for shard in store.list_shards(workspace, {page["shard"] for page in pages})]
    rejects = pa.concat_tables(workspace.read_table(store.reject_table, file_name) for file_name in file_names)
    rejected_ids = set(rejects["page_id"].to_pylist())
    scored_pages = [page for page in pages if page["page_id"] not in rejected_ids]
    return compute_average_precisions(scored_pages, pa.concat_tables(map(store.read_regions, file_names)))


def compute_average_precisions(pages: Sequence[LabelledPage], regions: pa.Table) -> list[CategoryPrecision]:
    """Return the average precision for each category of which `pages` have an area.

    Args:
        pages: Pages with `region_truth`. A page counts only for the categories that it was annotated for.
        regions: Rows of the regions table.
    """
    results = []
    for category_index, category in enumerate(REGION_CATEGORIES):
        image_id_by_page, areas = _collect_areas(pages, category_index)
        if not areas:
            continue
        category_regions = parquet.filter_by_values(regions, "category", [category])
        detections = [
            _CocoBox(
                image_id=image_id_by_page[region["page_id"]],
                bbox=[region[name] for name in RECTANGLE_COLUMNS],
                score=region["score"],
            )
            for region in parquet.filter_by_values(category_regions, "page_id", list(image_id_by_page)).to_pylist()
        ]
        precisions = _compute_precisions(len(image_id_by_page), areas, detections)
        result = CategoryPrecision(
            category=category,
            pages=len(image_id_by_page),
            areas=len(areas),
            ap=float(precisions.mean()),
            ap50=float(precisions[0].mean()),
        )
        results.append(result)
    return results


def _collect_areas(pages: Sequence[LabelledPage], category_index: int) -> tuple[dict[str, int], list[_CocoBox]]:
    """Return a COCO image id for each page that was annotated for one category, and their areas of that category."""
    image_id_by_page: dict[str, int] = {}
    areas = []
    for page in pages:
        region_truth = page["region_truth"]
        if region_truth is None or not region_truth.is_annotated[category_index]:
            continue
        image_id = len(image_id_by_page)
        image_id_by_page[page["page_id"]] = image_id
        for left, top, right, bottom, area_category_index in region_truth.regions.tolist():
            if area_category_index == category_index:
                areas.append(_CocoBox(image_id=image_id, bbox=[left, top, right - left, bottom - top]))
    return image_id_by_page, areas


def _compute_precisions(image_count: int, areas: list[_CocoBox], detections: list[_CocoBox]) -> np.ndarray:
    """Return the interpolated precision at each IoU threshold (0.5 to 0.95) and recall, for one category."""
    with redirect_stdout(io.StringIO()):  # pycocotools prints its progress.
        evaluator = COCOeval(_build_dataset(image_count, areas), _build_dataset(image_count, detections), "bbox")
        evaluator.params.areaRng = [[0, np.inf]]
        evaluator.params.maxDets = [MAX_DETECTIONS_PER_PAGE]
        evaluator.evaluate()
        evaluator.accumulate()
    return evaluator.eval["precision"][:, :, 0, 0, 0]


def _build_dataset(image_count: int, boxes: list[_CocoBox]) -> COCO:
    dataset = COCO()
    dataset.dataset = {
        "images": [{"id": image_id} for image_id in range(image_count)],
        "categories": [{"id": 0}],
        "annotations": [
            {**box, "id": annotation_id, "category_id": 0, "iscrowd": 0, "area": 1}
            for annotation_id, box in enumerate(boxes, start=1)  # pycocotools reads id 0 as "no match".
        ],
    }
    dataset.createIndex()
    return dataset
