"""Creates, partitions and checkpoints DataFrames, and runs Python functions in Spark tasks."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import batched
from typing import Any

import pyarrow as pa
from pyspark import StorageLevel
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.pandas.types import from_arrow_schema

from broadsheet.workspace import parquet

INPUT_SLICE_SIZE = 64  # One row may contain a whole shard, so only this many become Python objects at a time.
OUTPUT_BATCH_SIZE = 5000
MAX_ARROW_BATCH_SIZE = 1 << 16
MAX_ITEM_TASKS_PER_CORE = 8
MAX_PARTITIONS_PER_CORE = 100


def create_dataframe(spark: SparkSession, rows: Iterable[Mapping[str, object]], schema: pa.Schema) -> DataFrame:
    """Return a DataFrame of `rows`, which are in the driver's memory."""
    return spark.createDataFrame(parquet.build_table(rows, schema))


def create_empty_dataframe(spark: SparkSession, schema: pa.Schema) -> DataFrame:
    """Return a DataFrame that the optimizer knows to be empty, so that it removes the joins with it."""
    return create_dataframe(spark, [], schema).limit(0)


def flat_map_rows[InputRow](
    dataframe: DataFrame, function: Callable[[InputRow], Iterable[Mapping[str, object]]], schema: pa.Schema
) -> DataFrame:
    """Return the rows that `function` yields for each row of `dataframe`, computed in Spark tasks.

    Args:
        function: Receives one row as a dict, and yields dicts with the columns of `schema`.
    """

    def map_partition(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        output_rows = (output_row for row in _iterate_rows(batches) for output_row in function(row))
        for rows in batched(output_rows, OUTPUT_BATCH_SIZE, strict=False):
            yield pa.RecordBatch.from_pylist(rows, schema)

    return dataframe.mapInArrow(map_partition, from_arrow_schema(schema))


def _iterate_rows(batches: Iterable[pa.RecordBatch]) -> Iterator[Any]:
    for batch in batches:
        for offset in range(0, len(batch), INPUT_SLICE_SIZE):
            yield from batch.slice(offset, INPUT_SLICE_SIZE).to_pylist()


def flat_map_items[T](
    spark: SparkSession, items: Sequence[T], function: Callable[[T], Iterable[pa.Table]], schema: pa.Schema
) -> DataFrame:
    """Return the rows of the tables that `function` yields for each of `items`, computed in Spark tasks.

    All of `items` are sent to every task, so they must be few and small, such as file names.
    """

    def map_partition(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for batch in batches:
            for index in batch["id"].to_pylist():
                for table in function(items[index]):
                    yield from table.select(schema.names).cast(schema).to_batches(MAX_ARROW_BATCH_SIZE)
        pa.default_memory_pool().release_unused()  # Spark reuses the Python worker for later tasks.

    max_task_count = MAX_ITEM_TASKS_PER_CORE * spark.sparkContext.defaultParallelism
    task_count = max(min(len(items), max_task_count), 1)
    return spark.range(len(items), numPartitions=task_count).mapInArrow(map_partition, from_arrow_schema(schema))


def is_local_master(spark: SparkSession) -> bool:
    """Return whether `spark` runs in local mode, without a cluster."""
    return str(spark.sparkContext.master).startswith("local")


def checkpoint_dataframe(dataframe: DataFrame) -> DataFrame:
    """Compute `dataframe` now and store it on disk. On a cluster it is replicated, to survive a lost executor."""
    storage_level = StorageLevel.DISK_ONLY if is_local_master(dataframe.sparkSession) else StorageLevel.DISK_ONLY_2
    return dataframe.localCheckpoint(storageLevel=storage_level)


def group_batches(
    batches: Iterable[pa.RecordBatch], min_row_count: int, min_byte_count: float = math.inf
) -> Iterator[pa.Table]:
    """Yield consecutive `batches` as tables. A table ends with the batch with which it reaches either minimum."""
    group: list[pa.RecordBatch] = []
    row_count = byte_count = 0
    for batch in batches:
        group.append(batch)
        row_count += len(batch)
        byte_count += batch.nbytes
        if row_count >= min_row_count or byte_count >= min_byte_count:
            yield pa.Table.from_batches(group)
            group = []
            row_count = byte_count = 0
    if group:
        yield pa.Table.from_batches(group)


def repartition_for_tasks(
    dataframe: DataFrame, item_count: int, items_per_task: int, sort_column: str | None = None
) -> DataFrame:
    """Return `dataframe` in enough partitions to use every core and to make progress visible.

    Args:
        item_count: The number of work items in `dataframe`.
        items_per_task: The target partition size, once there is a partition per core.
        sort_column: If given, each partition contains a sorted range of this column's values.
    """
    core_count = dataframe.sparkSession.sparkContext.defaultParallelism
    count_for_cores = min(item_count, core_count)
    count_for_progress = min(item_count // items_per_task, MAX_PARTITIONS_PER_CORE * core_count)
    partition_count = max(count_for_cores, count_for_progress, 1)
    if not sort_column:
        return dataframe.repartition(partition_count)
    # Range partitioning samples its input first, which would otherwise compute the input twice.
    checkpoint = checkpoint_dataframe(dataframe)
    return checkpoint.repartitionByRange(partition_count, sort_column).sortWithinPartitions(sort_column)
