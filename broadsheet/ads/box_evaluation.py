"""Computes the metrics of an ads model on labelled boxes. The keys of each record are stored in the evaluation JSON."""

from collections.abc import Iterator
from dataclasses import asdict
from typing import TypedDict, cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from sklearn.metrics import roc_curve

from broadsheet.ads.imaging.overlay import OverlayBox
from broadsheet.ads.split import PageWithBoxes
from broadsheet.ads.thresholds import ThresholdCurve, count_words
from broadsheet.evaluation.evaluator import RateRecord, build_rate_record
from broadsheet.evaluation.metrics import LABEL_ERROR_CONFIDENCE, compute_box_metrics, estimate_rates, is_positive
from broadsheet.workspace.schemas import RECTANGLE_COLUMNS

MIN_TEXT_LENGTHS = (0, 1, 5, 10, 20, 50, 100, 200, 500, 1000)  # In characters.
FIXED_THRESHOLDS = (0.1, 0.3, 0.5, 0.7, 0.9)
KEEP_EDITORIAL_TARGETS = (0.95, 0.99, 0.999)
REMOVE_ADS_TARGETS = (0.9, 0.95, 0.99)
CALIBRATION_BIN_COUNT = 10
MAX_ROC_POINTS = 500
MAX_WORST_PAGES = 6
MAX_LISTED_LABEL_ERRORS = 100


class GroupRates(TypedDict):
    """The rates on one subset of the boxes."""

    by: str  # The dimension: "all", "kind", "title", "decade" or "origin".
    group: str  # Its value, or for "all" the unit of weighting: "boxes" or "words".
    pages: int
    count: int  # The total weight.
    accuracy: RateRecord
    sensitivity: RateRecord
    specificity: RateRecord
    precision: RateRecord
    f1: RateRecord
    auc: RateRecord


class BoxMetricsRecord(TypedDict):
    """The fields of `BoxMetrics`."""

    boxes: int
    ads: int
    accuracy: float | None
    sensitivity: float | None
    specificity: float | None


class TextLengthMetrics(BoxMetricsRecord):
    """The metrics on the boxes that have a minimum text length."""

    at_least: int


class ThresholdMetrics(BoxMetricsRecord):
    """The metrics at one threshold."""

    threshold: float
    intent: str | None  # The target that selected the threshold, or None for one of `FIXED_THRESHOLDS`.
    editorial_kept: float | None  # A fraction of words, as is `ads_removed`.
    ads_removed: float | None


class RocCurve(TypedDict):
    """The coordinates of points on a ROC curve."""

    false_positive_rate: list[float]
    sensitivity: list[float]


class CalibrationBin(TypedDict):
    """The boxes whose scores are in one interval."""

    boxes: int
    mean_score: float
    ad_share: float


class Calibration(TypedDict):
    """The non-empty score bins, and the expected calibration error over them."""

    bins: list[CalibrationBin]
    expected_error: float


class PageErrors(TypedDict):
    """A page with misclassified boxes."""

    page_id: str
    image_uri: str | None
    errors: int
    boxes: list[OverlayBox]  # All its labelled boxes, with the predicted `label` and the `truth`.


class BoxModelResult(TypedDict):
    """The metrics of one model on the boxes."""

    groups: list[GroupRates]  # The first has all boxes with equal weights.
    by_text_length: list[TextLengthMetrics]
    roc: RocCurve | None  # None if the ground truth has only one class.
    calibration: Calibration
    thresholds: list[ThresholdMetrics]
    worst_pages: list[PageErrors]


class DisputedBox(TypedDict):
    """A box whose ground truth `label` the models contradict."""

    box_id: str
    page_id: str
    kind: str
    text: str | None
    label: int
    scores: list[float]  # One per model.


class LabelErrors(TypedDict):
    """The number of likely label errors, and the `MAX_LISTED_LABEL_ERRORS` most likely ones."""

    count: int
    boxes: list[DisputedBox]


