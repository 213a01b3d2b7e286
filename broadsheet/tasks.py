"""The registry of tasks. A task is one binary classification problem, such as `ads`.

Shared code has no branches on a task's name: it looks up the `TaskSpec` in `TASKS` and calls the classes that the spec
names. A task's models are registered separately, in `models.registry`.
"""

from dataclasses import dataclass
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from broadsheet.annotation.items import ItemStore
    from broadsheet.evaluation.evaluator import Evaluator
    from broadsheet.export.exporter import Exporter
    from broadsheet.predictions.store import PredictionStore
    from broadsheet.workspace.schemas import TableSpec
    from broadsheet.workspace.workspace import Workspace


@dataclass(frozen=True, kw_only=True)
class TaskSpec:
    """Everything that the commands need to know about one task, apart from its models.

    A *row* is what a model scores, and an *item* is what a person annotates: a box and its page, or an article and the
    same article. Code is named as "module:name" and imported on use, so that `--help` imports no task.

    Attributes:
        name: The key in `TASKS`. It is stored in model manifests and names the task's file in `picks/`.
        target_noun: What the task's models find, for messages.
        row_noun: The plural for rows. It is also the key of the row count in `score --json`.
        positive_noun: The word for a count of positive rows, and its key in `score --json`.
        item_noun: The singular for an item.
        class_names: The adjectives for the positive and the negative class.
        keep_choices: The values of `export --keep`, with the default first.
        tables: A tuple of `TableSpec`: the tables whose rows `status` counts. An export cannot write into them.
        item_store: A subclass of `broadsheet.annotation.items.ItemStore`.
        prediction_store: A subclass of `broadsheet.predictions.store.PredictionStore`.
        evaluator: A subclass of `broadsheet.evaluation.evaluator.Evaluator`.
        exporter: A subclass of `broadsheet.export.exporter.Exporter`.
        summary_formatter: A subclass of `jobs.summaries.SummaryFormatter`.
        max_audit_draw_size: The maximum number of items that one draw adds to the audit sample.
        max_queue_shard_count: The maximum number of scored shards that a review queue samples.
        low_latency: Whether `broadsheet.Model` optimizes for small batches, as a server needs.
    """

    name: str
    target_noun: str
    row_noun: str
    positive_noun: str
    item_noun: str
    class_names: tuple[str, str]
    keep_choices: tuple[str, ...]
    tables: str
    item_store: str
    prediction_store: str
    evaluator: str
    exporter: str
    summary_formatter: str
    max_audit_draw_size: int = 200
    max_queue_shard_count: int = 8
    low_latency: bool = False

    def load_tables(self) -> tuple[TableSpec, ...]:
        """Import and return the tables that `tables` names."""
        return resolve_name(self.tables)

    def open_item_store(self, workspace: Workspace) -> ItemStore:
        """Return the task's items in `workspace`."""
        return resolve_name(self.item_store)(workspace)

    def load_prediction_store_class(self) -> type[PredictionStore]:
        """Import and return the class that `prediction_store` names."""
        return resolve_name(self.prediction_store)

    def open_prediction_store(self, workspace: Workspace, model_name: str, model_id: str) -> PredictionStore:
        """Return the predictions in `labels/MODEL_NAME/MODEL_ID` of `workspace`."""
        return self.load_prediction_store_class()(workspace, model_name, model_id)

    def load_evaluator_class(self) -> type[Evaluator[Any]]:
        """Import and return the class that `evaluator` names."""
        return resolve_name(self.evaluator)

    def load_exporter_class(self) -> type[Exporter]:
        """Import and return the class that `exporter` names."""
        return resolve_name(self.exporter)


ADS = TaskSpec(
    name="ads",
    target_noun="advertisements",
    row_noun="boxes",
    positive_noun="ads",
    item_noun="page",
    class_names=("advertisement", "editorial"),
    keep_choices=("editorial", "ad"),
    tables="broadsheet.ads.items:TABLES",
    item_store="broadsheet.ads.items:PageItemStore",
    prediction_store="broadsheet.ads.predictions:PagePredictionStore",
    evaluator="broadsheet.ads.evaluation:AdsEvaluator",
    exporter="broadsheet.ads.export.exporter:AdsExporter",
    summary_formatter="jobs.ads.summaries:AdsSummaryFormatter",
    max_audit_draw_size=50,
    max_queue_shard_count=48,
)
LOCAL_NEWS = TaskSpec(
    name="local",
    target_noun="local news",
    row_noun="articles",
    positive_noun="local",
    item_noun="article",
    class_names=("local", "other"),
    keep_choices=("local",),
    tables="broadsheet.local_news.items:TABLES",
    item_store="broadsheet.local_news.items:ArticleItemStore",
    prediction_store="broadsheet.local_news.predictions:ArticlePredictionStore",
    evaluator="broadsheet.local_news.evaluation:LocalNewsEvaluator",
    exporter="broadsheet.local_news.export:LocalNewsExporter",
    summary_formatter="jobs.local_news.summaries:LocalNewsSummaryFormatter",
    low_latency=True,
)
TASKS = {task.name: task for task in (ADS, LOCAL_NEWS)}
