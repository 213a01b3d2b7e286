"""Runs an export on Spark, with one task per partition."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, cast

import pyarrow as pa
import pyarrow.compute as pc

from broadsheet.export import runner
from broadsheet.export.records import ExportCounts, FinishedExport
from broadsheet.export.request import ExportRequest
from broadsheet.progress import ProgressCallback, discard_progress
from broadsheet.workspace import parquet
from broadsheet.workspace.hashing import compute_digest
from broadsheet.workspace.workspace import Workspace
from spark_etl.dataframes import flat_map_items, is_local_master
from spark_etl.session import open_spark_session, report_stage_progress


def export_workspace(
    request: ExportRequest, training_set: Any = None, progress: ProgressCallback = discard_progress
) -> FinishedExport:
    """Write the export that `request` describes, and return the content of its note.

    Args:
        training_set: What the model trained on, or None if that is unknown. The audit excludes those items.
    """
    progress("Planning the export", 0, None)
    plan = runner.plan_export(request, training_set)
    with open_spark_session(is_python_bound=True) as spark, _open_scratch(request, is_local_master(spark)) as scratch:
        runner.start_export(plan)

        def write_partition(index: int) -> list[pa.Table]:
            partition_counts = runner.write_partition(plan.exporter, scratch, index, plan.partitions[index])
            return [parquet.build_table([partition_counts], runner.COUNTS_SCHEMA)]

        with report_stage_progress(spark, "Exporting", progress):
            counts = flat_map_items(spark, range(len(plan.partitions)), write_partition, runner.COUNTS_SCHEMA).toArrow()
        total_counts = {name: pc.sum(counts[name]).as_py() for name in runner.COUNTS_SCHEMA.names}
        progress("Combining the partitions", 0, None)
        return runner.finish_export(plan, scratch, cast(ExportCounts, total_counts))


@contextmanager
def _open_scratch(request: ExportRequest, is_local: bool) -> Iterator[Workspace]:
    """Yield a scratch workspace. In local mode it is a temporary directory, so the workspace may be read-only."""
    if is_local:
        with tempfile.TemporaryDirectory() as directory:
            yield Workspace(directory, ".tmp")
        return
    lease_name = f"export-{compute_digest(request.output_uri)}"
    with request.workspace.acquire_lease(lease_name), request.workspace.open_scratch(lease_name) as scratch:
        yield scratch
