"""Rendering of a page's scan with its labelled boxes and regions drawn on it."""

import io
from collections.abc import Sequence
from typing import NamedTuple, NotRequired, ReadOnly

from PIL import Image, ImageDraw, ImageFont

from broadsheet.ads.imaging.geometry import Rectangle, scale_to_pixels
from broadsheet.workspace.records import RectangleFields


class OverlayBox(RectangleFields):
    """A box to draw. Labels are 1 for an advertisement and 0 for editorial content."""

    label: ReadOnly[int | None]
    truth: ReadOnly[NotRequired[int | None]]  # The ground truth, if `label` is a prediction.


class OverlayRegion(RectangleFields):
    """A region to outline."""

    category: ReadOnly[str]


class _LabelStyle(NamedTuple):
    caption: str
    colour: tuple[int, int, int]


# Vermilion, blue and green, which colour-blind readers can distinguish.
_LABEL_STYLES = {
    1: _LabelStyle("advertisement", (213, 94, 0)),
    0: _LabelStyle("editorial", (0, 114, 178)),
    None: _LabelStyle("no label", (0, 158, 115)),
}
FILL_ALPHA = 50
REGION_COLOUR = (90, 30, 130)
LEGEND_HEIGHT = 40
LEGEND_ENTRY_WIDTH = 200


def draw_labels(
    scan: Image.Image, boxes: Sequence[OverlayBox], file_format: str = "PNG", regions: Sequence[OverlayRegion] = ()
) -> bytes:
    """Return `scan` encoded in `file_format`, with `boxes` tinted by label, `regions` outlined and a legend below.

    A box is crossed out if its `truth` differs from its `label`.
    """
    canvas = Image.new("RGB", (scan.width, scan.height + LEGEND_HEIGHT), "white")
    canvas.paste(scan)
    draw = ImageDraw.Draw(canvas, "RGBA")
    for box in boxes:
        is_misclassified = box.get("truth", box["label"]) != box["label"]
        _draw_box(draw, _get_pixel_rectangle(box, scan), box["label"], is_crossed_out=is_misclassified)
    for region in regions:
        left, top, width, height = _get_pixel_rectangle(region, scan)
        draw.rectangle((left, top, left + width, top + height), outline=REGION_COLOUR, width=4)
        draw.text(
            (left + 6, top + 6), region["category"], "white", stroke_width=3, stroke_fill=REGION_COLOUR, font_size=16
        )
    legend_labels: list[int | None] = [1, 0]
    if any(box["label"] is None for box in boxes):
        legend_labels.append(None)
    _draw_legend(draw, legend_labels, top=scan.height)
    buffer = io.BytesIO()
    canvas.save(buffer, file_format)
    return buffer.getvalue()


def _get_pixel_rectangle(record: RectangleFields, scan: Image.Image) -> Rectangle:
    return scale_to_pixels((record["x"], record["y"], record["width"], record["height"]), scan.size)


def _draw_box(
    draw: ImageDraw.ImageDraw, rectangle: Rectangle, label: int | None, *, is_crossed_out: bool = False
) -> None:
    left, top, width, height = rectangle
    right, bottom = left + width, top + height
    colour = _LABEL_STYLES[label].colour
    draw.rectangle((left, top, right, bottom), fill=(*colour, FILL_ALPHA), outline=colour, width=2)
    if is_crossed_out:
        draw.line([(left, top), (right, bottom), (right, top), (left, bottom), (left, top)], fill="black", width=3)


def _draw_legend(draw: ImageDraw.ImageDraw, labels: list[int | None], top: int) -> None:
    font = ImageFont.load_default(18)
    for index, label in enumerate(labels):
        left = 30 + LEGEND_ENTRY_WIDTH * index
        _draw_box(draw, (left, top + 10, 20, 20), label)
        draw.text((left + 28, top + 20), _LABEL_STYLES[label].caption, fill="black", font=font, anchor="lm")
