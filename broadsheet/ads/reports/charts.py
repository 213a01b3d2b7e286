"""Renders the charts of the evaluation report as SVG."""

import io
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Literal

import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter, ScalarFormatter

if TYPE_CHECKING:
    from broadsheet.ads.evaluation import AdsModelResult


def render_evaluation_charts(models: Sequence[AdsModelResult]) -> dict[str, bytes]:
    """Return the charts of an evaluation by caption, with one line per model."""
    plot_by_caption: dict[str, Callable[[Axes, AdsModelResult], None]] = {
        "Sensitivity against text length": partial(_plot_by_text_length, "sensitivity"),
        "Specificity against text length": partial(_plot_by_text_length, "specificity"),
        "ROC": _plot_roc_curve,
        "Calibration: on the diagonal, scores are true probabilities": _plot_calibration,
    }
    names = [model["name"] for model in models]
    return {caption: _render_chart(plot, models, names) for caption, plot in plot_by_caption.items()}


@matplotlib.style.context(["tableau-colorblind10", {"text.parse_math": False, "axes.grid": True, "grid.alpha": 0.3}])
def _render_chart[T](plot: Callable[[Axes, T], None], series: Sequence[T], legend_names: list[str]) -> bytes:
    """Return an SVG chart for which `plot` draws one line per element of `series`."""
    figure = Figure(figsize=(5.4, 3.6), layout="constrained")
    axes = figure.subplots()
    for line_data in series:
        plot(axes, line_data)
    axes.set_ylim(*np.clip(axes.get_ylim(), 0, 1))  # The margins would extend a rate's axis beyond 100%.
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.legend(axes.lines, legend_names)
    svg = io.BytesIO()
    figure.savefig(svg, format="svg")
    return svg.getvalue()


def _plot_by_text_length(rate_name: Literal["sensitivity", "specificity"], axes: Axes, model: AdsModelResult) -> None:
    rows = [row for row in model["by_text_length"] if row[rate_name] is not None]
    axes.plot([row["at_least"] for row in rows], np.array([row[rate_name] for row in rows]), marker="o", clip_on=False)
    axes.set_xscale("symlog", linthresh=1, linscale=0.4)
    axes.xaxis.set_major_formatter(ScalarFormatter())
    axes.set(xlabel="Boxes with at least this many characters", ylabel=rate_name.capitalize())


def _plot_roc_curve(axes: Axes, model: AdsModelResult) -> None:
    # An empty line keeps the legend aligned with the models.
    curve = model["roc"] or {"false_positive_rate": [], "sensitivity": []}
    axes.plot(curve["false_positive_rate"], curve["sensitivity"], clip_on=False)
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.set(xlabel="Editorial boxes classified as advertisements", ylabel="Sensitivity", xlim=(0, 1))


def _plot_calibration(axes: Axes, model: AdsModelResult) -> None:
    bins = model["calibration"]["bins"]
    axes.plot([row["mean_score"] for row in bins], [row["ad_share"] for row in bins], marker="o", clip_on=False)
    # The diagonal is a collection, so that the legend, which lists `axes.lines`, omits it.
    axes.add_collection(LineCollection([[(0, 0), (1, 1)]], colors="grey", linestyles="dotted"))
    axes.set(xlabel="Score", ylabel="Share of advertisements", xlim=(0, 1))
