"""Reads the page tables into DataFrames, and runs Python functions on page shards in Spark tasks."""

from collections.abc import Callable, Iterable, Mapping

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession

from broadsheet.ads.shards import PageShard
from broadsheet.workspace.schemas import PAGES_TABLE, TableSpec
from broadsheet.workspace.workspace import Workspace
from spark_etl.dataframes import create_dataframe, flat_map_items, flat_map_rows, repartition_for_tasks

SHARDS_PER_TASK = 16


def map_shards(
    spark: SparkSession,
    workspace: Workspace,
    shard_names: list[str],
    function: Callable[[PageShard], Iterable[Mapping[str, object]]],
    schema: pa.Schema,
) -> DataFrame:
    """Return the rows, in `schema`, that `function` yields for each of `shard_names`, computed in Spark tasks."""

    def map_shard(row: Mapping[str, str]) -> Iterable[Mapping[str, object]]:
        return function(PageShard(workspace, row["name"]))

    names = create_dataframe(spark, ({"name": name} for name in shard_names), pa.schema({"name": pa.string()}))
    return flat_map_rows(repartition_for_tasks(names, len(shard_names), SHARDS_PER_TASK), map_shard, schema)


def read_pages(spark: SparkSession, workspace: Workspace, table: TableSpec = PAGES_TABLE) -> DataFrame:
    """Return the rows of `table`, which is the pages table, a selection of its columns, or withdrawn/pages.

    These tables store their `shard` column, which `workspace_io.read_table` would add a second time.
    """
    shard_names = workspace.list_file_names(table)
    return flat_map_items(spark, shard_names, lambda name: [workspace.read_table(table, name)], table.schema)
