"""The model card of an ads model."""

from typing import TYPE_CHECKING

from broadsheet.ads.ground_truth.label_origins import DELIVERY_WARNING, format_label_origins
from broadsheet.evaluation.metrics import DEFAULT_THRESHOLD
from models.ads.recipe import AdsNetworkConfig
from models.artifacts.directory import RECIPE_FILE

if TYPE_CHECKING:
    from models.ads.training_task import AdsTrainSummary

SPLIT_HEADINGS = {"training": "Training pages", "held_out": "Held-out pages", "validation": "Validation pages"}


def build_model_card(config: AdsNetworkConfig, summary: AdsTrainSummary) -> list[str]:
    """Return the Markdown paragraphs of the model card."""
    return [
        f"A Broadsheet model, `{summary.model_id}`, which scores each box of a newspaper page. A box with a score "
        f"above {DEFAULT_THRESHOLD} is an advertisement. Run it with `broadsheet score DIRECTORY`.",
        "## Training",
        f"The model was trained for {summary.epochs:.2f} epochs on {summary.training_boxes:,} boxes of "
        f"{summary.training_pages:,} pages, with the settings in `{RECIPE_FILE}`. {_format_calibration(summary)} "
        "The licences of its backbones apply to its weights.",
        _format_backbones(config),
        "## Labels",
        *_format_label_paragraphs(summary.label_origins),
        "## Validation",
        f"{_format_validation(summary)} Expect more errors on titles, periods and OCR engines that are not in the "
        "training set.",
    ]


def _format_calibration(summary: AdsTrainSummary) -> str:
    if not summary.held_out:
        return "No training pages were held out, so it has the weights of the last step and is not calibrated."
    return (
        f"{summary.held_out_pages:,} held-out pages were used to select the weights of step {summary.best_step:,} "
        "and to calibrate the scores."
    )


def _format_backbones(config: AdsNetworkConfig) -> str:
    backbones = {tower: getattr(config, tower) for tower in config.TOWERS}
    return "\n".join(f"- {tower}: `{backbone}`" for tower, backbone in backbones.items() if backbone)


def _format_label_paragraphs(origins_by_split: dict[str, dict[str, int]]) -> list[str]:
    list_items = [
        f"- {SPLIT_HEADINGS[split]}: {format_label_origins(origins)}"
        for split, origins in origins_by_split.items()
        if origins
    ]
    paragraphs = ["\n".join(list_items)]
    if any("delivery" in origins for origins in origins_by_split.values()):
        paragraphs.append(
            f"{DELIVERY_WARNING} A model that trains on those labels learns the same omissions. "
            "`broadsheet evaluate` reports the rates of each label origin separately."
        )
    return paragraphs


def _format_validation(summary: AdsTrainSummary) -> str:
    if not summary.validation:
        return "There were no validation pages, so the model's error rates are unknown."
    origins = format_label_origins(summary.label_origins["validation"])
    return f"On {summary.validation_pages:,} pages outside the training set ({origins}): {summary.validation}."
