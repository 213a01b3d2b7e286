"""Measures how `ingest pages` and `score` scale with the archive's size, and the cost of an incremental run.

Without --model, it measures only their planning, for a manifest whose files do not exist.
"""

import argparse
import io
import json
import tempfile
import time
from datetime import date, timedelta
from pathlib import Path

from PIL import Image

from benchmarks.command import time_command, track_peak_memory

FIRST_ISSUE_DATE = date(1900, 1, 1)
PAGES_PER_ISSUE = 8
ISSUES_PER_TITLE = 1000
BOXES_PER_PAGE = 3
MANIFEST_PAGES_PER_TITLE = 100_000
# Each run's workspace, and the archive's size relative to --pages. The last run adds 1% to an existing workspace.
RUNS = (("tenth", 0.1), ("all", 1), ("all", 1.01))


def write_pages(output_directory: Path, page_indices: range) -> None:
    """Write a small ALTO file and scan for each of `page_indices`, without METS files."""
    scan_buffer = io.BytesIO()
    Image.effect_noise((96, 128), 60).save(scan_buffer, "JPEG")
    for index in page_indices:
        issue_index, page_offset = divmod(index, PAGES_PER_ISSUE)
        title_index, day_offset = divmod(issue_index, ISSUES_PER_TITLE)
        issue_directory = output_directory / f"title-{title_index}" / str(FIRST_ISSUE_DATE + timedelta(day_offset))
        issue_directory.mkdir(parents=True, exist_ok=True)
        blocks = "".join(
            f'<TextBlock ID="b{box_index}" HPOS="5" VPOS="{40 * box_index}" WIDTH="80" HEIGHT="35">'
            f'<TextLine><String CONTENT="Item"/><String CONTENT="{index}.{box_index}"/></TextLine></TextBlock>'
            for box_index in range(BOXES_PER_PAGE)
        )
        alto = f'<alto><Layout><Page WIDTH="96" HEIGHT="128">{blocks}</Page></Layout></alto>'
        (issue_directory / f"page-{page_offset + 1}.xml").write_text(alto)
        (issue_directory / f"page-{page_offset + 1}.jpg").write_bytes(scan_buffer.getvalue())


def measure_ingest_and_score(source: Path, workspace: str, model_uri: str) -> dict[str, float | str]:
    """Ingest and score the new pages of `source`, and return their count and the times."""
    ingest_summary, ingest_seconds = time_command("ingest", "pages", str(source), "-w", workspace)
    score_summary, score_seconds = time_command("score", model_uri, "-w", workspace)
    assert score_summary["boxes"] == BOXES_PER_PAGE * ingest_summary["pages"]
    return {
        "new_pages": ingest_summary["pages"],
        "ingest_seconds": ingest_seconds,
        "score_seconds": score_seconds,
        "limited_by": score_summary["limited_by"],
    }


def measure_planning(page_count: int) -> dict[str, float]:
    """Plan the shards and then the scoring tasks of `page_count` pages, and return the time and the peak memory."""
    from pyspark.sql import functions as F

    from broadsheet.ads.ingest.discovery_records import DISCOVERY_SCHEMA
    from broadsheet.ads.predictions import PagePredictionStore
    from broadsheet.predictions.store import ShardInfo
    from broadsheet.workspace.schemas import PAGES_TABLE
    from broadsheet.workspace.workspace import Workspace
    from spark_etl.ads.shard_plan import group_changed_pages_by_shard, plan_shards
    from spark_etl.dataframes import checkpoint_dataframe, create_dataframe
    from spark_etl.session import open_spark_session

    start_time = time.perf_counter()
    with track_peak_memory() as memory, open_spark_session() as spark, tempfile.TemporaryDirectory() as workspace_path:
        title = F.concat(F.lit("title-"), (F.col("id") / MANIFEST_PAGES_PER_TITLE).cast("int"))
        page_id = F.concat_ws("/", F.lit("archive"), title, "id")
        day_offset = (F.col("id") % MANIFEST_PAGES_PER_TITLE / PAGES_PER_ISSUE).cast("int")
        columns = {
            **dict.fromkeys(("collection", "source"), F.lit("archive")),
            **dict.fromkeys(("page_id", "ocr_uri", "image_uri"), page_id),
            "title": title,
            "issue_date": F.date_add(F.lit(FIRST_ISSUE_DATE), day_offset),
            "page_number": (F.col("id") % PAGES_PER_ISSUE + 1).cast("int"),
            "version": F.hex(F.xxhash64("id")),
        }
        manifest = spark.range(page_count).withColumns(columns).drop("id")
        manifest = manifest.unionByName(create_dataframe(spark, [], DISCOVERY_SCHEMA), allowMissingColumns=True)
        stored_pages = create_dataframe(spark, [], PAGES_TABLE.schema)
        shard_plan = checkpoint_dataframe(plan_shards(manifest, stored_pages))
        shard_sizes = group_changed_pages_by_shard(shard_plan).select("shard", F.size("pages")).collect()
        store = PagePredictionStore(Workspace(workspace_path), "model", "id")
        scoring_tasks = store.plan_scoring([ShardInfo(name, name, size) for name, size in shard_sizes])
    assert sum(task.pending_row_count for task in scoring_tasks) == page_count
    return {
        "pages": page_count,
        "shards": len(scoring_tasks),
        "seconds": time.perf_counter() - start_time,
        "peak_bytes": memory.peak_bytes,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", help="the directory of a model of the recipe ads-tiny")
    parser.add_argument("--pages", type=int, default=200_000, help="the number of pages in the archive")
    options = parser.parse_args()
    if not options.model:
        print(json.dumps(measure_planning(options.pages)))
        return
    with tempfile.TemporaryDirectory() as temporary_directory:
        source = Path(temporary_directory, "archive")
        written_count = 0
        for workspace_name, relative_size in RUNS:
            page_count = round(relative_size * options.pages)
            write_pages(source, range(written_count, page_count))
            written_count = page_count
            workspace = f"{temporary_directory}/{workspace_name}"
            print(json.dumps(measure_ingest_and_score(source, workspace, options.model)), flush=True)
        _, listing_seconds = time_command("ingest", "pages", str(source), "-w", workspace)  # No page has changed.
        print(json.dumps({"listing_seconds": listing_seconds}))


if __name__ == "__main__":
    main()
