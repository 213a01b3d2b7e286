"""Measures the peak memory of a training worker for several numbers of labelled pages.

Usage: python -m benchmarks.training_memory [PAGE_COUNT...]

A fresh process receives the pickled task, as a Ray Train worker does, and trains a small network without Ray or
DeepSpeed. The generated pages have no scans, whose caches have a fixed maximum size.
"""

import multiprocessing
import re
import sys
import tempfile
from datetime import date, timedelta
from itertools import batched
from pathlib import Path

import pyarrow as pa

from broadsheet.progress import discard_progress
from broadsheet.workspace.parquet import build_table
from broadsheet.workspace.schemas import BOX_GROUND_TRUTH_TABLE, BOXES_TABLE, PAGES_TABLE
from broadsheet.workspace.workspace import Workspace
from models.ads.training_task import AdsTrainingTask
from models.recipes.loader import load_recipe
from models.training.task import TrainRequest, WorkerContext

PAGES_PER_SHARD = 128
BOXES_PER_PAGE = 98
BOX_TEXT = "The council met on Monday. " * 10
STEP_COUNT = 20
RECIPE_OVERRIDES = {"ads": ["network.page=off", "network.members=1"], "ads-tiny": []}


def write_labelled_pages(root: Path, page_count: int) -> Workspace:
    """Create a workspace with `page_count` pages without scans, in which every third box is an advertisement."""
    workspace = Workspace.open(str(root), allow_missing=True)
    workspace.create()
    box = {"kind": "text", "x": 0.1, "width": 0.5, "height": 0.01, "text": BOX_TEXT, "origin": "areas"}
    rows = [box | {"y": index / BOXES_PER_PAGE, "label": int(index % 3 == 0)} for index in range(BOXES_PER_PAGE)]
    for shard_index, page_indices in enumerate(batched(range(page_count), PAGES_PER_SHARD, strict=False)):
        shard = f"gazette-{shard_index}"
        pages = [_build_page(index, shard) for index in page_indices]
        workspace.write_table(PAGES_TABLE, shard, build_table(pages, PAGES_TABLE.schema))
        page_ids = [page["page_id"] for page in pages for _ in rows]
        box_ids = [f"{page['page_id']}#{page['version']}-{index}" for page in pages for index in range(len(rows))]
        for table in BOXES_TABLE, BOX_GROUND_TRUTH_TABLE:
            columns = pa.concat_tables([build_table(rows, table.schema)] * len(pages))
            columns = columns.set_column(0, "box_id", [box_ids]).set_column(1, "page_id", [page_ids])
            workspace.write_table(table, shard, columns)
    return workspace


def _build_page(index: int, shard: str) -> dict[str, object]:
    issue_date = date(1900, 1, 1) + timedelta(days=index // 8)
    page_id = f"gazette/{issue_date}/page-{index % 8 + 1}"
    return {
        "page_id": page_id,
        "collection": "gazette",
        "title": "The Gazette",
        "issue_date": issue_date,
        "page_number": index % 8 + 1,
        "source": "s3://archive/gazette",
        "ocr_uri": f"s3://archive/{page_id}.xml",
        "box_count": BOXES_PER_PAGE,
        "source_ad_count": 0,
        "shard": shard,
        "version": f"{index:016x}"[::-1],
    }


def measure_worker(task: AdsTrainingTask, directory: Path) -> int:
    """Train for `STEP_COUNT` steps, and return the peak resident memory of this process in bytes."""
    import torch

    from models.core.network import to_batch

    device = torch.device("cpu")
    torch.set_num_threads(1)
    network = task.start_worker(WorkerContext(0, 1, 0, 1, directory, device, "fp32", discard_progress))
    optimizer = torch.optim.AdamW(parameter for parameter in network.parameters() if parameter.requires_grad)
    for build_batch in task.generate_batch_builders(task.recipe, range(STEP_COUNT)):
        batch = build_batch()
        network(to_batch({**batch.inputs, "labels": batch.labels, "weights": batch.weights}, device)).backward()
        optimizer.step()
        optimizer.zero_grad()
    # `ru_maxrss` would include the peak of the parent process.
    (kilobytes,) = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    return 1024 * int(kilobytes)


def main(page_counts: list[int]) -> None:
    for page_count in page_counts:
        with tempfile.TemporaryDirectory() as directory:
            workspace = write_labelled_pages(Path(directory, "workspace"), page_count)
            for recipe_name, overrides in RECIPE_OVERRIDES.items():
                task = AdsTrainingTask(workspace, TrainRequest("model", load_recipe(recipe_name, overrides)))
                with multiprocessing.get_context("spawn").Pool(1) as pool:
                    peak_bytes = pool.apply(measure_worker, (task, Path(directory)))
                print(f"{recipe_name}, {page_count:,} pages: {peak_bytes / 1e6:,.0f} MB", flush=True)


if __name__ == "__main__":
    main([int(argument) for argument in sys.argv[1:]] or [2_000, 20_000])
