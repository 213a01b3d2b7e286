"""Random views of annotated scans: their geometry is drawn on the CPU. This module does not import torch."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from PIL import Image

from broadsheet.ads.ground_truth.region_targets import ADVERTISEMENT_INDEX, RegionGroundTruth
from models.core.inputs import Inputs

WHOLE_PAGE_PROBABILITY, MIRROR_PROBABILITY = 0.2, 0.5
MIN_WINDOW, MAX_WINDOW, MAX_STRETCH = 0.6, 1.25, 0.12  # Relative to the page.
MIN_REGION_SIZE = 0.004  # Relative to the window. A region that is smaller after cropping is dropped.
SWAP_PROBABILITY = 0.25
MAX_SWAP_SCALE = 1.5  # Along each axis, between an advertisement and its replacement.


@dataclass(frozen=True)
class AnnotatedScan:
    """A preprocessed scan and its regions."""

    pixels: np.ndarray  # [height, width, 1], uint8.
    ground_truth: RegionGroundTruth

    def get_ad_rectangles(self) -> np.ndarray:
        """Return the left, top, right and bottom of each advertisement, in whole pixels."""
        height, width, _ = self.pixels.shape
        regions = self.ground_truth.regions
        corners = regions[regions[:, 4] == ADVERTISEMENT_INDEX, :4]
        rectangles = (corners * (width, height, width, height)).round().astype(int)
        return rectangles[(rectangles[:, 2:] > rectangles[:, :2]).all(axis=1)]


def swap_advertisements(scan: AnnotatedScan, donor: AnnotatedScan, rng: np.random.Generator) -> AnnotatedScan:
    """Return `scan` with some advertisements replaced by ones of similar size from `donor`.

    The content of an advertisement then cannot be memorized together with the page around it.
    """
    pixels = scan.pixels.copy()
    height, width, _ = pixels.shape
    regions = scan.ground_truth.regions
    sources = donor.get_ad_rectangles()
    source_sizes = np.log(sources[:, 2:] - sources[:, :2])
    for left, top, right, bottom in scan.get_ad_rectangles():
        if rng.random() >= SWAP_PROBABILITY:
            continue
        mismatches = np.abs(source_sizes - np.log([right - left, bottom - top])).max(axis=1)
        candidates = sources[mismatches <= np.log(MAX_SWAP_SCALE)]
        if not len(candidates):
            continue
        source_left, source_top, source_right, source_bottom = rng.choice(candidates)
        content = Image.fromarray(donor.pixels[source_top:source_bottom, source_left:source_right, 0])
        pixels[top:bottom, left:right, 0] = content.resize((right - left, bottom - top), Image.Resampling.BILINEAR)
        centres = (regions[:, :2] + regions[:, 2:4]) / 2 * (width, height)
        is_covered = ((centres > (left, top)) & (centres < (right, bottom))).all(axis=1)
        regions = regions[~is_covered | (regions[:, 4] == ADVERTISEMENT_INDEX)]
    return AnnotatedScan(pixels, replace(scan.ground_truth, regions=regions))


def draw_window(rng: np.random.Generator) -> np.ndarray:
    """Return a window's x, y, width and height. It lies in the page or covers it. A negative width mirrors it."""
    size = np.ones(2)
    if rng.random() >= WHOLE_PAGE_PROBABILITY:
        size = np.exp(rng.uniform(np.log(MIN_WINDOW), np.log(MAX_WINDOW)) + rng.uniform(-MAX_STRETCH, MAX_STRETCH, 2))
    start = rng.random(2) * (1 - size)
    if rng.random() < MIRROR_PROBABILITY:
        start[0] += size[0]
        size[0] = -size[0]
    return np.concatenate([start, size])


def collate_views(scans: Sequence[AnnotatedScan], windows: Sequence[np.ndarray]) -> Inputs:
    """Return the arrays from which `DetectorNetwork` trains its tower, with rectangles relative to the windows."""
    regions, mask_rectangles = [], []
    for scan, window in zip(scans, windows, strict=True):
        cropped = _crop_rectangles(scan.ground_truth.regions, window)
        sizes = cropped[:, 2:4] - cropped[:, :2]
        order = np.argsort(-sizes.prod(axis=1))
        regions.append(cropped[order][sizes[order].min(axis=1) >= MIN_REGION_SIZE])
        mask_rectangles.append(_crop_rectangles(scan.ground_truth.mask_rectangles, window))
    return {
        "scans": np.stack([scan.pixels for scan in scans]),
        "windows": np.array(windows, np.float32),
        "regions": _stack_with_padding(regions),
        "is_annotated": np.stack([scan.ground_truth.is_annotated for scan in scans]),
        "mask_rectangles": _stack_with_padding(mask_rectangles),
    }


def _crop_rectangles(rectangles: np.ndarray, window: np.ndarray) -> np.ndarray:
    """Return `rectangles` (left, top, right, bottom and a label) clipped to `window`, as fractions of it."""
    corners = ((rectangles[:, :4].reshape(-1, 2, 2) - window[:2]) / window[2:]).clip(0, 1)
    return np.column_stack([corners.min(axis=1), corners.max(axis=1), rectangles[:, 4]])


def _stack_with_padding(arrays: Sequence[np.ndarray]) -> np.ndarray:
    """Stack arrays of rectangles, padded with zeros to the largest count, which is at least 1."""
    stacked = np.zeros((len(arrays), max(1, *map(len, arrays)), 5), np.float32)
    for index, array in enumerate(arrays):
        stacked[index, : len(array)] = array
    return stacked
