"""Opens the prediction stores of the models that a workspace lists. The model directories are not needed."""

from dataclasses import dataclass

from broadsheet.errors import BroadsheetError
from broadsheet.predictions.model_index import ModelEntry, read_model_index
from broadsheet.predictions.store import PredictionStore
from broadsheet.tasks import TASKS
from broadsheet.workspace.workspace import Workspace


@dataclass(frozen=True)
class ListedModel:
    """A model of the workspace's model index, with its predictions."""

    name: str  # NAME, or NAME@MODEL_ID if another model has the same name.
    task: str
    store: PredictionStore

    @classmethod
    def from_entry(cls, workspace: Workspace, entry: ModelEntry) -> ListedModel:
        """Open the predictions of `entry`, which comes from the model index of `workspace`."""
        store = TASKS[entry.task].open_prediction_store(workspace, entry.base_name, entry.model_id)
        return cls(entry.name, entry.task, store)


def list_models(workspace: Workspace) -> list[ListedModel]:
    """Return every model that is stored in `workspace` or has predictions there, sorted by name."""
    return [ListedModel.from_entry(workspace, entry) for entry in read_model_index(workspace.root).models]


def get_listed_model(workspace: Workspace, name: str, task: str | None = None) -> ListedModel:
    """Return the model that is listed as `name`, or whose NAME@MODEL_ID equals `name`.

    Raises:
        BroadsheetError: If there is no such model, or `task` is given and is not the model's task.
    """
    index = read_model_index(workspace.root)
    entry = index.find_model(name)
    if entry and task in (None, entry.task):
        return ListedModel.from_entry(workspace, entry)
    if name in index.manifest_errors:
        raise BroadsheetError(index.manifest_errors[name])
    available_names = ", ".join(model.name for model in index.models if task in (None, model.task))
    task_clause = f" for the task {task!r}" if task else ""
    raise BroadsheetError(f"there is no model {name}{task_clause}; available models: {available_names or 'none'}")


def open_prediction_store(workspace: Workspace, name: str, task: str) -> PredictionStore:
    """Return the predictions of the model `name`. Raises `BroadsheetError` as `get_listed_model` does."""
    return get_listed_model(workspace, name, task).store
