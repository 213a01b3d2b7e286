"""Counts a workspace's rows, rejects and predictions. It writes nothing and acquires no lease."""

import re
from collections import Counter
from dataclasses import dataclass
from typing import TypedDict

from broadsheet import storage
from broadsheet.ads.page_cache import get_cache_size
from broadsheet.predictions.lookup import ListedModel
from broadsheet.predictions.model_index import ModelEntry, read_model_index
from broadsheet.tasks import TASKS
from broadsheet.workspace import parquet
from broadsheet.workspace.schemas import REJECTS_TABLE, TableSpec
from broadsheet.workspace.workspace import Workspace

ROW_NUMBER_PREFIX = re.compile(r"^(?:row|line)s? [\d,]+: ")
DETAIL_SEPARATOR = re.compile(r": |; ")
VARIABLE_TEXT = re.compile(r"(?:s3:/|(?<= ))/.*|(?<= )'.*'|\S*\d\S*")  # A URI or path, a quoted value, or a number.


class ModelStatus(TypedDict):
    """The scoring progress of one model."""

    name: str
    task: str
    model_id: str
    labelled: int  # The count of rows that have a prediction.
    left: int  # The count of rows that have none yet.


class RejectCount(TypedDict):
    """The number of rejects that have the same stage and the same reason apart from its details."""

    stage: str
    reason: str
    count: int


@dataclass(frozen=True)
class WorkspaceStatus:
    """The summary that `broadsheet status` prints."""

    tables: dict[str, int]  # The row count of each non-empty table, by name.
    models: list[ModelStatus]
    rejects: list[RejectCount]  # In descending order of count.
    damaged_models: dict[str, str]  # The error of each model whose manifest is unreadable, by name.
    page_cache_bytes: int


def get_status(workspace: Workspace) -> WorkspaceStatus:
    """Return the row counts, the models' scoring progress, the reject counts and the cache size of `workspace`."""
    row_counts = {table.name: _count_rows(workspace, table) for task in TASKS.values() for table in task.load_tables()}
    model_index = read_model_index(workspace.root)
    return WorkspaceStatus(
        tables={name: row_count for name, row_count in row_counts.items() if row_count},
        models=_list_model_statuses(workspace, model_index.models),
        rejects=_count_rejects(workspace),
        damaged_models=model_index.manifest_errors,
        page_cache_bytes=get_cache_size(workspace),
    )


def _count_rows(workspace: Workspace, table: TableSpec) -> int:
    file_uris = (workspace.get_file_uri(table, name) for name in workspace.list_file_names(table))
    return sum(storage.map_concurrently(parquet.read_row_count, file_uris))


def _list_model_statuses(workspace: Workspace, entries: list[ModelEntry]) -> list[ModelStatus]:
    shards_by_task = {name: task.load_prediction_store_class().list_shards(workspace) for name, task in TASKS.items()}
    statuses = []
    for entry in entries:
        model = ListedModel.from_entry(workspace, entry)
        plan = model.store.plan_scoring(shards_by_task[model.task])
        status = ModelStatus(
            name=model.name,
            task=model.task,
            model_id=model.store.model_id,
            labelled=sum(scoring_task.scored_row_count for scoring_task in plan),
            left=sum(scoring_task.pending_row_count for scoring_task in plan),
        )
        statuses.append(status)
    return statuses


def _count_rejects(workspace: Workspace) -> list[RejectCount]:
    # macOS writes a ._NAME file beside each file on a volume without extended attributes.
    file_uris = (
        uri
        for uri in storage.walk_files(workspace.get_table_uri(REJECTS_TABLE))
        if uri.endswith(".parquet") and not storage.get_basename(uri).startswith(".")
    )
    total_counts = Counter[tuple[str, str]]()
    for file_counts in storage.map_concurrently(_count_file_rejects, file_uris):
        total_counts.update(file_counts)
    return [
        RejectCount(stage=stage, reason=reason, count=count) for (stage, reason), count in total_counts.most_common()
    ]


def _count_file_rejects(uri: str) -> Counter[tuple[str, str]]:
    """Return the reject count of the file `uri` by stage and generalized reason."""
    rejects = parquet.read_table(uri, REJECTS_TABLE.select("stage", "reason").schema).to_pylist()
    return Counter((reject["stage"], _generalize_reason(reject["reason"])) for reject in rejects)


def _generalize_reason(reason: str) -> str:
    """Return `reason` without the parts that vary by file: row numbers, details, paths, quoted values and numbers."""
    summary = DETAIL_SEPARATOR.split(ROW_NUMBER_PREFIX.sub("", reason))[0]
    return VARIABLE_TEXT.sub("...", summary)
