import subprocess
import sys
from pkgutil import resolve_name

import pytest

from models import registry
from models.artifacts.directory import ModelDirectory
from models.core.network import Network
from models.inference.task import ScoringTask
from models.recipes.schema import Recipe
from models.registry import MODEL_TASKS, NETWORKS
from models.training.task import TrainingTask

NETWORK_SPECS = [*NETWORKS.values(), *(spec.detector for spec in NETWORKS.values() if spec.detector)]


@pytest.mark.parametrize("spec", NETWORK_SPECS, ids=lambda spec: spec.network_class.partition(":")[2])
def test_network_spec_names_a_task_and_existing_code(spec):
    assert spec.task in MODEL_TASKS
    assert issubclass(resolve_name(spec.network_class), Network)
    for name in filter(None, (spec.preprocessor_class, spec.batch_generator, spec.step_counter)):
        assert callable(resolve_name(name))


@pytest.mark.parametrize("kind", NETWORKS)
def test_config_class_defaults_to_its_registered_kind(kind):
    assert registry.get_config_class(kind).model_fields["kind"].default == kind


@pytest.mark.parametrize("task", MODEL_TASKS)
def test_task_spec_names_subclasses_of_the_extension_points(task):
    assert issubclass(registry.get_recipe_class(task), Recipe)
    assert issubclass(registry.get_directory_class(task), ModelDirectory)
    assert issubclass(registry.get_training_task_class(task), TrainingTask)
    assert issubclass(registry.get_scoring_task_class(task), ScoringTask)


def test_code_for_drivers_and_decoding_tasks_does_not_import_torch():
    program = """
import sys
from pkgutil import resolve_name
import ray_app.scoring.stages
from models.registry import MODEL_TASKS, NETWORKS
names = [name for spec in MODEL_TASKS.values() for name in vars(spec).values()]
for spec in NETWORKS.values():
    for variant in filter(None, (spec, spec.detector)):
        names += [variant.config_class, variant.preprocessor_class, variant.step_counter]
for name in filter(None, names):
    resolve_name(name)
    assert "torch" not in sys.modules, name
"""
    subprocess.run([sys.executable, "-c", program], check=True)
