import pytest

from broadsheet.annotation.items import ItemStore
from broadsheet.evaluation.evaluator import Evaluator
from broadsheet.export.exporter import Exporter
from broadsheet.predictions.store import PredictionStore
from broadsheet.tasks import TASKS
from broadsheet.workspace.workspace import Workspace
from jobs.summaries import SummaryFormatter, create_summary_formatter
from models.registry import MODEL_TASKS


def test_both_registries_have_the_same_tasks():
    assert set(TASKS) == set(MODEL_TASKS)


@pytest.mark.parametrize("task", TASKS.values(), ids=TASKS)
def test_every_dotted_name_resolves_to_its_extension_point(task, tmp_path):
    workspace = Workspace(str(tmp_path))
    assert isinstance(task.open_item_store(workspace), ItemStore)
    assert isinstance(task.open_prediction_store(workspace, "model", "id"), PredictionStore)
    assert issubclass(task.load_evaluator_class(), Evaluator)
    assert issubclass(task.load_exporter_class(), Exporter)
    assert isinstance(create_summary_formatter(task.name), SummaryFormatter)


@pytest.mark.parametrize("task", TASKS.values(), ids=TASKS)
def test_item_store_agrees_with_its_spec(task, tmp_path):
    item_store = task.open_item_store(Workspace(str(tmp_path)))
    assert task.name == item_store.TASK
    assert item_store.TABLE in task.load_tables()