class LabelledBoxes:
    """The labelled boxes of `pages` in columnar form. Each array has one value per row of `table`."""

    def __init__(self, pages: list[PageWithBoxes]) -> None:
        self.pages = pages
        self.table = pa.concat_tables(page["boxes"] for page in pages).filter(pc.field("label").is_valid())
        self.page_indices = np.repeat(np.arange(len(pages)), [page["labelled_box_count"] for page in pages])
        self.ground_truth = self.table["label"].to_numpy()
        texts = self.table["text"].to_pylist()
        self.word_counts = np.array([count_words(text) for text in texts])
        self.text_lengths = np.array([len(text or "") for text in texts])

    def iter_groups(self) -> Iterator[tuple[str, str, np.ndarray]]:
        """Yield each group's dimension and value, and the weight of every box, which is 0 outside the group."""
        yield "all", "boxes", np.ones(len(self.ground_truth))
        yield "all", "words", self.word_counts
        values_by_dimension = {
            "kind": self.table["kind"].to_numpy(),
            "title": np.array([page["title"] or "untitled" for page in self.pages], object)[self.page_indices],
            "decade": np.array([_format_decade(page) for page in self.pages])[self.page_indices],
            "origin": np.array([page["origin"] for page in self.pages])[self.page_indices],
        }
        for dimension, values in values_by_dimension.items():
            for value in np.unique(values):
                yield dimension, str(value), values == value


def _format_decade(page: PageWithBoxes) -> str:
    return f"{page['issue_date'].year // 10}0s" if page["issue_date"] else "undated"


def evaluate_boxes(
    boxes: LabelledBoxes, scores: np.ndarray, threshold: float, held_out_curve: ThresholdCurve | None
) -> BoxModelResult:
    """Return the metrics of one model's `scores` of `boxes`.

    Args:
        held_out_curve: The model's curve from its held-out pages. The thresholds that it selects are measured here.
    """
    return BoxModelResult(
        groups=list(_iter_group_rates(boxes, scores, threshold)),
        by_text_length=list(_iter_text_length_metrics(boxes, scores, threshold)),
        roc=_compute_roc_curve(boxes.ground_truth, scores),
        calibration=_compute_calibration(boxes.ground_truth, scores),
        thresholds=list(_iter_threshold_metrics(boxes, scores, held_out_curve)),
        worst_pages=list(_iter_worst_pages(boxes, is_positive(scores, threshold))),
    )


def _iter_group_rates(boxes: LabelledBoxes, scores: np.ndarray, threshold: float) -> Iterator[GroupRates]:
    for dimension, value, weights in boxes.iter_groups():
        mask = weights > 0
        if not mask.any():
            continue
        page_indices = boxes.page_indices[mask]
        rates = estimate_rates(boxes.ground_truth[mask], scores[mask], page_indices, weights[mask], threshold)
        yield GroupRates(
            by=dimension,
            group=value,
            pages=len(set(page_indices)),
            count=int(weights.sum()),
            accuracy=build_rate_record(rates["accuracy"]),
            sensitivity=build_rate_record(rates["sensitivity"]),
            specificity=build_rate_record(rates["specificity"]),
            precision=build_rate_record(rates["precision"]),
            f1=build_rate_record(rates["f1"]),
            auc=build_rate_record(rates["auc"]),
        )


def _compute_metrics_record(ground_truth: np.ndarray, scores: np.ndarray, threshold: float) -> BoxMetricsRecord:
    return cast(BoxMetricsRecord, asdict(compute_box_metrics(ground_truth, scores, threshold)))


def _iter_text_length_metrics(
    boxes: LabelledBoxes, scores: np.ndarray, threshold: float
) -> Iterator[TextLengthMetrics]:
    for min_length in MIN_TEXT_LENGTHS:
        mask = boxes.text_lengths >= min_length
        if mask.any():
            yield {"at_least": min_length, **_compute_metrics_record(boxes.ground_truth[mask], scores[mask], threshold)}


def _compute_roc_curve(ground_truth: np.ndarray, scores: np.ndarray) -> RocCurve | None:
    if ground_truth.all() or not ground_truth.any():
        return None
    false_positive_rates, sensitivities, _ = roc_curve(ground_truth, scores)
    indices = np.unique(np.linspace(0, len(sensitivities) - 1, MAX_ROC_POINTS).astype(int))
    return RocCurve(
        false_positive_rate=false_positive_rates[indices].tolist(), sensitivity=sensitivities[indices].tolist()
    )


