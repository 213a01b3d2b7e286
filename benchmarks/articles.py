"""Measures how the time and memory of `ingest articles` and `label local` scale with the article count."""

import argparse
import json
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.command import run_command, time_command, track_peak_memory
from benchmarks.verdicts import DATA_DIRECTORY_HELP, NOISE_RATE, simulate_click_log, simulate_publishers
from broadsheet.local_news import synthetic
from broadsheet.local_news.synthetic import SyntheticArticle, SyntheticPublisher

ARTICLES_PER_FILE = 250_000
TRUSTED_FRACTION = 0.001


def build_article_table(articles: list[SyntheticArticle]) -> pa.Table:
    """Return `articles` with changes that exercise every stage of `label local`.

    Every second article loses its raw label, so that the rule runs. Every tenth becomes a copy of the preceding
    article that is not in the catalogue.
    """
    rows = []
    for index, article in enumerate(articles):
        is_copy = index % 10 == 9
        original = articles[index - 1] if is_copy else article
        raw_label = None if index % 2 else article["raw_label"]
        rows.append({**article, "in_catalog": not is_copy, "canonical_url": original["url"], "raw_label": raw_label})
    return pa.Table.from_pylist(rows)


def write_article_files(output_directory: str, publishers: list[SyntheticPublisher], article_count: int) -> list[str]:
    """Write at least `article_count` articles in files of `ARTICLES_PER_FILE`, and return the paths."""
    rng = np.random.default_rng(0)
    paths = []
    for first_id in range(0, article_count, ARTICLES_PER_FILE):
        articles = synthetic.generate_articles(
            publishers, ARTICLES_PER_FILE, NOISE_RATE, TRUSTED_FRACTION, rng, first_id
        )
        path = f"{output_directory}/{first_id}.parquet"
        pq.write_table(build_article_table(list(articles)), path)
        paths.append(path)
    return paths


def measure_command(*arguments: str) -> tuple[dict[str, Any], dict[str, float]]:
    """Run a command, and return its summary and its time and peak memory."""
    with track_peak_memory() as memory:
        summary, seconds = time_command(*arguments)
    return summary, {"seconds": round(seconds), "peak_gb": round(memory.peak_gigabytes, 1)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_directory", type=Path, help=DATA_DIRECTORY_HELP)
    parser.add_argument("--articles", type=int, nargs="+", default=[1_250_000, 5_000_000], help="the counts to measure")
    options = parser.parse_args()
    simulation_arguments = options.data_directory, ["US", "DE", "ES"], 50, 20, 0
    with tempfile.TemporaryDirectory() as temporary_directory:
        publishers = simulate_publishers(*simulation_arguments)
        article_paths = write_article_files(temporary_directory, publishers, max(options.articles))
        log_path = f"{temporary_directory}/clicks.parquet"
        pq.write_table(simulate_click_log(*simulation_arguments), log_path)
        for article_count in options.articles:
            workspace = f"{temporary_directory}/{article_count}"
            run_command("ingest", "clicks", log_path, "-w", workspace)
            paths = article_paths[: article_count // ARTICLES_PER_FILE]
            _, ingest_results = measure_command("ingest", "articles", *paths, "-w", workspace)
            summary, label_results = measure_command("label", "local", "-w", workspace)
            results = {
                "articles": article_count,
                "labels": summary["local"] + summary["non_local"],
                "ingest": ingest_results,
                "label": label_results,
            }
            print(json.dumps(results), flush=True)


if __name__ == "__main__":
    main()
