"""Compares `ingest clicks` with DuckDB, on one large Parquet log and the same cores."""

import argparse
import json
import tempfile
import time
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.command import track_peak_memory
from benchmarks.verdicts import DATA_DIRECTORY_HELP, read_cities, simulate_publishers
from broadsheet.local_news import synthetic
from broadsheet.local_news.ground_truth.publisher_settings import RatingSettings
from broadsheet.runtime.system import get_cpu_count
from broadsheet.tabular.column_mapping import ReadOptions
from broadsheet.workspace.workspace import Workspace
from spark_etl.local_news.ingest_clicks import ingest_clicks
from spark_etl.session import open_spark_session

COUNTRIES = ["US", "GB", "DE", "ES", "JP"]
ROW_GROUP_SIZE = 1_000_000
START_TIME_MILLISECONDS = 1_709_251_200_000  # 2024-03-01 UTC.
MILLISECONDS_PER_DAY = 86_400_000
# Writes daily counts, gap ratios and the paper's N to Parquet. Unlike `ingest clicks`, it does not normalize place
# names, and computes no other verdict.
DUCKDB_QUERY = """
create temp table counts as
  select time::date as day, publisher, city, region, country, count(*) as clicks from '{log_path}' group by all;
copy counts to '{output_directory}/counts.parquet' (compression zstd);
create temp table gaps as
  select *, 1 - clicks / max(clicks) over (partition by publisher) as gap_ratio
  from (select publisher, city, region, country, sum(clicks)::bigint as clicks from counts group by all);
copy gaps to '{output_directory}/gaps.parquet' (compression zstd);
copy (select publisher, sum(clicks) as clicks, count_if(gap_ratio < 0.25) as n from gaps group by all)
  to '{output_directory}/publishers.parquet';
"""
SIZES_QUERY = "select (select count(*) from counts), count(*), sum(clicks) from gaps"


def write_click_log(data_directory: Path, path: Path, click_count: int, day_count: int) -> None:
    """Write a log with one row per click, in chronological order over `day_count` days."""
    publishers = simulate_publishers(data_directory, COUNTRIES, local_count=160, national_count=40, seed=0)
    rng = np.random.default_rng(0)
    sizes = np.exp(rng.uniform(0, np.log(1e4), len(publishers)))
    click_totals = dict(zip(publishers, (click_count * sizes / sizes.sum()).astype(int), strict=True))
    counts = synthetic.generate_click_counts(read_cities(data_directory, COUNTRIES), click_totals, rng)
    probabilities = counts["clicks"].to_numpy() / counts["clicks"].to_numpy().sum()
    audiences = counts.drop_columns("clicks").combine_chunks()  # One row per publisher and city.
    time_field = pa.field("time", pa.timestamp("ms"))
    with pq.ParquetWriter(path, audiences.schema.append(time_field)) as writer:
        for start in range(0, click_count, ROW_GROUP_SIZE):
            row_count = min(ROW_GROUP_SIZE, click_count - start)
            indices = rng.permutation(np.repeat(np.arange(len(audiences)), rng.multinomial(row_count, probabilities)))
            time_offsets = (start + np.arange(row_count)) * (day_count * MILLISECONDS_PER_DAY) // click_count
            times = pa.array(START_TIME_MILLISECONDS + time_offsets, time_field.type)
            writer.write_table(audiences.take(indices).append_column(time_field, times))


def time_ingest(workspace_path: str, log_path: str) -> tuple[int, float]:
    """Ingest the log, and return its click count and the time in seconds."""
    start_time = time.perf_counter()
    summary = ingest_clicks(Workspace(workspace_path), [log_path], ReadOptions(), RatingSettings())
    return summary.rating.clicks, time.perf_counter() - start_time


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_directory", type=Path, help=DATA_DIRECTORY_HELP)
    parser.add_argument("log", type=Path, help="the Parquet log, which is generated if it does not exist")
    parser.add_argument("--rows", type=int, default=100_000_000, help="the number of clicks to generate")
    parser.add_argument("--days", type=int, default=7, help="the number of days to generate")
    options = parser.parse_args()
    if not options.log.exists():
        write_click_log(options.data_directory, options.log, options.rows, options.days)
    with tempfile.TemporaryDirectory() as temporary_directory:
        warm_up_log_path = f"{temporary_directory}/small"
        pq.write_table(pa.table(next(pq.ParquetFile(options.log).iter_batches())), warm_up_log_path)
        with track_peak_memory() as memory, open_spark_session():
            _, warm_up_seconds = time_ingest(f"{temporary_directory}/start-up", warm_up_log_path)
            click_count, seconds = time_ingest(f"{temporary_directory}/large", str(options.log.resolve()))
        with duckdb.connect(config={"threads": get_cpu_count()}) as database:
            start_time = time.perf_counter()
            database.execute(DUCKDB_QUERY.format(log_path=options.log, output_directory=temporary_directory))
            duckdb_seconds = time.perf_counter() - start_time
            daily_count_rows, gap_ratio_rows, duckdb_click_count = database.sql(SIZES_QUERY).fetchall()[0]
    assert duckdb_click_count == click_count
    results = {
        "clicks": click_count,
        "daily_counts": daily_count_rows,
        "gap_ratios": gap_ratio_rows,
        "start_up_seconds": warm_up_seconds,
        "seconds": seconds,
        "duckdb_seconds": duckdb_seconds,
        "ratio": seconds / duckdb_seconds,
        "peak_gb": memory.peak_gigabytes,
    }
    print(json.dumps(results, indent=2))


if __name__ == "__main__":
    main()
