"""The output of a scorer, and its accepted error. This module does not import torch."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from broadsheet.errors import BroadsheetError
from broadsheet.evaluation.calibration import compute_sigmoid

# The accepted relative error of an optimized runtime's output. Rounding errors stay well below it.
MAX_RELATIVE_ERROR = {"fp32": 0.01, "fp16": 0.2, "bf16": 0.2}


def compute_relative_error(actual: np.ndarray, expected: np.ndarray) -> float:
    """Return the norm of the difference, as a fraction of the norm of `expected`."""
    return float(np.linalg.norm(actual - expected)) / max(float(np.linalg.norm(expected)), 1e-6)


@dataclass(frozen=True)
class Predictions:
    """A network's output for a sequence of parts."""

    logits: np.ndarray  # [rows, members], where a row is a box or an article.
    regions: list[np.ndarray]  # For each part with a scan, as `Network.decode_regions` returns them, without padding.

    @classmethod
    def from_outputs(cls, logits: np.ndarray, padded_regions: np.ndarray | None) -> Predictions:
        """Remove the padding from `padded_regions`, which is None without a detector.

        Raises:
            BroadsheetError: If a logit is not finite.
        """
        if not np.isfinite(logits).all():
            raise BroadsheetError(
                "the model's logits are not finite, even in fp32; train it again with a lower training.learning_rate"
            )
        if padded_regions is None:
            return cls(logits, [])
        return cls(logits, [regions[regions[:, -1] > 0] for regions in padded_regions])

    @property
    def scores(self) -> np.ndarray:
        """The probability of the positive class for each row: the sigmoid of the members' mean logit."""
        return compute_sigmoid(self.logits.mean(axis=1))

    @classmethod
    def concatenate(cls, batches: Sequence[Predictions]) -> Predictions:
        """Merge the predictions of consecutive `batches`."""
        logits = np.concatenate([batch.logits for batch in batches])
        return cls(logits, [regions for batch in batches for regions in batch.regions])
