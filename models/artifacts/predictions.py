"""Opens a model's predictions for commands that do not need its weights."""

from dataclasses import dataclass
from typing import Any

from broadsheet.errors import ModelUnavailableError
from broadsheet.predictions.lookup import get_listed_model
from broadsheet.predictions.store import PredictionStore
from broadsheet.workspace.workspace import Workspace
from models.artifacts.directory import ModelDirectory


@dataclass(frozen=True)
class ModelPredictions:
    """A model's prediction store, and its directory if that can be found."""

    task: str
    store: PredictionStore
    model: ModelDirectory | None = None
    unavailable_reason: str | None = None  # Why `model` is None.

    def get_model(self) -> ModelDirectory:
        """Return the model's directory. Raises `ModelUnavailableError` if it was not found."""
        if self.model is None:
            raise ModelUnavailableError(self.unavailable_reason)
        return self.model

    def read_training_set(self) -> Any:
        """Return the result of `ModelDirectory.read_training_set`, or None if the directory was not found."""
        if self.model is None:
            return None
        return self.model.read_training_set()


def open_predictions(workspace: Workspace, name_or_location: str) -> ModelPredictions:
    """Open the predictions of any model that `status` lists, or of the model directory at a path or URI."""
    try:
        model = ModelDirectory.open(workspace.resolve_model_uri(name_or_location))
    except ModelUnavailableError as error:
        listed_model = get_listed_model(workspace, name_or_location)
        return ModelPredictions(listed_model.task, listed_model.store, unavailable_reason=str(error))
    return ModelPredictions(model.task, model.open_prediction_store(workspace), model)
