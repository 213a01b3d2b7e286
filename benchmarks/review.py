"""Measures, in Chromium, how long `review` takes to open a large workspace and to show the next page."""

import argparse
import json
import math
import statistics
import tempfile
import time
from datetime import date

from playwright.sync_api import Browser

from benchmarks.command import run_command
from broadsheet import storage
from broadsheet.ads.shards import PAGES_PER_SHARD, PageShard
from broadsheet.workspace import parquet
from broadsheet.workspace.schemas import PAGES_TABLE
from broadsheet.workspace.workspace import Workspace
from tests.browsers import Tab, launch_chromium, start_review_server

CATALOG_TIMEOUT_MILLISECONDS = 120_000
# Presses the right arrow key, and resolves to the milliseconds until the next page is painted.
NEXT_PAGE_SCRIPT = """() => new Promise((resolve) => {
  const figure = document.querySelector("figure");
  const startTime = performance.now();
  const resolveAfterPaint = () => requestAnimationFrame(() => resolve(performance.now() - startTime));
  const observer = new MutationObserver(() => figure.dataset.shown && resolveAfterPaint());
  observer.observe(figure, { attributeFilter: ["data-shown"] });
  document.body.dispatchEvent(new KeyboardEvent("keydown", { key: "ArrowRight", bubbles: true }));
})"""


def add_placeholder_pages(workspace: Workspace, page_count: int) -> None:
    """Add at least `page_count` page rows that have no stored boxes, under titles that sort last."""
    template_page = PageShard(workspace, workspace.list_file_names(PAGES_TABLE)[0]).read_pages()[0]
    for shard_index in range(math.ceil(page_count / PAGES_PER_SHARD)):
        title_index, year_offset = divmod(shard_index, 100)
        title = f"zz{title_index}"
        issue_date = date(1850 + year_offset, 1, 1)
        shard_name = f"{title}-{issue_date.year}-0"
        page = {**template_page, "title": title, "issue_date": issue_date, "shard": shard_name, "box_count": 1}
        rows = ({**page, "page_id": f"{shard_name}/{index}", "page_number": index} for index in range(PAGES_PER_SHARD))
        workspace.write_table(PAGES_TABLE, shard_name, parquet.build_table(rows, PAGES_TABLE.schema))


def measure_review(browser: Browser, workspace_path: str, turn_count: int, pause_seconds: float) -> dict[str, float]:
    """Start the server, turn `turn_count` pages with `pause_seconds` on each, and return the times."""
    results = {"pause": pause_seconds}
    start_time = time.perf_counter()
    with start_review_server(workspace_path) as url:
        results["seconds_to_listen"] = time.perf_counter() - start_time

        start_time = time.perf_counter()
        tab = Tab(browser, url)
        tab.page.wait_for_selector("figure[data-shown]")
        results["seconds_to_first_page"] = time.perf_counter() - start_time
        tab.page.wait_for_selector("#list button", timeout=CATALOG_TIMEOUT_MILLISECONDS)
        tab.page.wait_for_selector("#list-description:empty", state="attached", timeout=CATALOG_TIMEOUT_MILLISECONDS)
        results["seconds_to_all_titles"] = time.perf_counter() - start_time

        turn_milliseconds = []
        for _ in range(turn_count):
            time.sleep(pause_seconds)
            turn_milliseconds.append(tab.page.evaluate(NEXT_PAGE_SCRIPT))

        start_time = time.perf_counter()
        tab.click_button("Label pages")
        results["seconds_to_sample"] = time.perf_counter() - start_time
        tab.page.close()
    return results | {"turn_ms": statistics.median(turn_milliseconds), "slowest_ms": max(turn_milliseconds)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", help="a directory of one title's pages, with scans")
    parser.add_argument("model", type=storage.resolve_uri, help="a model directory")
    parser.add_argument("--pages", type=int, default=1_000_000, help="the number of placeholder pages to add")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as workspace_path, launch_chromium() as browser:
        page_count = run_command("ingest", "pages", options.source, "-w", workspace_path)["pages"]
        run_command("score", options.model, "-w", workspace_path)
        add_placeholder_pages(Workspace.open(workspace_path), options.pages)
        for pause_seconds in (1, 0):  # The first round also builds the workspace's catalog.
            print(json.dumps(measure_review(browser, workspace_path, page_count - 1, pause_seconds)))


if __name__ == "__main__":
    main()
