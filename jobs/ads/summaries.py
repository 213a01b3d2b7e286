"""The summary lines of the shared commands for ads models."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, override

from broadsheet import storage
from broadsheet.ads.ground_truth.label_origins import DELIVERY_WARNING, format_label_origins
from broadsheet.errors import BroadsheetError
from broadsheet.evaluation.metrics import format_percent
from broadsheet.predictions.pretrained import ADS_BASE
from broadsheet.workspace.schemas import REGIONS_TABLE
from broadsheet.workspace.workspace import Workspace
from jobs.common.formatting import format_count, format_count_lines, format_rejects
from jobs.common.options import DEMO_COLLECTION
from jobs.summaries import ScoringDescription, SummaryFormatter, ThresholdReport, ThresholdTargets, TrainingDescription

if TYPE_CHECKING:
    from broadsheet.ads.box_evaluation import GroupRates
    from broadsheet.ads.evaluation import AdsEvaluation, RegionEvaluation, RegionModelResult
    from broadsheet.ads.thresholds import ThresholdCurve
    from broadsheet.export.records import FinishedExport
    from models.ads.scoring_task import AdsScoreSummary
    from models.ads.training_task import AdsTrainSummary
    from models.artifacts.directory import ModelDirectory
    from models.training.task import TrainRequest


@dataclass(frozen=True)
class ThresholdSummary:
    """The keys of `threshold --json` for an ads model. The rates are fractions of words on the held-out pages."""

    threshold: float
    editorial_kept: float
    ads_removed: float
    held_out_pages: int
    label_origins: dict[str, int]  # Of the held-out pages. Empty if the model does not record them.


class AdsSummaryFormatter(SummaryFormatter):
    """Reports boxes, pages and regions, and warns where labels come from a delivery's own markup."""

    @override
    def describe_training(self, summary: AdsTrainSummary, request: TrainRequest) -> TrainingDescription:
        validation_box_count = summary.validation.boxes if summary.validation else 0
        validation_data = f"{validation_box_count:,} boxes of {format_count(summary.validation_pages, 'page')}"
        criteria = list(request.validate_titles)
        if summary.validate_from:
            criteria.append(f"from {summary.validate_from} on")
        if criteria:
            validation_data += f" ({' and '.join(criteria)})"
        extra_lines = [] if summary.validation else ["No page was left to validate on."]
        extra_lines += _format_delivery_warning(summary.label_origins)
        extra_lines.append(format_rejects(summary.rejected, "page", summary.first_reject))
        return TrainingDescription(
            training_data=f"{summary.training_boxes:,} boxes of {format_count(summary.training_pages, 'page')}",
            held_out_data=format_count(summary.held_out_pages, "held-out page"),
            validation_data=validation_data,
            extra_lines=extra_lines,
            next_command="evaluate" if summary.validation else "score",
        )

    @override
    def describe_scoring(
        self, summary: AdsScoreSummary, workspace: Workspace, model: ModelDirectory
    ) -> ScoringDescription:
        extra_lines = []
        if summary.regions is not None:
            region_uri = workspace.get_table_uri(REGIONS_TABLE.get_subtable(summary.name, summary.model_id))
            extra_lines.append(f"Detected {format_count(summary.regions, 'region')}, and wrote them to {region_uri}.")
        if _is_demo_model(model) and _has_real_pages(workspace):
            extra_lines.append(
                f"Warning: {summary.name} was trained on the demo's synthetic pages, and is unreliable on real ones."
            )
        extra_lines += format_count_lines(
            {
                "Boxes scored without a scan": summary.boxes_without_scan,
                "Pages without boxes, searched for regions only": summary.pages_without_boxes,
                "Pages read from the page cache": summary.cached_pages,
            }
        )
        if summary.cache_error:
            extra_lines.append(f"Warning: some pages were not added to the page cache: {summary.cache_error}.")
        positive_rows = format_count(summary.positive, "ad")
        if summary.scored:
            return ScoringDescription(positive_rows, summary.scored, "boxes", extra_lines)
        return ScoringDescription(positive_rows, summary.pages_without_boxes, "pages", extra_lines)

    @override
    def format_evaluation(self, result: AdsEvaluation | RegionEvaluation) -> list[str]:
        box_lines = _format_box_metrics(result) if "boxes" in result else []
        return box_lines + _format_region_metrics(result["models"])

    @override
    def select_thresholds(self, model: ModelDirectory, targets: ThresholdTargets) -> ThresholdReport:
        from models.ads.model_directory import read_label_origins

        if targets.target_precision is not None:
            raise BroadsheetError(
                f"--target-precision is for local-news models; {model.uri} is an ads model and accepts "
                "--keep-editorial or --remove-ads"
            )
        curve: ThresholdCurve = model.require_thresholds()
        threshold = curve.select_threshold(targets.keep_editorial, targets.remove_ads)
        editorial_kept, ads_removed = curve.get_rates(threshold)
        label_origins = read_label_origins(model).get("held_out", {})
        lines = [
            f"Classify scores above {threshold} as advertisements.",
            f"On {format_count(curve.pages, 'held-out training page')}, this threshold keeps "
            f"{format_percent(editorial_kept)} of editorial words "
            f"and removes {format_percent(ads_removed)} of ad words.",
        ]
        if "delivery" in label_origins:
            lines += [f"Of those pages: {format_label_origins(label_origins)}.", DELIVERY_WARNING]
        summary = ThresholdSummary(threshold, editorial_kept, ads_removed, curve.pages, label_origins)
        return ThresholdReport(summary, lines, ("--threshold", str(threshold)))

    @override
    def describe_export(self, note: FinishedExport) -> str:
        if note["format"] == "shares":
            output = "the advertisement shares"
        elif note["format"] in ("coco", "label-studio"):
            output = format_count(note["rows"], "image")
        else:
            output = super().describe_export(note)
        return f"{output} from {format_count(note['pages'], 'page')}"


