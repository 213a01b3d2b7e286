"""The state that all requests of the review app share: each task's catalog, and the list of models."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from broadsheet.annotation import audit
from broadsheet.errors import MissingFileError
from broadsheet.predictions.lookup import list_models
from broadsheet.predictions.store import PredictionStore
from broadsheet.tasks import TASKS
from broadsheet.workspace.catalog import Catalog
from broadsheet.workspace.filters import NO_FILTER
from broadsheet.workspace.workspace import Workspace


class ReviewService:
    """Caches a workspace's catalogs and models between calls of `reload`."""

    def __init__(self, workspace: Workspace, read_training_set: Callable[[str], Any] = lambda _: None) -> None:
        """`read_training_set` returns what the model of a given name trained on, or None if that is unknown."""
        self.workspace = workspace
        self._read_training_set = read_training_set
        self._catalogs = {name: Catalog(task.open_item_store(workspace)) for name, task in TASKS.items()}
        self._catalog_refreshes: dict[str, Future[Catalog]] = {}
        self._refresh_executor = ThreadPoolExecutor(1)
        self._prediction_stores: dict[tuple[str, str], PredictionStore] = {}

    def reload(self) -> dict[str, list[str]]:
        """List the models again, mark the catalogs as outdated, and return the model names by task name."""
        self._catalog_refreshes = {
            task_name: refresh for task_name, refresh in self._catalog_refreshes.items() if not refresh.done()
        }
        models = list_models(self.workspace)
        self._prediction_stores = {(model.task, model.name): model.store for model in models}
        return {task_name: [model.name for model in models if model.task == task_name] for task_name in TASKS}

    def find_prediction_store(self, task_name: str, model_name: str | None) -> PredictionStore | None:
        """Return the predictions of `model_name`, or None if the task has no model of that name."""
        if not model_name:
            return None
        if (task_name, model_name) not in self._prediction_stores:
            self.reload()
        return self._prediction_stores.get((task_name, model_name))

    def select_audit_sample(self, task_name: str, model_name: str) -> tuple[PredictionStore, audit.AuditSample]:
        """Return the predictions of `model_name`, and the audit items on which they can be measured.

        Raises:
            MissingFileError: If the task has no model `model_name`.
        """
        predictions = self.find_prediction_store(task_name, model_name)
        if predictions is None:
            raise MissingFileError(f"there is no model {model_name}; reload the browser tab")
        catalog = self.refresh_catalog(task_name).result()
        return predictions, audit.select_usable_items(catalog, self._read_training_set(model_name))

    def estimate_error_rates(self, task_name: str, model_name: str, threshold: float) -> audit.AuditResult:
        """Return the error rates that an export of the whole workspace would report."""
        predictions, sample = self.select_audit_sample(task_name, model_name)
        catalog = self.refresh_catalog(task_name).result()
        return audit.estimate_error_rates(catalog, predictions, sample, threshold, NO_FILTER)

    def refresh_catalog(self, task_name: str) -> Future[Catalog]:
        """Refresh the task's catalog in the background, at most once between calls of `reload`."""
        refresh = self._catalog_refreshes.get(task_name)
        if refresh is None:
            refresh = self._refresh_executor.submit(self._catalogs[task_name].refresh)
            self._catalog_refreshes[task_name] = refresh
        return refresh

    def get_partial_catalog(self, task_name: str) -> Catalog:
        """Return the task's catalog without waiting for a refresh that is in progress."""
        return self._catalogs[task_name]
