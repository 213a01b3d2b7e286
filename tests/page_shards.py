"""Writes shards of pages with scans, without starting Spark."""

from datetime import date, timedelta
from pathlib import Path

from broadsheet import storage
from broadsheet.ads.ingest.shard_writer import write_pages
from broadsheet.ads.shards import PageShard
from broadsheet.workspace import parquet
from broadsheet.workspace.workspace import Workspace
from tests.deliveries import build_alto, build_alto_block, encode_image, write_files
from tests.page_contents import build_discovered_page, build_ocr, build_scan


def write_scanned_pages(workspace, source_directory, seeds_by_page_id, shard_name="shard"):
    """Write the OCR and the scan of each page from its seed, ingest them into one shard, and return the shard."""
    pages = []
    for page_id, seed in seeds_by_page_id.items():
        files = {f"{page_id}.xml": build_ocr(page_id), f"{page_id}.png": encode_image(build_scan(seed), "PNG")}
        write_files(source_directory, files)
        stem = Path(source_directory, page_id)
        fields = {"ocr_uri": f"{stem}.xml", "image_uri": f"{stem}.png", "version": f"{page_id}{seed}"}
        pages.append(build_discovered_page(page_id, **fields))
    workspace.create()
    shard = PageShard(workspace, shard_name)
    write_pages(shard, pages, workspace.issue_fencing_token())
    return shard


def create_workspace(location):
    workspace = Workspace.open(str(location), allow_missing=True)
    workspace.create()
    return workspace


def write_issues(workspace, source_directory, title, issue_count, first_date=date(1921, 3, 7), **page_fields):
    """Ingest daily issues of two pages into one shard, and return the shard.

    Each page has four boxes, one in each quarter of its height. `page_fields` replace those of each `DiscoveredPage`.
    """
    texts = "Council meets today", "Harbour news", "Buy soap today", "Cheap boots"
    blocks = [build_alto_block(f"b{index}", text, (0, 500 * index, 1000, 400)) for index, text in enumerate(texts)]
    write_files(source_directory, {"page.xml": build_alto(*blocks), "page.jpg": encode_image()})
    fields = {"ocr_uri": f"{source_directory}/page.xml", "image_uri": f"{source_directory}/page.jpg", **page_fields}
    pages = [
        build_discovered_page(
            f"{title.lower()}/{issue_date}/page-{number}",
            title=title,
            issue_date=issue_date,
            page_number=number,
            **fields,
        )
        for issue_date in (first_date + timedelta(days) for days in range(issue_count))
        for number in (1, 2)
    ]
    shard = PageShard(workspace, f"{title.lower()}-{first_date}")
    write_pages(shard, pages, workspace.issue_fencing_token())
    return shard


def set_column(shard, table, column, value):
    rows = [{**row, column: value} for row in shard.read(table).to_pylist()]
    shard.write(table, parquet.build_table(rows, table.schema))


def list_cache_files(workspace):
    return list(storage.walk_files(workspace.get_uri("page_cache")))
