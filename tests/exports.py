"""Ingests and exports pages in the test process, without starting Spark."""

import csv
import json
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np

from broadsheet.ads.ingest.dry_run import preview_sources
from broadsheet.ads.ingest.shard_writer import write_pages
from broadsheet.ads.ingest.sources import resolve_sources
from broadsheet.ads.region_predictions import RegionPredictionStore
from broadsheet.ads.shards import PageShard
from broadsheet.export import runner
from broadsheet.export.request import ExportRequest
from broadsheet.workspace.schemas import REGION_CATEGORIES
from broadsheet.workspace.workspace import Workspace

MAX_PAGE_COUNT = 1000
STORED_MODELS_PATH = Path(__file__).parent / "stored/0.6.0/workspace/models"


def ingest_without_spark(workspace_path, source, **source_options):
    """Ingest `source` with one shard per year, and return the workspace. It has the models of release 0.6.0."""
    workspace = Workspace(str(workspace_path))
    workspace.create()
    pages_by_shard = defaultdict(list)
    for page in preview_sources(resolve_sources(None, [str(source)], None, **source_options), MAX_PAGE_COUNT).pages:
        pages_by_shard[str(page["issue_date"].year)].append(page)
    for shard_name, pages in pages_by_shard.items():
        write_pages(PageShard(workspace, shard_name), pages, workspace.issue_fencing_token())
    Path(workspace_path, "models").symlink_to(STORED_MODELS_PATH)
    return workspace


def export_without_spark(store, path, format_name="", training_set=None, **options):
    """Export to `path`, and return the note."""
    request = ExportRequest(store.workspace, "ads", store, str(path), format_name, **options)
    plan = runner.plan_export(request, training_set)
    scratch = Workspace(f"{path}.scratch", ".tmp")
    runner.start_export(plan)
    counts = Counter()
    for index, partition in enumerate(plan.partitions):
        counts.update(runner.write_partition(plan.exporter, scratch, index, partition))
    return runner.finish_export(plan, scratch, counts)


def write_regions(store, detections_by_page):
    """Store each page's detections, which are a category, a rectangle and a score, as the regions of `store`."""
    region_store = RegionPredictionStore(store.workspace, store.name, store.model_id)
    for shard in store.list_shards(store.workspace):
        for page in PageShard(store.workspace, shard.shard).read_pages():
            detections = detections_by_page.get(page["page_id"], ())
            values = [
                (REGION_CATEGORIES.index(category), *rectangle, score) for category, rectangle, score in detections
            ]
            region_store.write_regions(
                shard.file_name, [region_store.build_region_rows(page["page_id"], np.array(values))]
            )


def read_csv_rows(path):
    with path.open(encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def read_json_lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]
