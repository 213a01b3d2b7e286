"""The summary lines of the shared commands for local-news models."""

from typing import TYPE_CHECKING, override

from broadsheet.errors import BroadsheetError
from jobs.common.formatting import format_count, format_count_lines, format_table
from jobs.summaries import SummaryFormatter, ThresholdReport, ThresholdTargets, TrainingDescription

if TYPE_CHECKING:
    from broadsheet.local_news.evaluation import ClassifierResult, GroupRates, LocalNewsEvaluation
    from broadsheet.local_news.thresholds import LanguageThresholds
    from models.artifacts.directory import ModelDirectory
    from models.local_news.training_task import LocalNewsTrainSummary
    from models.training.task import TrainRequest


class LocalNewsSummaryFormatter(SummaryFormatter):
    """Reports articles, with metrics and thresholds per language."""

    @override
    def describe_training(self, summary: LocalNewsTrainSummary, request: TrainRequest) -> TrainingDescription:
        training_data = format_count(summary.training_articles, "article")
        if summary.translated_articles:
            training_data += f", {summary.translated_articles:,} of them translated"
        if summary.unlabelled_articles:
            training_data += f", {summary.unlabelled_articles:,} of them labelled only by the teacher"
        validation_articles = format_count(summary.validation_articles, "article")
        return TrainingDescription(
            training_data=training_data,
            held_out_data=f"the weak labels of {format_count(summary.held_out_articles, 'held-out article')}",
            validation_data=f"the weak labels of {validation_articles} from {summary.validate_from} on",
        )

    @override
    def format_evaluation(self, result: LocalNewsEvaluation) -> list[str]:
        classifiers: list[ClassifierResult] = [*result["models"], result["baseline"]]
        rows = []
        for index, group in enumerate(result["baseline"]["groups"]):  # All classifiers have the same groups.
            cells = [_format_rates(classifier["groups"][index]) for classifier in classifiers]
            rows.append([group["group"], f"{group['count']:,}", *cells])
        rows.append(
            ["mean AUC of languages", "", *(_format_rate(classifier["mean_auc"]) for classifier in classifiers)]
        )
        counts = {
            "Articles excluded as used in training": result["articles_left_out_as_trained"],
            "Articles excluded as hard cases from a review queue": result["articles_left_out_as_uncertain"],
        }
        for model in result["models"]:
            counts[f"Articles that {model['name']} TRAINED on"] = model["articles_trained_on"]
        table = format_table(["", "Articles", *(classifier["name"] for classifier in classifiers)], rows)
        return ["Precision, recall, F1 and AUC on trusted labels:", *table, *format_count_lines(counts)]

    @override
    def select_thresholds(self, model: ModelDirectory, targets: ThresholdTargets) -> ThresholdReport:
        target_precision = targets.target_precision
        if target_precision is None:
            raise BroadsheetError(f"{model.uri} is a local-news model and needs --target-precision, such as 0.9")
        held_out_counts: LanguageThresholds = model.require_thresholds()
        choice_by_language = held_out_counts.select_thresholds(target_precision)
        rows = [
            [language, f"{choice['threshold']:.3f}", f"{choice['precision']:.3f}", f"{choice['recall']:.3f}"]
            for language, choice in choice_by_language.items()
        ]
        lines = [
            "Classify scores above these thresholds as local. An unlisted language uses the threshold of `all`.",
            *format_table(["", "Threshold", "Precision", "Recall"], rows),
            "The rates are measured on held-out training articles, against weak labels.",
        ]
        below_target = [
            language for language, choice in choice_by_language.items() if choice["precision"] < target_precision
        ]
        if below_target:
            lines.append(f"No threshold reaches a precision of {target_precision:g} for: {', '.join(below_target)}.")
        summary = {"languages": choice_by_language, "below_target": below_target}
        return ThresholdReport(summary, lines, ("--target-precision", str(target_precision)))


def _format_rates(group: GroupRates) -> str:
    rates = (group["precision"], group["recall"], group["f1"], group["auc"])
    return " ".join(_format_rate(rate["value"]) for rate in rates)


def _format_rate(value: float | None) -> str:
    return "  -  " if value is None else f"{value:.3f}"
