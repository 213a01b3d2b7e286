"""Evaluates ads models on labelled pages that none of them trained on."""

from collections.abc import Sequence
from typing import TypedDict, final, override

import numpy as np

from broadsheet.ads.box_evaluation import (
    BoxModelResult,
    LabelErrors,
    LabelledBoxes,
    evaluate_boxes,
    find_likely_label_errors,
)
from broadsheet.ads.ground_truth.label_origins import count_label_origins
from broadsheet.ads.predictions import PagePredictionStore
from broadsheet.ads.region_evaluation import CategoryPrecision, evaluate_regions
from broadsheet.ads.region_predictions import RegionPredictionStore
from broadsheet.ads.reports.evaluation_report import render_box_report
from broadsheet.ads.split import (
    NO_LABELLED_PAGES_MESSAGE,
    LabelledPage,
    TrainingPageIndex,
    attach_boxes,
    read_labelled_pages,
)
from broadsheet.ads.thresholds import ThresholdCurve
from broadsheet.errors import BroadsheetError, NoEvaluationDataError
from broadsheet.evaluation.evaluator import EvaluatedModel, Evaluator
from broadsheet.reports.renderer import render_template
from broadsheet.workspace.parquet import lookup_column

type AdsModel = EvaluatedModel[PagePredictionStore, TrainingPageIndex, ThresholdCurve]


class RegionModelResult(TypedDict):
    """The results of one model that do not depend on boxes."""

    name: str
    model_id: str
    pages_trained_on: int
    regions: list[CategoryPrecision]  # Empty if the model detects no regions.


class AdsModelResult(RegionModelResult, BoxModelResult):
    """The results of one model on regions and boxes."""


@final
class RegionEvaluation(TypedDict):
    """The result if no page has usable box labels, so that only detected regions are measured."""

    pages: int
    models: list[RegionModelResult]


@final
class AdsEvaluation(TypedDict):
    """The result on labelled boxes, which are the same for all models."""

    threshold: float
    pages: int
    boxes: int
    ads: int
    pages_left_out_as_trained: int
    pages_left_out_as_uncertain: int
    label_origins: dict[str, int]  # The page count of each label origin.
    pages_rejected: int
    models: list[AdsModelResult]
    likely_label_errors: LabelErrors


class AdsEvaluator(Evaluator[AdsEvaluation | RegionEvaluation]):
    """Measures the classification of boxes, and the detection of regions if any model detects them."""

    models: Sequence[AdsModel]

    @override
    def select_shards(self) -> set[str]:
        detects_regions = any(isinstance(model.store, RegionPredictionStore) for model in self.models)
        all_pages = read_labelled_pages(self.workspace, with_regions=detects_regions)
        sampled_pages = [page for page in all_pages if not page["uncertain"]]
        usable_pages = [page for page in sampled_pages if self._is_usable(page)]
        self._box_pages = [page for page in usable_pages if page["labelled_box_count"]]
        self._region_pages = [page for page in usable_pages if page.get("region_truth") and page["image_uri"]]
        sampled_count = _count_pages_with_box_labels(sampled_pages)
        self._trained_count = sampled_count - len(self._box_pages)
        self._uncertain_count = _count_pages_with_box_labels(all_pages) - sampled_count
        if not self._box_pages and not self._region_pages:
            raise NoEvaluationDataError(self._describe_missing_data())
        return {page["shard"] for page in self._box_pages + self._region_pages}

    def _is_usable(self, page: LabelledPage) -> bool:
        return self.options.include_trained or not any(page in model.training_set for model in self.models)

    def _describe_missing_data(self) -> str:
        if self._trained_count:
            return (
                f"all {self._trained_count:,} labelled pages were used in training; label other pages, "
                "or pass --include-trained to accept optimistically biased metrics"
            )
        if self._uncertain_count:
            return "every labelled page was selected as a hard case; label pages from the sample queue in `review`"
        return NO_LABELLED_PAGES_MESSAGE

    @override
    def compute_result(self) -> AdsEvaluation | RegionEvaluation:
        if not self._box_pages:
            region_results = [self._evaluate_regions(model, self._region_pages) for model in self.models]
            return RegionEvaluation(pages=len(self._region_pages), models=region_results)
        shards = {page["shard"] for page in self._box_pages}
        predictions = [model.store.read_shards(shards) for model in self.models]
        scored_ids = set.intersection(*(set(table["page_id"].unique().to_pylist()) for table in predictions))
        pages = attach_boxes(self.workspace, [page for page in self._box_pages if page["page_id"] in scored_ids])
        if not pages:
            raise BroadsheetError(f"scoring rejected all {len(self._box_pages):,} evaluation pages; see rejects/score")
        boxes = LabelledBoxes(pages)
        scores = np.array([lookup_column(boxes.table["box_id"], table, "score").to_numpy() for table in predictions])
        model_results: list[AdsModelResult] = [
            {
                **self._evaluate_regions(model, pages),
                **evaluate_boxes(boxes, model_scores, self.options.threshold, model.thresholds),
            }
            for model, model_scores in zip(self.models, scores, strict=True)
        ]
        return AdsEvaluation(
            threshold=self.options.threshold,
            pages=len(pages),
            boxes=len(boxes.ground_truth),
            ads=int(boxes.ground_truth.sum()),
            pages_left_out_as_trained=self._trained_count,
            pages_left_out_as_uncertain=self._uncertain_count,
            label_origins=count_label_origins(pages),
            pages_rejected=len(self._box_pages) - len(pages),
            models=model_results,
            likely_label_errors=find_likely_label_errors(boxes, scores),
        )

    def _evaluate_regions(self, model: AdsModel, reported_pages: Sequence[LabelledPage]) -> RegionModelResult:
        """Return the region metrics of `model`, and how many of `reported_pages` it trained on."""
        store = model.store
        return RegionModelResult(
            name=model.name,
            model_id=store.model_id,
            pages_trained_on=sum(page in model.training_set for page in reported_pages),
            regions=evaluate_regions(store, self._region_pages) if isinstance(store, RegionPredictionStore) else [],
        )

    @override
    def render_report(self, result: AdsEvaluation | RegionEvaluation) -> str:
        if "boxes" in result:
            return render_box_report(result)
        return render_template("regions", **result)


def _count_pages_with_box_labels(pages: Sequence[LabelledPage]) -> int:
    return sum(page["labelled_box_count"] > 0 for page in pages)
