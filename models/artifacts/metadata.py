"""Writes the files that describe a model's training: the recipe, the metrics, the thresholds and the model card."""

import json
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from models.artifacts.directory import METRICS_FILE, MODEL_CARD_FILE, RECIPE_FILE, THRESHOLDS_FILE
from models.recipes.schema import Recipe
from models.training.task import TrainSummary


def write_metadata(
    directory: Path, recipe: Recipe, summary: TrainSummary, thresholds: Any, card_paragraphs: Sequence[str]
) -> None:
    """Write the metadata files that the models of all tasks have.

    Args:
        directory: The local model directory.
        recipe: The recipe as it was trained.
        summary: The source of metrics.json.
        thresholds: A dataclass, or None.
        card_paragraphs: The Markdown paragraphs of the model card, below its title. Empty ones are omitted.
    """
    metrics = {key: value for key, value in asdict(summary).items() if key not in summary.UNSTORED_KEYS}
    paragraphs = [f"# {summary.name}", *filter(None, card_paragraphs)]
    contents = {
        RECIPE_FILE: recipe.to_yaml(),
        METRICS_FILE: json.dumps(metrics, indent=2, default=str),
        THRESHOLDS_FILE: json.dumps(asdict(thresholds) if thresholds else None),
        MODEL_CARD_FILE: "\n\n".join(paragraphs) + "\n",
    }
    for file_name, content in contents.items():
        (directory / file_name).write_text(content, encoding="utf-8")
