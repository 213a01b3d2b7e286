"""Augmentation of training pages, which simulates other scanners, periods and OCR engines."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date
from random import Random

import numpy as np
from PIL import Image, ImageEnhance, ImageOps

from broadsheet.ads.imaging.geometry import compute_bounding_box, normalize_rectangle
from models.ads.preprocessing import Box, get_box_rectangle

# The probability of each augmentation, per page.
DROP_SCAN_PROBABILITY = 0.1
DROP_TEXT_PROBABILITY = 0.1
DROP_DATE_PROBABILITY = 0.5
BITONAL_PROBABILITY = 0.15
MIRROR_PROBABILITY = 0.5
MERGE_PROBABILITY = 0.35
SPLIT_PROBABILITY = 0.15

WINDOW_SCALE_RANGE = 0.6, 1.2  # Relative to the page's width and height.
MERGED_AREA_LIMIT_RANGE = 0.02, 0.3  # Each page draws the maximum area of a merged box, as a fraction of the page.
MAX_MERGE_ATTEMPTS_PER_BOX = 4
MERGE_NEIGHBOUR_COUNT = 6  # A box merges with one of this many nearest boxes.
WORDS_PER_SPLIT = 12  # A box may be split once for every this many words.
MAX_SPLIT_PIECES = 4


class LabelledBox(Box):
    """A training box. `label` is 1 for an advertisement, 0 for editorial content and None if it is unknown."""

    label: int | None


@dataclass(frozen=True)
class PageView:
    """A training page with a decoded greyscale scan, before or after augmentation."""

    scan: Image.Image | None
    issue_date: date | None
    boxes: list[LabelledBox]


def augment_page(page: PageView, size: tuple[int, int], rng: Random) -> PageView:
    """Return a random view of `page`, whose scan is resized to `size` (width and height)."""
    boxes = _merge_or_split_boxes(page.boxes, rng)
    scan = page.scan
    if scan is not None:
        draw = rng.random()
        if draw < DROP_SCAN_PROBABILITY:
            scan = None
        elif draw < DROP_SCAN_PROBABILITY + DROP_TEXT_PROBABILITY:
            boxes = [{**box, "text": None} for box in boxes]
    scan, boxes = _crop_random_window(scan, boxes, size, rng)
    issue_date = None if rng.random() < DROP_DATE_PROBABILITY else page.issue_date
    if scan is not None:
        scan = _adjust_tone(scan, rng)
    return PageView(scan, issue_date, boxes)


def _merge_or_split_boxes(boxes: list[LabelledBox], rng: Random) -> list[LabelledBox]:
    draw = rng.random()
    if draw < MERGE_PROBABILITY:
        return _merge_boxes(boxes, rng)
    if draw < MERGE_PROBABILITY + SPLIT_PROBABILITY:
        return [piece for box in boxes for piece in _split_box(box, rng)]
    return boxes


def _merge_boxes(boxes: list[LabelledBox], rng: Random) -> list[LabelledBox]:
    """Merge the boxes of random rectangles that contain one label only.

    Some OCR engines output a whole advertisement as one block.
    """
    boxes = list(boxes)
    max_area = rng.uniform(*MERGED_AREA_LIMIT_RANGE)
    centres = np.array([_compute_centre(box) for box in boxes])
    labels = np.array([box["label"] for box in boxes])
    is_kept = np.ones(len(boxes), bool)
    for _ in range(rng.randint(1, MAX_MERGE_ATTEMPTS_PER_BOX) * len(boxes)):
        first = rng.choice(np.flatnonzero(is_kept))
        distances = np.where(is_kept, np.abs(centres - centres[first]).sum(axis=1), np.inf)
        neighbour_count = min(is_kept.sum(), MERGE_NEIGHBOUR_COUNT)
        second = rng.choice(np.argsort(distances)[:neighbour_count])
        x, y, width, height = compute_bounding_box([get_box_rectangle(boxes[first]), get_box_rectangle(boxes[second])])
        is_inside = is_kept & ((centres >= (x, y)) & (centres <= (x + width, y + height))).all(axis=1)
        if width * height <= max_area and (labels[is_inside] == labels[first]).all():
            boxes[first] = _join_boxes([boxes[index] for index in np.flatnonzero(is_inside)], boxes[first]["label"])
            centres[first] = _compute_centre(boxes[first])
            is_kept[is_inside] = False
            is_kept[first] = True
    return [boxes[index] for index in np.flatnonzero(is_kept)]


def _join_boxes(boxes: list[LabelledBox], label: int | None) -> LabelledBox:
    x, y, width, height = compute_bounding_box([get_box_rectangle(box) for box in boxes])
    text = " ".join(box["text"] for box in boxes if box["text"])
    return {"x": x, "y": y, "width": width, "height": height, "text": text, "label": label}


def _split_box(box: LabelledBox, rng: Random) -> Iterator[LabelledBox]:
    """Yield a random number of horizontal strips of `box`, with its words divided evenly between them."""
    words = (box["text"] or "").split()
    piece_count = rng.randint(1, min(len(words) // WORDS_PER_SPLIT + 1, MAX_SPLIT_PIECES))
    height = box["height"] / piece_count
    for index in range(piece_count):
        start = len(words) * index // piece_count
        end = len(words) * (index + 1) // piece_count
        yield {**box, "y": box["y"] + index * height, "height": height, "text": " ".join(words[start:end])}


def _crop_random_window(
    scan: Image.Image | None, boxes: list[LabelledBox], size: tuple[int, int], rng: Random
) -> tuple[Image.Image | None, list[LabelledBox]]:
    """Return the scan of a window around a random box, and the boxes whose centres lie in the window.

    The window may be smaller or larger than the page, and may be mirrored.
    """
    scale = rng.uniform(*WINDOW_SCALE_RANGE)
    is_mirrored = rng.random() < MIRROR_PROBABILITY
    window_width = scale * rng.uniform(0.9, 1.1)
    window_height = scale * rng.uniform(0.9, 1.1)
    anchor_x, anchor_y = _compute_centre(rng.choice(boxes))
    left = _draw_window_start(anchor_x, window_width, rng)
    top = _draw_window_start(anchor_y, window_height, rng)
    right, bottom = left + window_width, top + window_height

    visible_boxes: list[LabelledBox] = []
    for box in boxes:
        centre_x, centre_y = _compute_centre(box)
        if left <= centre_x <= right and top <= centre_y <= bottom:
            offset_x = right - box["x"] - box["width"] if is_mirrored else box["x"] - left
            rectangle = offset_x, box["y"] - top, box["width"], box["height"]
            x, y, width, height = normalize_rectangle(rectangle, window_width, window_height)
            visible_boxes.append({**box, "x": x, "y": y, "width": width, "height": height})

    if scan is not None:
        scan = _crop_scan(scan, left, top, right, bottom).resize(size, Image.Resampling.BILINEAR)
        if is_mirrored:
            scan = ImageOps.mirror(scan)
    return scan, visible_boxes


def _draw_window_start(anchor: float, length: float, rng: Random) -> float:
    """Return the start of a random interval of `length` that contains `anchor`, and lies in [0, 1] or covers it."""
    min_start, max_start = sorted((0, 1 - length))
    return rng.uniform(max(min_start, anchor - length), min(max_start, anchor))


def _crop_scan(scan: Image.Image, left: float, top: float, right: float, bottom: float) -> Image.Image:
    """Crop `scan` to edges that are given as fractions of it, and keep at least one pixel."""
    left_pixel, top_pixel = round(left * scan.width), round(top * scan.height)
    right_pixel = max(round(right * scan.width), left_pixel + 1)
    bottom_pixel = max(round(bottom * scan.height), top_pixel + 1)
    return scan.crop((left_pixel, top_pixel, right_pixel, bottom_pixel))


def _adjust_tone(scan: Image.Image, rng: Random) -> Image.Image:
    """Return `scan` binarized at a random threshold, or with a random contrast."""
    if rng.random() < BITONAL_PROBABILITY:
        threshold = rng.randint(130, 190)
        return ImageOps.autocontrast(scan, 1).point(lambda level: 255 if level > threshold else 0)
    return ImageEnhance.Contrast(scan).enhance(rng.uniform(0.7, 1.3))


def _compute_centre(box: Box) -> tuple[float, float]:
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2
