"""Renders the charts of the share report as SVG.

Each title has its own chart, and its name is in the HTML caption, where the browser wraps it and selects its font.
"""

import io
from typing import TYPE_CHECKING

import matplotlib.style
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from broadsheet.ads.ad_shares import Unit

if TYPE_CHECKING:
    from broadsheet.ads.export.shares import GroupShares, ShareSummary

MAX_CHART_COUNT = 24
MIN_AXIS_LIMIT = 0.01
# The legend in shares.html has the same colours and markers.
STYLE_BY_UNIT: dict[Unit, tuple[str, str]] = {"area": ("#0072b2", "o"), "words": ("#d55e00", "s")}


def render_share_charts(summary: ShareSummary) -> dict[str | None, bytes]:
    """Return a chart of the shares per year by title, for the largest titles that have at least 2 years."""
    years_by_title: dict[str | None, list[GroupShares]] = {}
    for group in summary.by_year:
        if group.year:
            years_by_title.setdefault(group.title, []).append(group)
    largest_groups = sorted(summary.by_title, key=lambda group: -group.amounts["pages"])
    titles = [group.title for group in largest_groups if len(years_by_title.get(group.title, ())) > 1]
    return {
        title: _render_chart(groups) for title, groups in years_by_title.items() if title in titles[:MAX_CHART_COUNT]
    }


@matplotlib.style.context({"axes.grid": True, "grid.alpha": 0.3, "axes.spines.top": False, "axes.spines.right": False})
def _render_chart(groups: list[GroupShares]) -> bytes:
    """Return the chart of one title: a line for each unit's predicted share, and a bar for each corrected one."""
    figure = Figure(figsize=(3.8, 2.2), layout="constrained")
    axes = figure.subplots()
    years = [group.year or 0 for group in groups]
    for unit, (colour, marker) in STYLE_BY_UNIT.items():
        shares = [group.shares[unit] for group in groups]
        predicted_shares = np.array([share.predicted for share in shares], float)
        axes.plot(years, predicted_shares, color=colour, marker=marker, markersize=4, clip_on=False)
        for year, share in zip(years, shares, strict=True):
            if share.corrected:
                axes.vlines(year, share.corrected.low, share.corrected.high, color=colour, alpha=0.3, linewidth=7)
    axes.set_ylim(0, np.clip(1.1 * axes.dataLim.ymax, MIN_AXIS_LIMIT, 1))
    axes.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=int(axes.get_ylim()[1] <= 0.025)))
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, steps=[1, 2, 5, 10]))
    axes.ticklabel_format(axis="x", useOffset=False)
    svg = io.BytesIO()
    figure.savefig(svg, format="svg")
    return svg.getvalue()
