"""Training batches of whole, augmented pages. An epoch contains `training.views` views of each page."""

import math
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache, partial
from random import Random

import numpy as np
from PIL import Image

from broadsheet.ads.box_spool import SpooledPage
from broadsheet.ads.split import LabelledPage, count_boxes
from models.ads.batches import build_idle_batch
from models.ads.context.augmentation import PageView, augment_page
from models.ads.context.preprocessing import ContextPreprocessor
from models.ads.preprocessing import DecodedPage, collate_page_inputs, read_training_scan
from models.ads.recipe import AdsRecipe
from models.recipes.schema import TrainingConfig
from models.training.batches import BatchBuilders, TrainingBatch

MAX_CACHED_SCANS = 256  # Per worker.
MIN_ISSUES_PER_WEEKDAY = 4  # A weekday with fewer issues is hidden, because it would only identify those issues.


def count_steps_per_epoch(pages: Sequence[LabelledPage], config: TrainingConfig) -> int:
    """Return the number of steps in which the network sees `config.views` views of each page."""
    return math.ceil(len(pages) * config.views / config.batch_size)


def generate_batch_builders(
    pages: Sequence[SpooledPage],
    preprocessor: ContextPreprocessor,
    recipe: AdsRecipe,
    steps: range,
    rank: int,
    worker_count: int,
) -> BatchBuilders:
    """Yield, for each of `steps`, a function that builds the batch of the worker `rank`.

    A page's boxes have zero weight for the member that its `held_out_by` names.
    """
    config = recipe.training
    member_count = recipe.network.members
    steps_per_epoch = count_steps_per_epoch(pages, config)
    mean_step_box_count = config.batch_size * count_boxes(pages) / len(pages)
    issue_dates = {page["issue_date"] for page in pages}
    issue_counts = Counter(issue_date.weekday() for issue_date in issue_dates if issue_date)

    @lru_cache(MAX_CACHED_SCANS)
    def load_scan(page_index: int) -> Image.Image | None:
        return read_training_scan(preprocessor, pages[page_index])

    def draw_view(page_index: int, rng: Random) -> PageView:
        issue_date = pages[page_index]["issue_date"]
        if issue_date and issue_counts[issue_date.weekday()] < MIN_ISSUES_PER_WEEKDAY:
            issue_date = None
        page = PageView(load_scan(page_index), issue_date, pages[page_index]["read_boxes"]().to_pylist())
        return augment_page(page, preprocessor.config.canvas_size, rng)

    def build_batch(step: int, epoch: int, page_indices: list[int]) -> TrainingBatch:
        # Within a step, a page's weight is proportional to its box count. A step's weight grows only with the square
        # root of its box count, so that titles with few large boxes still influence training.
        step_box_count = count_boxes([pages[index] for index in page_indices])
        box_weight = 1 / math.sqrt(mean_step_box_count * step_box_count)
        parts, labels, weights = [], [], []
        for lane in range(rank, len(page_indices), worker_count):
            page_index = page_indices[lane]
            view = draw_view(page_index, Random(f"{config.seed} {step} {lane}"))
            decoded_page = DecodedPage(preprocessor, view.scan, view.issue_date)
            parts += [inputs for _, inputs in decoded_page.iter_parts(view.boxes)]
            labels += [box["label"] or 0 for box in view.boxes]
            weights.append(_compute_view_weights(pages[page_index], view, box_weight, member_count))
        if not parts:
            return build_idle_batch(preprocessor, member_count, epoch)
        inputs = collate_page_inputs(parts)
        return TrainingBatch(inputs, np.array(labels, np.float32), np.concatenate(weights, dtype=np.float32), epoch)

    for step in steps:
        epoch, step_in_epoch = divmod(step, steps_per_epoch)
        if step_in_epoch == 0 or step == steps.start:
            rng = np.random.default_rng([config.seed, epoch])
            page_order = np.concatenate([rng.permutation(len(pages)) for _ in range(config.views)]).tolist()
        start = step_in_epoch * config.batch_size
        yield partial(build_batch, step, epoch, page_order[start : start + config.batch_size])


def _compute_view_weights(page: SpooledPage, view: PageView, box_weight: float, member_count: int) -> np.ndarray:
    """Return the loss weights of `view`, [boxes, members]. Its labelled boxes share the weight of the whole `page`."""
    is_labelled = np.array([box["label"] is not None for box in view.boxes])
    is_training_member = np.arange(member_count) != page.get("held_out_by")
    return (
        np.outer(is_labelled, is_training_member) * box_weight * page["labelled_box_count"] / max(is_labelled.sum(), 1)
    )