def _compute_calibration(ground_truth: np.ndarray, scores: np.ndarray) -> Calibration:
    bin_indices = np.minimum(scores * CALIBRATION_BIN_COUNT, CALIBRATION_BIN_COUNT - 1).astype(int)
    bins = []
    for bin_index in np.unique(bin_indices):
        mask = bin_indices == bin_index
        mean_score = float(scores[mask].mean())
        bins.append(
            CalibrationBin(boxes=int(mask.sum()), mean_score=mean_score, ad_share=float(ground_truth[mask].mean()))
        )
    total_error = sum(score_bin["boxes"] * abs(score_bin["mean_score"] - score_bin["ad_share"]) for score_bin in bins)
    return Calibration(bins=bins, expected_error=total_error / len(ground_truth))


def _list_thresholds(held_out_curve: ThresholdCurve | None) -> list[tuple[float, str | None]]:
    """Return the thresholds to report in ascending order, each with the target that selected it, if any."""
    thresholds: list[tuple[float, str | None]] = [(threshold, None) for threshold in FIXED_THRESHOLDS]
    if held_out_curve:
        for target in KEEP_EDITORIAL_TARGETS:
            intent = f"keep {100 * target:g}% of editorial text"
            thresholds.append((held_out_curve.select_threshold(keep_editorial=target), intent))
        for target in REMOVE_ADS_TARGETS:
            intent = f"remove {100 * target:g}% of ad text"
            thresholds.append((held_out_curve.select_threshold(remove_ads=target), intent))
    return sorted(thresholds, key=lambda pair: pair[0])


def _iter_threshold_metrics(
    boxes: LabelledBoxes, scores: np.ndarray, held_out_curve: ThresholdCurve | None
) -> Iterator[ThresholdMetrics]:
    measured_curve = ThresholdCurve.from_scores(len(boxes.pages), boxes.ground_truth, scores, boxes.word_counts)
    for threshold, intent in _list_thresholds(held_out_curve):
        editorial_kept, ads_removed = measured_curve.get_rates(threshold) if measured_curve else (None, None)
        yield {
            "threshold": threshold,
            "intent": intent,
            **_compute_metrics_record(boxes.ground_truth, scores, threshold),
            "editorial_kept": editorial_kept,
            "ads_removed": ads_removed,
        }


def _iter_worst_pages(boxes: LabelledBoxes, predicted_labels: np.ndarray) -> Iterator[PageErrors]:
    error_counts = np.bincount(boxes.page_indices, predicted_labels != boxes.ground_truth).astype(int)
    page_count = min(MAX_WORST_PAGES, np.count_nonzero(error_counts))
    for page_index in np.argsort(-error_counts, kind="stable")[:page_count]:
        page = boxes.pages[page_index]
        mask = boxes.page_indices == page_index
        page_boxes = boxes.table.select(RECTANGLE_COLUMNS).filter(mask)
        page_boxes = page_boxes.append_column("label", [predicted_labels[mask].astype(int)])
        page_boxes = page_boxes.append_column("truth", [boxes.ground_truth[mask]])
        yield PageErrors(
            page_id=page["page_id"],
            image_uri=page["image_uri"],
            errors=int(error_counts[page_index]),
            boxes=page_boxes.to_pylist(),
        )


def find_likely_label_errors(boxes: LabelledBoxes, scores: np.ndarray) -> LabelErrors:
    """Return the boxes whose mean score differs from their label by at least `LABEL_ERROR_CONFIDENCE`.

    Args:
        scores: An array of the shape (model count, box count).
    """
    disagreements = np.abs(scores.mean(axis=0) - boxes.ground_truth)
    error_count = int(np.count_nonzero(disagreements >= LABEL_ERROR_CONFIDENCE))
    listed_indices = np.argsort(-disagreements, kind="stable")[: min(error_count, MAX_LISTED_LABEL_ERRORS)]
    listed_boxes = boxes.table.select(["box_id", "page_id", "kind", "text", "label"]).take(listed_indices).to_pylist()
    for box, index in zip(listed_boxes, listed_indices, strict=True):
        box["scores"] = scores[:, index].tolist()
    return LabelErrors(count=error_count, boxes=listed_boxes)
