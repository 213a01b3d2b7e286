"""The model card of a local-news model."""

from typing import TYPE_CHECKING

from broadsheet.evaluation.metrics import DEFAULT_THRESHOLD
from models.artifacts.directory import RECIPE_FILE
from models.local_news.recipe import ArticleConfig

if TYPE_CHECKING:
    from models.local_news.training_task import LocalNewsTrainSummary


def build_model_card(config: ArticleConfig, summary: LocalNewsTrainSummary) -> list[str]:
    """Return the Markdown paragraphs of the model card."""
    return [
        f"A Broadsheet model, `{summary.model_id}`, which scores news articles. An article with a score above "
        f"{DEFAULT_THRESHOLD} is local news. Run it with `broadsheet score DIRECTORY` or `broadsheet serve DIRECTORY`.",
        "## Training",
        f"The model was trained for {summary.epochs:.2f} epochs on {summary.training_articles:,} weakly labelled "
        f"articles, with the settings in `{RECIPE_FILE}`. The licence of its encoder, `{config.text}`, applies to its "
        "weights.",
        _format_calibration(summary),
        "Weak labels do not give true error rates. `broadsheet evaluate` measures those on trusted labels.",
    ]


def _format_calibration(summary: LocalNewsTrainSummary) -> str:
    if not summary.held_out:
        return "No articles were held out, so it has the weights of the last step and is not calibrated."
    return (
        f"{summary.held_out_articles:,} held-out articles were used to select the weights of step "
        f"{summary.best_step:,} and to calibrate the scores. Against their weak labels: {summary.held_out}."
    )
