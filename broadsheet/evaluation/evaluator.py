"""The base class with which `evaluate` measures the models of one task."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypedDict

from broadsheet.evaluation.metrics import RateEstimate
from broadsheet.predictions.store import PredictionStore
from broadsheet.workspace.workspace import Workspace


class RateRecord(TypedDict):
    """A `RateEstimate` as it is stored in JSON: a rate and the bounds of its 95% interval."""

    value: float | None
    low: float | None
    high: float | None


def build_rate_record(rate: RateEstimate) -> RateRecord:
    """Convert `rate` to its JSON form."""
    return RateRecord(value=rate.value, low=rate.low, high=rate.high)


@dataclass(frozen=True)
class EvaluatedModel[Store: PredictionStore, TrainingSet, Thresholds]:
    """What an evaluator needs of one model. The type parameters depend on the task."""

    name: str  # Unique among the evaluated models.
    store: Store
    training_set: TrainingSet  # The result of `read_training_set` of the model directory.
    thresholds: Thresholds | None  # The result of `read_thresholds` of the model directory.


@dataclass(frozen=True)
class EvaluationOptions:
    """The values of the options of `evaluate`."""

    threshold: float
    include_trained: bool  # Whether to also measure on the items that a model trained on.
    target_precision: float


class Evaluator[Result: Mapping[str, object]](ABC):
    """Measures one or more models of a task on the same ground truth. Each task has a subclass.

    `evaluate` creates an instance and calls `select_shards`. It scores those shards with every model, and then calls
    `compute_result` and `render_report`.
    """

    def __init__(
        self, workspace: Workspace, models: Sequence[EvaluatedModel[Any, Any, Any]], options: EvaluationOptions
    ) -> None:
        self.workspace = workspace
        self.models = models
        self.options = options

    @abstractmethod
    def select_shards(self) -> set[str]:
        """Select the items to measure on, and return the names of their shards.

        Raises:
            NoEvaluationDataError: If there is no usable ground truth. `compare` then reports label changes only.
        """

    @abstractmethod
    def compute_result(self) -> Result:
        """Return the metrics, which are stored as JSON and printed by `--json`.

        The result must have the key `models`: a list with the `name` and `model_id` of each model, in order.
        """

    @abstractmethod
    def render_report(self, result: Result) -> str:
        """Return `result` as a self-contained HTML document."""
