import pytest

from broadsheet.errors import BroadsheetError, find_job_error_message
from broadsheet.workspace.schemas import SELECTIONS_SCHEMA
from spark_etl.dataframes import create_dataframe
from spark_etl.failures import SparkJobError, convert_stack_trace
from spark_etl.session import open_spark_session
from spark_etl.workspace_io import write_single_file

JAVA_TRACE = """An error occurred while calling o81.localCheckpoint.
: org.apache.spark.SparkException: Job aborted due to stage failure: Lost task 0.0 in stage 3.0: {cause}
\tat org.apache.spark.storage.DiskStore.put(DiskStore.scala:88)
Caused by: {cause}
\tat java.base/java.lang.Thread.run(Thread.java:840)
"""


def test_full_temporary_disk_becomes_a_job_error():
    error = convert_stack_trace(JAVA_TRACE.format(cause="java.io.IOException: No space left on device"))
    assert find_job_error_message(error).startswith("Spark cannot write its temporary files: No space left on device; ")


def test_unexpected_failure_is_reduced_to_its_root_cause():
    error = convert_stack_trace(JAVA_TRACE.format(cause="java.lang.OutOfMemoryError: Java heap space"))
    assert isinstance(error, SparkJobError)
    assert str(error) == "java.lang.OutOfMemoryError: Java heap space"


def test_failed_write_in_a_task_gives_a_one_line_error(spark, tmp_path):
    (tmp_path / "picks.parquet").mkdir()
    dataframe = create_dataframe(spark, [{"id": "a"}], SELECTIONS_SCHEMA)
    with pytest.raises(BroadsheetError) as error_info, open_spark_session():
        write_single_file(dataframe, str(tmp_path / "picks.parquet"), SELECTIONS_SCHEMA)
    assert str(error_info.value) == f"cannot write {tmp_path}/picks.parquet: Is a directory"
