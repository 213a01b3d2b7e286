"""Renders the HTML report of an evaluation on labelled boxes."""

from contextlib import suppress
from typing import TYPE_CHECKING

from PIL import Image

from broadsheet.ads.box_evaluation import PageErrors
from broadsheet.ads.ground_truth.label_origins import DELIVERY_WARNING
from broadsheet.ads.imaging.overlay import draw_labels
from broadsheet.ads.imaging.scans import load_scan
from broadsheet.ads.reports.charts import render_evaluation_charts
from broadsheet.errors import InvalidFileError
from broadsheet.evaluation.metrics import LABEL_ERROR_CONFIDENCE, RATE_NAMES
from broadsheet.reports.renderer import render_template

if TYPE_CHECKING:
    from broadsheet.ads.evaluation import AdsEvaluation

BLANK_PAGE_SIZE = (700, 1000)
MAX_SIDE_LENGTH = 1000  # In pixels.


def render_box_report(evaluation: AdsEvaluation) -> str:
    """Return `evaluation` as an HTML document, with charts and images of the worst pages."""
    return render_template(
        "ads",
        **evaluation,
        rate_names=RATE_NAMES,
        delivery_warning=DELIVERY_WARNING,
        label_error_confidence=LABEL_ERROR_CONFIDENCE,
        charts=render_evaluation_charts(evaluation["models"]),
        draw_page=_draw_page,
    )


def _draw_page(page: PageErrors) -> bytes:
    """Return a JPEG of the page's boxes on its scan, or on a blank image if the scan is absent or unreadable."""
    scan = Image.new("RGB", BLANK_PAGE_SIZE, "white")
    if page["image_uri"]:
        with suppress(InvalidFileError):
            scan = load_scan(page["image_uri"], MAX_SIDE_LENGTH)
    scan.thumbnail((MAX_SIDE_LENGTH, MAX_SIDE_LENGTH))
    return draw_labels(scan, page["boxes"], "JPEG")
