"""Compares `ingest pages` with alto2txt, as whole commands on the same British Library files and cores."""

import argparse
import json
import re
import subprocess
import sys
import tempfile
import time
import zipfile
from pathlib import Path

from benchmarks.command import time_command

FILE_NAME_PATTERN = re.compile(r"(?P<publication>\d{7})_(?P<year>\d{4})(?P<day>\d{4})_\w+\.xml$")


def extract_delivery(delivery: zipfile.ZipFile, output_directory: Path, copy_count: int) -> None:
    """Extract `copy_count` copies of `delivery` in alto2txt's layout: PUBLICATION/YEAR/DAY/FILE.

    Each copy is a separate publication, because alto2txt runs one process per publication.
    """
    for member_name in delivery.namelist():
        match = FILE_NAME_PATTERN.search(member_name)
        if not match:
            continue
        content = delivery.read(member_name)
        for copy_index in range(copy_count):
            issue_directory = output_directory / f"{copy_index}-{match['publication']}" / match["year"] / match["day"]
            issue_directory.mkdir(parents=True, exist_ok=True)
            (issue_directory / match[0]).write_bytes(content)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("delivery", type=zipfile.ZipFile, help="a ZIP archive of METS and ALTO files")
    parser.add_argument("--copies", type=int, default=100, help="the number of copies of the delivery")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary_directory:
        source = Path(temporary_directory, "source")
        extract_delivery(options.delivery, source, options.copies)
        summary, seconds = time_command("ingest", "pages", str(source), "-w", f"{temporary_directory}/workspace")

        text_directory = Path(temporary_directory, "text")
        command = [sys.executable, "-m", "alto2txt.extract_publications_text", source, text_directory]
        start_time = time.perf_counter()
        subprocess.run(command, check=True, cwd=temporary_directory, capture_output=True)
        alto2txt_seconds = time.perf_counter() - start_time
        article_count = sum(1 for _ in text_directory.rglob("*.txt"))
    results = {
        "pages": summary["pages"],
        "seconds": seconds,
        "alto2txt_seconds": alto2txt_seconds,
        "alto2txt_articles": article_count,
        "ratio": alto2txt_seconds / seconds,
    }
    print(json.dumps(results))


if __name__ == "__main__":
    main()
