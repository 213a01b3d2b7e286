"""Compares `score` on local-news models with a plain transformers loop, or measures the latency of `serve`."""

import argparse
import json
import tempfile
import time
from typing import Any
from urllib.request import Request, urlopen

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch
from transformers import AutoModel, AutoTokenizer

from benchmarks.command import run_command
from broadsheet import storage
from broadsheet.local_news.text.snippets import ArticleText
from models.artifacts.directory import ModelDirectory
from models.devices import get_default_device

REFERENCE_BATCH_SIZE = 64
LATENCY_REQUEST_COUNT = 1000
ARTICLE_COLUMNS = ["publisher", "title", "body", "url", "language"]


@torch.inference_mode()
def measure_reference_throughput(model: ModelDirectory, articles: list[ArticleText]) -> float:
    """Return the articles per second of the encoder of `model` in a plain loop.

    It runs in fp32, in the given order, with each batch padded to its longest text. Building the texts and the
    convolutions are not timed.
    """
    preprocessor = model.load_preprocessor()
    config = preprocessor.config
    device = get_default_device()
    tokenizer = AutoTokenizer.from_pretrained(config.text)
    encoder = AutoModel.from_pretrained(config.text).to(device, torch.float32).eval()
    texts = [tokenizer.sep_token.join(filter(None, fields)) for fields in preprocessor.build_field_texts(articles)]
    encoder(**tokenizer(texts[:1], return_tensors="pt").to(device))  # Warm-up.
    start_time = time.perf_counter()
    for start in range(0, len(texts), REFERENCE_BATCH_SIZE):
        batch_texts = texts[start : start + REFERENCE_BATCH_SIZE]
        batch = tokenizer(batch_texts, padding=True, truncation=True, max_length=config.max_tokens, return_tensors="pt")
        encoder(**batch.to(device)).last_hidden_state.cpu()  # The copy synchronizes with a GPU.
    return len(texts) / (time.perf_counter() - start_time)


def score_article_copies(model_uri: str, articles: list[ArticleText], copy_count: int) -> dict[str, Any]:
    """Ingest and score `copy_count` copies of `articles`, and return the summary of `score`.

    Each copy has different titles, because the scorer runs equal texts only once.
    """
    rows = [
        {**article, "article_id": f"{copy_index}-{index}", "title": f"{copy_index or ''} {article['title']}"}
        for copy_index in range(copy_count)
        for index, article in enumerate(articles)
    ]
    with tempfile.TemporaryDirectory() as temporary_directory:
        articles_path = f"{temporary_directory}/articles.parquet"
        workspace = f"{temporary_directory}/workspace"
        pq.write_table(pa.Table.from_pylist(rows), articles_path)
        run_command("ingest", "articles", articles_path, "-w", workspace)
        return run_command("score", model_uri, "-w", workspace)


def measure_latency_percentiles(url: str, articles: list[ArticleText]) -> dict[str, float]:
    """Send one request per article, sequentially, and return percentiles of the latency in milliseconds."""
    latencies = []
    for article in articles:
        start_time = time.perf_counter()
        request = Request(f"{url}/score", json.dumps(article).encode(), {"Content-Type": "application/json"})
        with urlopen(request) as response:
            response.read()
        latencies.append(1000 * (time.perf_counter() - start_time))
    return {f"p{percentile}": round(float(np.percentile(latencies, percentile)), 1) for percentile in (50, 95, 99)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("articles", help="a Parquet file of articles")
    parser.add_argument("--paper", help="the directory of a model of the recipe local-paper")
    parser.add_argument("--default", help="the directory of a model of the recipe local")
    parser.add_argument("--copies", type=int, default=10, help="the number of copies of the articles for --default")
    parser.add_argument("--sample", type=int, default=256, help="the number of articles that the reference scores")
    parser.add_argument("--url", help="the URL of a running `broadsheet serve`, to measure its latency instead")
    options = parser.parse_args()
    table = pq.read_table(options.articles, columns=ARTICLE_COLUMNS)
    articles = table.take(np.random.default_rng(0).permutation(len(table))).to_pylist()
    if options.url:
        print(json.dumps(measure_latency_percentiles(options.url, articles[:LATENCY_REQUEST_COUNT])))
        return
    summaries = [
        score_article_copies(options.paper, articles, 1),
        score_article_copies(options.default, articles, options.copies),
    ]
    paper_model = ModelDirectory.open(storage.resolve_uri(options.paper))
    reference_throughput = measure_reference_throughput(paper_model, articles[: options.sample])
    for summary in summaries:
        throughput = summary["articles"] / summary["scoring_seconds"]
        results = {
            **{key: summary[key] for key in ("name", "articles", "runtime", "startup_seconds")},
            "per_second": throughput,
            "reference_per_second": reference_throughput,
            "ratio": throughput / reference_throughput,
        }
        print(json.dumps(results))


if __name__ == "__main__":
    main()
