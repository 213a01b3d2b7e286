"""The model registry: a `NetworkSpec` for each `network.kind` of a recipe, and a `ModelTaskSpec` for each task.

Classes and functions are given as "module:attribute" and imported on use with `pkgutil.resolve_name`, because the
training driver and the decoding tasks must not import torch. `broadsheet/tasks.py` registers the parts of a task that
need no model.
"""

from dataclasses import dataclass
from pkgutil import resolve_name
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from models.artifacts.directory import ModelDirectory
    from models.core.network import Network
    from models.inference.task import ScoringTask
    from models.recipes.schema import NetworkConfig, Recipe
    from models.training.task import TrainingTask


@dataclass(frozen=True)
class NetworkSpec:
    """The implementation of one kind of network.

    Only the classes of `task` call `preprocessor_class`, `batch_generator` and `step_counter`, so the task defines
    their signatures, and a task with a single network may omit them.

    Attributes:
        task: The key in `MODEL_TASKS`.
        config_class: A subclass of `NetworkConfig`: the schema of the recipe's `network` section.
        network_class: A subclass of `Network`.
        preprocessor_class: The class that converts the task's rows to the network's inputs.
        batch_generator: The function that yields one worker's `BatchBuilders`.
        step_counter: The function that returns the number of steps per epoch.
        openvino_scorer_class: A subclass of `OpenVinoScorer`. Without one, only the towers run in OpenVINO.
        detector: The spec that replaces this one if `config.detects_regions` is true.
    """

    task: str
    config_class: str
    network_class: str
    preprocessor_class: str = ""
    batch_generator: str = ""
    step_counter: str = ""
    openvino_scorer_class: str = ""
    detector: NetworkSpec | None = None


@dataclass(frozen=True)
class ModelTaskSpec:
    """The classes through which the trainer and the scorer use one task. Their base classes document each hook.

    Attributes:
        directory_class: A subclass of `ModelDirectory`, which reads the task's files in a model directory.
        training_task_class: A subclass of `TrainingTask`.
        scoring_task_class: A subclass of `ScoringTask`.
        recipe_class: `Recipe`, or a subclass that adds sections.
    """

    directory_class: str
    training_task_class: str
    scoring_task_class: str
    recipe_class: str = "models.recipes.schema:Recipe"


NETWORKS = {
    "kblab": NetworkSpec(
        task="ads",
        config_class="models.ads.recipe:KblabConfig",
        network_class="models.ads.kblab.network:KblabNetwork",
        preprocessor_class="models.ads.kblab.preprocessing:KblabPreprocessor",
        batch_generator="models.ads.kblab.batches:generate_batch_builders",
        step_counter="models.ads.kblab.batches:count_steps_per_epoch",
    ),
    "context": NetworkSpec(
        task="ads",
        config_class="models.ads.recipe:ContextConfig",
        network_class="models.ads.context.network:ContextNetwork",
        preprocessor_class="models.ads.context.preprocessing:ContextPreprocessor",
        batch_generator="models.ads.context.batches:generate_batch_builders",
        step_counter="models.ads.context.batches:count_steps_per_epoch",
        openvino_scorer_class="models.ads.context.openvino_scorer:ContextOpenVinoScorer",
        detector=NetworkSpec(
            task="ads",
            config_class="models.ads.recipe:ContextConfig",
            network_class="models.ads.detector.network:DetectorNetwork",
            preprocessor_class="models.ads.context.preprocessing:ContextPreprocessor",
            batch_generator="models.ads.detector.batches:generate_batch_builders",
            step_counter="models.ads.detector.batches:count_steps_per_epoch",
            openvino_scorer_class="models.ads.context.openvino_scorer:ContextOpenVinoScorer",
        ),
    ),
    "article": NetworkSpec(
        task="local",
        config_class="models.local_news.recipe:ArticleConfig",
        network_class="models.local_news.article.network:ArticleNetwork",
        preprocessor_class="models.local_news.article.preprocessing:ArticlePreprocessor",
        batch_generator="models.local_news.article.batches:generate_batch_builders",
    ),
}
DEFAULT_NETWORK_KIND = "kblab"  # For a recipe without network.kind.

MODEL_TASKS = {
    "ads": ModelTaskSpec(
        directory_class="models.ads.model_directory:AdsModelDirectory",
        training_task_class="models.ads.training_task:AdsTrainingTask",
        scoring_task_class="models.ads.scoring_task:AdsScoringTask",
        recipe_class="models.ads.recipe:AdsRecipe",
    ),
    "local": ModelTaskSpec(
        directory_class="models.local_news.model_directory:LocalNewsModelDirectory",
        training_task_class="models.local_news.training_task:LocalNewsTrainingTask",
        scoring_task_class="models.local_news.scoring_task:LocalNewsScoringTask",
        recipe_class="models.local_news.recipe:LocalNewsRecipe",
    ),
}


def get_network_spec(config: NetworkConfig) -> NetworkSpec:
    """Return the spec of `config.kind`, or its `detector` variant if `config` detects regions."""
    spec = NETWORKS[config.kind]
    if spec.detector and config.detects_regions:
        return spec.detector
    return spec


def get_network_class(config: NetworkConfig) -> type[Network]:
    """Return the network class for `config`. This imports torch."""
    return resolve_name(get_network_spec(config).network_class)


def get_config_class(kind: str) -> type[NetworkConfig]:
    """Return the schema of a recipe's `network` section for `kind`."""
    return resolve_name(NETWORKS[kind].config_class)


def get_recipe_class(task: str) -> type[Recipe]:
    """Return the schema of the recipes of `task`."""
    return resolve_name(MODEL_TASKS[task].recipe_class)


def get_directory_class(task: str) -> type[ModelDirectory]:
    """Return the class that reads the model directories of `task`."""
    return resolve_name(MODEL_TASKS[task].directory_class)


def get_training_task_class(task: str) -> type[TrainingTask]:
    """Return the class that implements the training hooks of `task`."""
    return resolve_name(MODEL_TASKS[task].training_task_class)


def get_scoring_task_class(task: str) -> type[ScoringTask]:
    """Return the class that implements the scoring hooks of `task`."""
    return resolve_name(MODEL_TASKS[task].scoring_task_class)
