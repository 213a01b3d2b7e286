"""Describes an export's settings and error rates, in sentences that a paper's methods section can quote."""

from importlib.metadata import version

from broadsheet.annotation.audit import AuditResult
from broadsheet.evaluation.evaluator import RateRecord
from broadsheet.export.exporter import Exporter
from broadsheet.export.records import ExportCounts, ExportResults, ExportSettings
from broadsheet.export.request import ExportRequest
from broadsheet.tasks import TASKS
from broadsheet.workspace.filters import RowFilter


def build_settings(request: ExportRequest) -> ExportSettings:
    """Return the settings of `request` for its note. Their order is part of the export id."""
    settings = ExportSettings(
        broadsheet=version("broadsheet"),
        model=request.predictions.name if request.predictions else "",
        model_id=request.predictions.model_id if request.predictions else "",
        format=request.format,
        keep=request.keep,
        per=request.per,
        threshold=request.threshold,
        base_url=request.base_url,
        canvas=request.canvas,
        titles=request.row_filter.titles,
        first=request.row_filter.first,
        last=request.row_filter.last,
    )
    if request.categories:
        settings["categories"] = request.categories
    if request.predictions is None:
        del settings["model"]
        del settings["model_id"]
    return settings


def format_methods_note(
    exporter: Exporter,
    label_source: str,
    counts: ExportCounts,
    audit: AuditResult | None,
    results: ExportResults | None,
) -> str:
    """Return the content of OUT.note.txt. `audit` is None for an export without a model."""
    request = exporter.request
    release = f"Broadsheet {version('broadsheet')}"
    if audit is None:
        return f"Annotations of {exporter.task.target_noun} as people made them, exported with {release}.\n"
    subject = exporter.describe_input(counts)
    if request.row_filter:
        subject += f" ({_describe_filter(request.row_filter)})"
    sentences = [f"{subject} were classified with {release} and {label_source}", *exporter.describe_output()]
    if counts["rejected_pages"]:
        sentences.append(f"Pages excluded because they could not be processed: {counts['rejected_pages']:,}.")
    if counts["pages_without_ocr"]:
        sentences.append(f"Pages excluded because they have no OCR: {counts['pages_without_ocr']:,}.")
    paragraphs = [" ".join(sentences), format_audit(request, audit), *(results["paragraphs"] if results else ())]
    return "\n\n".join(paragraphs) + "\n"


def _describe_filter(row_filter: RowFilter) -> str:
    conditions = []
    if row_filter.titles:
        conditions.append(f"from {', '.join(row_filter.titles)}")
    if row_filter.first:
        conditions.append(f"dated on or after {row_filter.first}")
    if row_filter.last:
        conditions.append(f"dated on or before {row_filter.last}")
    return "; ".join(conditions)


def format_audit(request: ExportRequest, audit: AuditResult) -> str:
    """Return a paragraph with the error rates in `audit`, or with the reason why there are none."""
    item_noun = TASKS[request.task].item_noun
    if audit.get("training_set_unknown"):
        return (
            "Error rates are not measured: the model directory is unavailable, "
            f"so its training {item_noun}s are unknown."
        )
    if audit["used"]:
        sentences = _describe_error_rates(request, audit)
    elif audit["drawn"] > 0 and audit["finished"] == audit["drawn"]:
        sentences = [f"Error rates are not measured: no audit {item_noun} is usable for this export."]
    else:
        sentences = ["Error rates are not measured: finish the audit sample in `broadsheet review`."]
    if audit["trained_on"]:
        sentences.append(f"Audit {item_noun}s excluded because the model trained on them: {audit['trained_on']:,}.")
    pending_count = audit["drawn"] - audit["finished"]
    if pending_count:
        sentences.append(f"Audit {item_noun}s not counted yet, from the first unfinished one on: {pending_count:,}.")
    return " ".join(sentences)


def _describe_error_rates(request: ExportRequest, audit: AuditResult) -> list[str]:
    task = TASKS[request.task]
    group_noun = task.open_item_store(request.workspace).GROUP_COLUMN
    positive_class, negative_class = task.class_names
    sample_noun = task.item_noun if audit["used"] == 1 else f"{task.item_noun}s"
    unseen_clause = " that the model never trained on" if request.predictions and request.predictions.model_id else ""
    sentences = [
        f"Error rates were measured on a random audit sample of {audit['used']:,} {sample_noun}{unseen_clause}, "
        f"weighted by {group_noun} and decade, with 95% intervals in brackets.",
        f"The {group_noun}s and decades that it covers contain {audit['strata_share']:.0%} of these {task.item_noun}s.",
    ]
    for unit, rates in audit["rates"].items():
        sentences.append(
            f"Of {unit}, {_format_error_rate(rates['accuracy'])} were misclassified: "
            f"{_format_error_rate(rates['sensitivity'])} of the {positive_class} ones and "
            f"{_format_error_rate(rates['specificity'])} of the {negative_class} ones."
        )
    return sentences


def _format_error_rate(success_rate: RateRecord) -> str:
    """Format the complement of `success_rate`, with its interval if it has one."""
    if success_rate["value"] is None:
        return "an unknown fraction"
    error_rate = f"{1 - success_rate['value']:.1%}"
    if success_rate["low"] is None or success_rate["high"] is None:
        return error_rate
    return f"{error_rate} ({1 - success_rate['high']:.1%} to {1 - success_rate['low']:.1%})"