def _format_delivery_warning(origins_by_split: dict[str, dict[str, int]]) -> list[str]:
    page_counts = [
        format_count(origins["delivery"], f"{split_name.replace('_', '-')} page")
        for split_name, origins in origins_by_split.items()
        if "delivery" in origins
    ]
    if not page_counts:
        return []
    return [f"Labelled by their delivery: {', '.join(page_counts)}.", DELIVERY_WARNING]


def _is_demo_model(model: ModelDirectory) -> bool:
    """Return whether `model` is known to have trained only on the demo's pages, apart from those of ads-base."""
    from models.artifacts.directory import ModelDirectory

    try:
        page_ids = model.read_training_set().page_ids
    except BroadsheetError:  # Scoring does not need trained_pages.json, so a shared model may lack it.
        return False
    page_ids -= ModelDirectory.open_pretrained(ADS_BASE).read_training_set().page_ids
    return {page_id.partition("/")[0] for page_id in page_ids} == {DEMO_COLLECTION}


def _has_real_pages(workspace: Workspace) -> bool:
    entries = storage.list_directory(workspace.get_uri("collections"))
    return {storage.get_basename(entry.uri) for entry in entries} != {f"{DEMO_COLLECTION}.json"}


def _format_box_metrics(evaluation: AdsEvaluation) -> list[str]:
    label_origins = evaluation["label_origins"]
    sample = f"{format_count(evaluation['boxes'], 'box', 'boxes')} of {format_count(evaluation['pages'], 'page')}"
    lines = [f"On {sample} ({format_label_origins(label_origins)}):"]
    for model in evaluation["models"]:
        line = f"  {model['name']}: {_format_rates(model['groups'][0])}."
        if model["pages_trained_on"]:
            line += f" It TRAINED on {model['pages_trained_on']:,} of these pages."
        lines.append(line)
        if len(label_origins) > 1:
            origin_groups = (group for group in model["groups"] if group["by"] == "origin")
            lines += [f"    Labels from {group['group']}: {_format_rates(group)}." for group in origin_groups]
    if "delivery" in label_origins:
        lines.append(DELIVERY_WARNING)
    counts = {
        "Pages excluded as used in training": evaluation["pages_left_out_as_trained"],
        "Pages excluded as hard cases from a review queue": evaluation["pages_left_out_as_uncertain"],
        "Pages excluded as rejected, listed in rejects/": evaluation["pages_rejected"],
        "Likely label errors": evaluation["likely_label_errors"]["count"],
    }
    return lines + format_count_lines(counts)


def _format_rates(group: GroupRates) -> str:
    rates = {
        "accuracy": group["accuracy"],
        "sensitivity": group["sensitivity"],
        "specificity": group["specificity"],
        "precision": group["precision"],
        "f1": group["f1"],
        "auc": group["auc"],
    }
    return ", ".join(f"{name} {format_percent(rate['value'])}" for name, rate in rates.items())


def _format_region_metrics(models: Sequence[RegionModelResult]) -> list[str]:
    lines = []
    for model in models:
        if model["regions"]:
            precisions = ", ".join(f"{result['category']} {100 * result['ap']:.1f}" for result in model["regions"])
            page_count = max(result["pages"] for result in model["regions"])
            lines.append(f"Region AP of {model['name']} on {format_count(page_count, 'page')}: {precisions}.")
    return lines
