"""Compares PDF ingest with pdftotext on the same files: the CPU time of reading a page, and the whole commands."""

import argparse
import json
import os
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks.command import copy_source, get_child_cpu_seconds, time_command
from broadsheet.ads.imaging.scan_uri import add_frame
from broadsheet.ads.ingest.page_parser import parse_page
from broadsheet.ads.pdf.document import count_pages


def run_pdftotext(paths: list[Path], *options: str) -> float:
    """Convert `paths` with one process per core, discard the text, and return the CPU time in seconds."""

    def convert_file(path: Path) -> None:
        subprocess.run(["pdftotext", *options, path, "-"], check=True, stdout=subprocess.DEVNULL)

    start_seconds = get_child_cpu_seconds()
    with ThreadPoolExecutor(os.process_cpu_count()) as executor:
        list(executor.map(convert_file, paths))
    return get_child_cpu_seconds() - start_seconds


def compare_cpu_times(paths: list[Path]) -> dict[str, float]:
    """Return the CPU milliseconds per page of Broadsheet's reader, and of pdftotext without and with positions."""
    start_seconds = time.process_time()
    uris = [add_frame(str(path), index + 1) for path in paths for index in range(count_pages(str(path)))]
    for uri in uris:
        parse_page({"page_id": uri, "ocr_uri": uri, "image_uri": uri, "ocr_option": "none"})
    cpu_seconds = {
        "cpu_ms_per_page": time.process_time() - start_seconds,
        "pdftotext_cpu_ms_per_page": run_pdftotext(paths),
        "pdftotext_bbox_cpu_ms_per_page": run_pdftotext(paths, "-bbox-layout"),
    }
    return {name: 1000 * seconds / len(uris) for name, seconds in cpu_seconds.items()}


def compare_commands(source: Path, copy_count: int) -> dict[str, float]:
    """Return the wall-clock times of both programs on `copy_count` copies of `source`."""
    with tempfile.TemporaryDirectory() as directory:
        copy_source(source, f"{directory}/source", copy_count)
        summary, seconds = time_command("ingest", "pages", f"{directory}/source", "-w", f"{directory}/workspace")
        start_time = time.perf_counter()
        run_pdftotext(list(Path(directory).rglob("*.pdf")))
        return {"pages": summary["pages"], "seconds": seconds, "pdftotext_seconds": time.perf_counter() - start_time}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path, help="a directory of PDF files, without OCR files")
    parser.add_argument("--copies", type=int, default=10, help="the number of copies for the commands; 0 skips them")
    options = parser.parse_args()
    results = compare_cpu_times(sorted(options.source.resolve().rglob("*.pdf")))
    if options.copies:
        results |= compare_commands(options.source, options.copies)
    print(json.dumps(results))


if __name__ == "__main__":
    main()
