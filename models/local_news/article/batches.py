"""Training batches of articles. The articles of a step do not depend on the worker count."""

import math
from functools import partial

import numpy as np

from broadsheet.local_news.split import TRAINING
from models.local_news.article.dataset import ArticleDataset
from models.local_news.article.preprocessing import collate_article_inputs
from models.local_news.recipe import LocalNewsRecipe
from models.training.batches import BatchBuilders, TrainingBatch

SORT_WINDOW_BATCHES = 16  # The articles of this many batches are sorted by length together, which avoids most padding.
MAX_RELATIVE_WEIGHT = 10  # Relative to the mean, so that a few articles in a rare language cannot dominate training.


def generate_batch_builders(
    dataset: ArticleDataset, recipe: LocalNewsRecipe, steps: range, rank: int, worker_count: int
) -> BatchBuilders:
    """Yield, for each of `steps`, a function that builds the batch of the worker `rank`."""
    config = recipe.training
    settings = recipe.articles
    row_indices = np.flatnonzero(dataset.rows["part"] == TRAINING)
    targets = dataset.rows["target"][row_indices]
    weights = compute_balanced_weights(dataset.rows["language"][row_indices], targets > 0.5, settings.balance)
    smoothed_targets = targets + settings.label_smoothing * (0.5 - targets)
    steps_per_epoch = math.ceil(len(row_indices) / config.batch_size)

    def build_batch(
        epoch: int, learning_rate_scale: float, step_indices: np.ndarray, is_dropped: np.ndarray
    ) -> TrainingBatch:
        indices = step_indices[rank::worker_count]
        if len(indices):
            batch_weights = (weights[indices, None] / config.batch_size).astype(np.float32)
        else:  # The other workers wait for this one's gradients, so it runs one article with zero weight.
            indices = step_indices[:1]
            batch_weights = np.zeros((1, 1), np.float32)
        inputs = collate_article_inputs([dataset.build_inputs(row_indices[indices], is_dropped[indices])])
        return TrainingBatch(inputs, smoothed_targets[indices], batch_weights, epoch, learning_rate_scale)

    for step in steps:
        epoch, step_in_epoch = divmod(step, steps_per_epoch)
        if step_in_epoch == 0 or step == steps.start:
            rng = np.random.default_rng([config.seed, epoch])
            is_dropped = dataset.draw_dropped_fields(row_indices, settings, rng)
            lengths = (dataset.rows["sizes"][row_indices] * ~is_dropped).sum(axis=1)
            epoch_batches = _plan_batches(lengths, config.batch_size, rng)
        warm_up_factor = min((step + 1) / (settings.warm_up + 1), 1)
        decay_within_epoch = config.decay ** (step_in_epoch / steps_per_epoch)
        yield partial(build_batch, epoch, warm_up_factor * decay_within_epoch, epoch_batches[step_in_epoch], is_dropped)


def compute_balanced_weights(languages: np.ndarray, is_local: np.ndarray, balance: float) -> np.ndarray:
    """Return a weight per article, with mean 1, that offsets the size of its group of equal language and class.

    With `balance` 0, all articles have equal weights. With 1, all groups do, up to `MAX_RELATIVE_WEIGHT`.
    """
    _, language_indices = np.unique(languages, return_inverse=True)
    group_indices = 2 * language_indices + is_local
    weights = np.bincount(group_indices)[group_indices] ** -float(balance)
    weights = (weights / weights.mean()).clip(max=MAX_RELATIVE_WEIGHT)
    return weights / weights.mean()


def _plan_batches(lengths: np.ndarray, batch_size: int, rng: np.random.Generator) -> list[np.ndarray]:
    """Divide the indices of `lengths` into batches of similar length, and return those in random order."""
    order = rng.permutation(len(lengths))
    windows = np.arange(len(order)) // (batch_size * SORT_WINDOW_BATCHES)
    order = order[np.lexsort((lengths[order], windows))]
    batches = np.split(order, range(batch_size, len(order), batch_size))
    return [batches[index] for index in rng.permutation(len(batches))]
