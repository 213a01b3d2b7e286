"""Reads workspace tables into DataFrames, and writes DataFrames to them.

pip's Spark has no S3 connector, so the files are read and written by Python code in Spark tasks.
"""

from collections.abc import Callable, Iterable, Iterator

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession

from broadsheet import storage
from broadsheet.workspace import parquet
from broadsheet.workspace.schemas import TableSpec
from broadsheet.workspace.workspace import Workspace
from spark_etl.dataframes import flat_map_items, group_batches

ROW_GROUP_SIZE = 100_000


def read_table(
    spark: SparkSession,
    workspace: Workspace,
    table: TableSpec,
    transform: Callable[[pa.Table], pa.Table] = lambda rows: rows,
) -> DataFrame:
    """Return the rows of `table`, with an additional column `shard` that contains the name of each row's file.

    Args:
        transform: Applied to each file's rows in the task. It is also called with an empty table to get its schema.
    """

    def read_shard(shard: str) -> Iterator[pa.Table]:
        rows = transform(workspace.read_table(table, shard))
        yield rows.append_column("shard", pa.repeat(shard, len(rows)))

    output_schema = transform(table.schema.empty_table()).schema.append(pa.field("shard", pa.string()))
    return flat_map_items(spark, workspace.list_file_names(table), read_shard, output_schema)


def write_single_file(dataframe: DataFrame, uri: str, schema: pa.Schema) -> None:
    """Replace the file `uri` with the rows of `dataframe` atomically, or delete it if there are no rows."""

    def write_partition(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        row_groups = (group.cast(schema) for group in group_batches(batches, ROW_GROUP_SIZE))
        row_count = parquet.write_row_groups(uri, row_groups, schema)
        yield pa.record_batch({"rows": [row_count]})

    results = dataframe.select(*schema.names).repartition(1).mapInArrow(write_partition, "rows long").collect()
    if not results:  # Spark does not call the function for an empty partition.
        storage.delete_file(uri)


def write_shards(dataframe: DataFrame, workspace: Workspace, table: TableSpec) -> None:
    """Replace all files of `table` with the rows of `dataframe`, whose column `shard` names each row's file."""
    schema = table.schema

    def write_shard(rows: pa.Table) -> pa.Table:
        sorted_rows = rows.select(schema.names).cast(schema).sort_by(schema.names[0])
        workspace.write_table(table, rows["shard"][0].as_py(), sorted_rows)
        return rows.select(["shard"]).slice(0, 1)

    shard_groups = dataframe.select("shard", *schema.names).groupBy("shard")
    written_shards = {row["shard"] for row in shard_groups.applyInArrow(write_shard, "shard string").collect()}
    for shard in set(workspace.list_file_names(table)) - written_shards:
        workspace.delete_table_file(table, shard)
