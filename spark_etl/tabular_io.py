"""Reads users' table files in Spark tasks, and records the outcome of each file."""

import json
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypedDict, cast

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from broadsheet.errors import BroadsheetError, InvalidFileError
from broadsheet.tabular.batch import InputBatch
from broadsheet.tabular.column_mapping import ColumnSpec, ReadOptions
from broadsheet.tabular.reader import TableFile
from broadsheet.workspace import hashing, parquet
from broadsheet.workspace.records import RejectRecord
from broadsheet.workspace.schemas import INGEST_REJECTS_TABLE
from broadsheet.workspace.workspace import Workspace
from spark_etl.dataframes import checkpoint_dataframe, flat_map_items

FILE_OUTCOME_SCHEMA = pa.schema(
    {
        "uri": pa.string(),
        "failed": pa.bool_(),
        "rows": pa.int64(),
        "rejected": pa.int64(),
        "reason": pa.string(),
        "columns": pa.string(),
        "unread_columns": pa.list_(pa.string()),
        "nulled_values": pa.string(),
    }
)


class FileOutcome(TypedDict):
    """The result of reading one file: a row of `FILE_OUTCOME_SCHEMA`."""

    uri: str
    failed: bool  # Whether the whole file was rejected.
    rows: int  # The count of accepted rows.
    rejected: int  # The count of rejected rows.
    reason: str | None  # The reason of the first reject.
    columns: str  # The description of the column mapping.
    unread_columns: list[str]
    nulled_values: str  # A JSON object with the count of invalid optional values by column.


@dataclass(frozen=True)
class ReadSummary:
    """The totals over a job's files. A rejected file counts only in `rejected_files` and `first_reject`."""

    files: int
    rows: int
    rejected_rows: int
    rejected_files: int
    first_reject: str | None
    columns: list[str]  # The distinct descriptions of the files' column mappings.
    unread_columns: list[str]  # Input columns that were not read, over all files.
    nulled_values: dict[str, int]  # By column: invalid optional values that became null.

    @classmethod
    def from_outcomes(cls, outcomes: Sequence[FileOutcome], has_stored_files: bool = False) -> ReadSummary:
        """Return the totals of `outcomes`.

        Args:
            has_stored_files: Whether the job has further files, which it skipped because they are already stored.

        Raises:
            BroadsheetError: If all of the job's files were rejected.
        """
        failures = [outcome for outcome in outcomes if outcome["failed"]]
        successes = [outcome for outcome in outcomes if not outcome["failed"]]
        rejects = [f"{outcome['uri']}: {outcome['reason']}" for outcome in failures or successes if outcome["reason"]]
        first_reject = min(rejects, default=None)
        if failures and not successes and not has_stored_files:
            raise BroadsheetError(f"no file could be read ({first_reject})")
        nulled_values: Counter[str] = Counter()
        for outcome in successes:
            nulled_values.update(json.loads(outcome["nulled_values"]))
        return cls(
            files=len(successes),
            rows=sum(outcome["rows"] for outcome in successes),
            rejected_rows=sum(outcome["rejected"] for outcome in successes),
            rejected_files=len(failures),
            first_reject=first_reject,
            columns=sorted({outcome["columns"] for outcome in successes}),
            unread_columns=sorted({name for outcome in successes for name in outcome["unread_columns"]}),
            nulled_values=dict(sorted(nulled_values.items())),
        )


@contextmanager
def record_file_outcome(workspace: Workspace | None, file: TableFile) -> Iterator[FileOutcome]:
    """Yield the outcome of `file`. The body reads the file and sets `rows`, and the other keys are set on exit.

    The file is rejected if the body raises `InvalidFileError`, which is suppressed, or leaves `rows` at 0. If
    `workspace` is given, the file's rejects replace those that are stored from an earlier run.
    """
    outcome = FileOutcome(
        uri=file.uri, failed=False, rows=0, rejected=0, reason=None, columns="", unread_columns=[], nulled_values="{}"
    )
    try:
        yield outcome
        rejects = file.rejects.to_records()
        if not outcome["rows"]:
            detail = f"; {rejects[0]['reason']}" if rejects else ""
            raise InvalidFileError(f"the file has no usable row{detail}")
    except InvalidFileError as error:
        outcome["failed"] = True
        rejects = [RejectRecord(uri=file.uri, stage="ingest", reason=str(error))]
    outcome["rejected"] = file.rejects.count
    outcome["reason"] = rejects[0]["reason"] if rejects else None
    outcome["columns"] = file.mapping_description
    outcome["unread_columns"] = file.unread_columns
    outcome["nulled_values"] = json.dumps(file.nulled_values)
    if workspace:
        reject_rows = parquet.build_table(rejects, INGEST_REJECTS_TABLE.schema)
        workspace.write_table(INGEST_REJECTS_TABLE, hashing.compute_digest(file.uri), reject_rows)


def read_files(
    spark: SparkSession,
    workspace: Workspace | None,
    options_by_uri: Mapping[str, ReadOptions],
    column_spec: ColumnSpec,
    convert_batch: Callable[[InputBatch], pa.Table],
    schema: pa.Schema,
) -> tuple[DataFrame, ReadSummary]:
    """Read the files of `options_by_uri` in Spark tasks, and return their rows and the totals.

    The DataFrame has the columns of `schema`, and `file`: the index of the row's file in `options_by_uri`. It has no
    rows of a file that was rejected, even if the error came after some valid batches.

    Args:
        workspace: The workspace in which to store the rejects, or None to only count them.
        convert_batch: Returns the accepted rows of a batch as a table of `schema`.
    """
    outcome_type = pa.struct(FILE_OUTCOME_SCHEMA)
    # A task has only one output, so each file's data rows are followed by one row that contains its outcome.
    task_schema = pa.schema([*schema, ("file", pa.int32()), ("outcome", outcome_type)])

    def read_file(indexed_uri: tuple[int, str]) -> Iterator[pa.Table]:
        index, uri = indexed_uri
        file = TableFile(uri, column_spec, options_by_uri[uri])
        with record_file_outcome(workspace, file) as outcome:
            for table in map(convert_batch, file):
                outcome["rows"] += len(table)
                table = table.append_column("file", pa.repeat(index, len(table)))
                yield table.append_column("outcome", pa.nulls(len(table), outcome_type))
        yield parquet.build_table([{"file": index, "outcome": outcome}], task_schema)

    task_rows = checkpoint_dataframe(flat_map_items(spark, list(enumerate(options_by_uri)), read_file, task_schema))
    outcome_rows = task_rows.where("outcome is not null").select("file", "outcome").collect()
    outcome_by_index = {row["file"]: cast(FileOutcome, row["outcome"].asDict()) for row in outcome_rows}
    failed_indices = [index for index, outcome in outcome_by_index.items() if outcome["failed"]]
    data_rows = task_rows.where(F.col("outcome").isNull() & ~F.col("file").isin(failed_indices)).drop("outcome")
    return data_rows, ReadSummary.from_outcomes(list(outcome_by_index.values()))
