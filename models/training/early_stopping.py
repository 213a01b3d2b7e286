"""Early stopping on the held-out loss."""

import math
from dataclasses import dataclass, field

from torch import Tensor


@dataclass
class EarlyStopping:
    """Records the held-out evaluations of a training run, and keeps the weights of the best one."""

    losses: list[tuple[int, float]] = field(default_factory=list)  # The step and the loss of each evaluation.
    weights: dict[str, Tensor] = field(default_factory=dict)  # The state dict at `step`.

    @property
    def step(self) -> int | None:
        """The earliest step with the lowest loss, or None before the first evaluation."""
        if not self.losses:
            return None
        best_step, _ = min(self.losses, key=lambda evaluation: evaluation[1])
        return best_step

    def record_evaluation(self, step: int, loss: float, weights: dict[str, Tensor]) -> None:
        """Record the `loss` after `step`, and keep `weights` if it is the lowest so far."""
        self.losses.append((step, loss if math.isfinite(loss) else math.inf))  # Half precision may overflow.
        if self.step == step:
            self.weights = weights

    def should_stop(self, max_stale_evaluations: int) -> bool:
        """Return whether at least `max_stale_evaluations` evaluations have followed the best one."""
        best_step = self.step or 0
        return sum(step > best_step for step, _ in self.losses) >= max_stale_evaluations
