"""Training batches of single boxes.

Each epoch shuffles the pages, and divides their boxes into `training.batch_size` sequences of equal length, called
lanes. A step takes the next box of every lane, so that it does not depend on the worker count. Each lane belongs to
one worker, which decodes only the pages of its lanes, each once.
"""

import math
from collections.abc import Sequence
from functools import lru_cache, partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from broadsheet.ads.box_spool import SpooledPage
from broadsheet.ads.split import LabelledPage, count_boxes
from models.ads.batches import build_idle_batch
from models.ads.preprocessing import DecodedPage, PagePreprocessor, collate_page_inputs, decode_training_page
from models.ads.recipe import AdsRecipe
from models.recipes.schema import TrainingConfig
from models.training.batches import BatchBuilders, TrainingBatch

SHUFFLE_WINDOW_PAGES = 4  # A lane shuffles the boxes of this many pages together, and caches their scans.


def count_steps_per_epoch(pages: Sequence[LabelledPage], config: TrainingConfig) -> int:
    """Return the number of steps in which the network sees each labelled box once."""
    return math.ceil(count_boxes(pages) / config.batch_size)


def plan_lanes(box_counts: Sequence[int], config: TrainingConfig, epoch: int) -> list[np.ndarray]:
    """Return each lane's boxes for `epoch` in order, as rows of a page index and a box index within that page."""
    rng = np.random.default_rng([config.seed, epoch])
    page_order = rng.permutation(len(box_counts)).astype(np.int32)
    # Both arrays have one element per box, in `page_order`. A page's rank is its position in that order.
    box_indices = np.concatenate([rng.permutation(box_counts[index]).astype(np.int32) for index in page_order])
    page_ranks = np.repeat(np.arange(len(page_order), dtype=np.int32), np.asarray(box_counts)[page_order])
    lanes = []
    for positions in np.array_split(np.arange(len(box_indices), dtype=np.int32), config.batch_size):
        lane_ranks = page_ranks[positions]
        windows = (lane_ranks - lane_ranks[:1]) // SHUFFLE_WINDOW_PAGES
        shuffled_positions = positions[np.lexsort((rng.random(len(positions)), windows))]
        page_indices = page_order[page_ranks[shuffled_positions]]
        lanes.append(np.stack([page_indices, box_indices[shuffled_positions]], axis=1))
    return lanes


def generate_batch_builders(
    pages: Sequence[SpooledPage],
    preprocessor: PagePreprocessor,
    recipe: AdsRecipe,
    steps: range,
    rank: int,
    worker_count: int,
) -> BatchBuilders:
    """Yield, for each of `steps`, a function that builds the batch of the worker `rank`."""
    config = recipe.training
    steps_per_epoch = count_steps_per_epoch(pages, config)

    def load_page(page_index: int) -> tuple[DecodedPage, pa.Table]:
        page = pages[page_index]
        return decode_training_page(preprocessor, page), page["read_boxes"]().filter(pc.field("label").is_valid())

    # One cache for each lane of this worker.
    page_loaders = [lru_cache(SHUFFLE_WINDOW_PAGES)(load_page) for _ in range(rank, config.batch_size, worker_count)]

    def build_batch(epoch: int, step_in_epoch: int, lanes: list[np.ndarray]) -> TrainingBatch:
        parts, labels = [], []
        for lane, load_cached_page in zip(lanes[rank::worker_count], page_loaders, strict=True):
            if step_in_epoch < len(lane):
                page_index, box_index = lane[step_in_epoch].tolist()
                decoded_page, labelled_boxes = load_cached_page(page_index)
                (box,) = labelled_boxes.slice(box_index, 1).to_pylist()
                parts.append(decoded_page.build_inputs([box]))
                labels.append(box["label"])
        if not parts:
            return build_idle_batch(preprocessor, 1, epoch)
        step_box_count = sum(step_in_epoch < len(lane) for lane in lanes)
        weights = np.full((len(labels), 1), 1 / step_box_count, np.float32)
        return TrainingBatch(collate_page_inputs(parts), np.array(labels, np.float32), weights, epoch)

    for step in steps:
        epoch, step_in_epoch = divmod(step, steps_per_epoch)
        if step_in_epoch == 0 or step == steps.start:
            lanes = plan_lanes([page["labelled_box_count"] for page in pages], config, epoch)
        yield partial(build_batch, epoch, step_in_epoch, lanes)
