"""Training batches for a detector that is not frozen: annotated scans for the tower, and OCR boxes for the members."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from itertools import repeat

import numpy as np

from broadsheet.ads.box_spool import SpooledPage
from broadsheet.ads.ground_truth.region_targets import RegionGroundTruth
from broadsheet.ads.split import LabelledPage
from broadsheet.errors import BroadsheetError
from models.ads.batches import build_idle_batch
from models.ads.context import batches as context_batches
from models.ads.context.preprocessing import ContextPreprocessor
from models.ads.detector.views import AnnotatedScan, collate_views, draw_window, swap_advertisements
from models.ads.preprocessing import decode_training_page
from models.ads.recipe import AdsRecipe
from models.recipes.schema import TrainingConfig
from models.training.batches import BatchBuilders, TrainingBatch

MAX_CACHED_SCANS = 4096  # Per worker; 1.5 GB at the size of ads-base.
SCANS_PER_BOX_PAGE = 16  # The members need far fewer views than the tower.


def count_steps_per_epoch(pages: Sequence[LabelledPage], config: TrainingConfig) -> int:
    """Return the number of steps in which the tower sees `config.views` views of each scan, on average."""
    scan_count = sum(bool(page["image_uri"]) for page in pages)
    if not scan_count:
        raise BroadsheetError("no training page has a scan, so the page tower cannot train; pass network.freeze=[page]")
    return math.ceil(scan_count * config.views / config.batch_size)


def generate_batch_builders(
    pages: Sequence[SpooledPage],
    preprocessor: ContextPreprocessor,
    recipe: AdsRecipe,
    steps: range,
    rank: int,
    worker_count: int,
) -> BatchBuilders:
    """Yield, for each of `steps`, a function that builds the batch of the worker `rank`.

    Each page must have the key `region_truth`. Where that is None, the scan's ground truth comes from `boxes`.
    """
    config = recipe.training
    steps_per_epoch = count_steps_per_epoch(pages, config)
    scanned_pages = [page for page in pages if page["image_uri"]]
    scan_indices = np.array(_compute_balanced_indices(scanned_pages))

    @lru_cache(MAX_CACHED_SCANS)
    def load_scan(index: int) -> AnnotatedScan:
        page = scanned_pages[index]
        ground_truth = page["region_truth"] or RegionGroundTruth.from_boxes(page["read_boxes"]())
        pixels = decode_training_page(preprocessor, page).page_image[0]
        return AnnotatedScan(pixels, ground_truth)

    def build_batch(step: int, build_box_batch: Callable[[], TrainingBatch]) -> TrainingBatch:
        scans, windows = [], []
        for lane in range(rank, config.batch_size, worker_count):
            rng = np.random.default_rng([config.seed, step, lane])
            scan, donor = map(load_scan, rng.choice(scan_indices, 2).tolist())
            scans.append(swap_advertisements(scan, donor, rng))
            windows.append(draw_window(rng))
        scan_weights = np.full(len(scans), 1 / config.batch_size, np.float32)
        box_batch = build_box_batch()
        inputs = {**box_batch.inputs, **collate_views(scans, windows), "scan_weights": scan_weights}
        return replace(box_batch, inputs=inputs, epoch=step // steps_per_epoch)

    box_batch_builders = _generate_box_batch_builders(pages, preprocessor, recipe, steps, rank, worker_count)
    for step, build_box_batch in zip(steps, box_batch_builders, strict=True):
        yield partial(build_batch, step, build_box_batch)


def _generate_box_batch_builders(
    pages: Sequence[SpooledPage],
    preprocessor: ContextPreprocessor,
    recipe: AdsRecipe,
    steps: range,
    rank: int,
    worker_count: int,
) -> BatchBuilders:
    """Return the builders of the members' batches, which contain no scans.

    The tower fits its training scans almost perfectly, so that members with scans would learn to ignore the text.
    """
    box_pages: list[SpooledPage] = [{**page, "image_uri": None} for page in pages if page["labelled_box_count"]]
    if not box_pages:
        return repeat(partial(build_idle_batch, preprocessor, recipe.network.members, 0), len(steps))
    batch_size = math.ceil(recipe.training.batch_size / SCANS_PER_BOX_PAGE)
    box_config = recipe.training.model_copy(update={"batch_size": batch_size})
    box_recipe = recipe.model_copy(update={"training": box_config})
    balanced_pages = [box_pages[index] for index in _compute_balanced_indices(box_pages)]
    return context_batches.generate_batch_builders(balanced_pages, preprocessor, box_recipe, steps, rank, worker_count)


def _compute_balanced_indices(pages: Sequence[LabelledPage]) -> list[int]:
    """Return indices of `pages`, repeated so that a collection's frequency grows with the square root of its size."""
    sizes = Counter(page["collection"] for page in pages)
    repetitions = {collection: round(math.sqrt(max(sizes.values()) / size)) for collection, size in sizes.items()}
    return [index for index, page in enumerate(pages) for _ in range(repetitions[page["collection"]])]
