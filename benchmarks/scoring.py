"""Compares `broadsheet score`, from scans to Parquet, with the reference on the same cores."""

import argparse
import io
import json
import random
import tempfile
from collections.abc import Iterator
from itertools import groupby
from operator import itemgetter
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
from PIL import Image

from benchmarks import reference
from benchmarks.command import copy_source, run_command, time_command
from benchmarks.model import create_random_network, create_random_pages, iter_observations, load_paper_config
from broadsheet import storage
from broadsheet.evaluation.metrics import is_positive
from broadsheet.runtime.system import get_cpu_count
from broadsheet.workspace.records import BoxRecord, PageRecord
from broadsheet.workspace.schemas import BOX_PREDICTIONS_TABLE, BOXES_TABLE, PAGES_TABLE
from models.ads.preprocessing import NO_WEEKDAY, get_box_rectangle
from models.ads.recipe import KblabConfig
from models.artifacts.directory import ModelDirectory
from models.artifacts.weights import load_network
from models.core.inputs import NO_TOKEN
from models.devices import get_default_device


def read_observations(
    model: ModelDirectory, pages_by_id: dict[str, PageRecord], boxes: list[BoxRecord]
) -> Iterator[reference.Observation]:
    """Yield the reference's inputs for `boxes`, which are sorted by page, from the full-size scans."""
    preprocessor = model.load_preprocessor()
    size = model.config.image_size
    for page_id, page_boxes in groupby(boxes, itemgetter("page_id")):
        page = pages_by_id[page_id]
        scan = Image.open(io.BytesIO(storage.read_file(page["image_uri"]))).convert("RGB")
        page_image = reference.crop_scan(scan, (0, 0, 1, 1), size)
        weekday = page["issue_date"].weekday() if page["issue_date"] else NO_WEEKDAY
        for box in page_boxes:
            position = get_box_rectangle(box)
            crop = reference.crop_scan(scan, position, size)
            (tokens,) = preprocessor.tokenize_texts([box["text"] or ""])
            yield reference.Observation(crop, page_image, tokens[tokens != NO_TOKEN].tolist(), position, weekday)


def compare_with_reference(model: ModelDirectory, workspace: str, sample_size: int) -> tuple[dict[str, float], float]:
    """Run the reference with the weights of `model` on a random sample of the boxes that were scored with a scan.

    Returns:
        The agreement with the stored predictions, and the reference's boxes per second.
    """
    pages, boxes, predictions = (
        pq.read_table(f"{workspace}/{table.name}").to_pylist()
        for table in (PAGES_TABLE, BOXES_TABLE, BOX_PREDICTIONS_TABLE)
    )
    scores_by_id = {prediction["box_id"]: prediction["score"] for prediction in predictions if prediction["scan_used"]}
    scored_boxes = [box for box in boxes if box["box_id"] in scores_by_id]
    sample = random.Random(0).sample(scored_boxes, min(sample_size, len(scored_boxes)))
    sample.sort(key=itemgetter("page_id"))
    observations = read_observations(model, {page["page_id"]: page for page in pages}, sample)
    expected_scores, seconds = reference.score_observations(load_network(model), observations, get_default_device())
    scores = np.array([scores_by_id[box["box_id"]] for box in sample])
    differences = np.abs(scores - expected_scores)
    agreement = {
        "label_agreement": (is_positive(scores) == is_positive(expected_scores)).mean(),
        "mean_score_difference": differences.mean(),
        "largest_score_difference": differences.max(),
    }
    return agreement, len(sample) / seconds


def measure_reference_throughput(sample_size: int) -> float:
    """Return the reference's boxes per second. Random weights and inputs suffice, because all sizes are fixed."""
    config = load_paper_config()
    observations = iter_observations(create_random_pages(config, sample_size, np.random.default_rng(0)))
    scores, seconds = reference.score_observations(create_random_network(config), observations, get_default_device())
    return len(scores) / seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path, help="a directory of pages with scans")
    parser.add_argument("model", help="a model directory")
    parser.add_argument("--copies", type=int, default=1, help="the number of copies of the source to score")
    parser.add_argument("--sample", type=int, default=1200, help="the number of boxes that the reference scores")
    parser.add_argument("--precision", default="auto", help="the --precision of `broadsheet score`")
    options = parser.parse_args()
    model = ModelDirectory.open(storage.resolve_uri(options.model))
    with tempfile.TemporaryDirectory() as temporary_directory:
        workspace = f"{temporary_directory}/workspace"
        sources = copy_source(options.source, temporary_directory, options.copies)
        ingest_summary = run_command("ingest", "pages", *sources, "-w", workspace)
        summary, wall_seconds = time_command("score", model.uri, "--precision", options.precision, "-w", workspace)
        if isinstance(model.config, KblabConfig) and not model.config.smoothing:
            agreement, reference_throughput = compare_with_reference(model, workspace, options.sample)
        else:
            agreement = {}
            reference_throughput = measure_reference_throughput(options.sample)
    throughput = summary["boxes"] / summary["scoring_seconds"]
    results = {
        "runtime": summary["runtime"],
        "cores": get_cpu_count(),
        "pages": ingest_summary["pages"],
        "boxes": summary["boxes"],
        "boxes_per_second": throughput,
        "startup_seconds": summary["startup_seconds"],
        "reference_boxes_per_second": reference_throughput,
        "ratio": throughput / reference_throughput,
        "ratio_of_whole_command": summary["boxes"] / wall_seconds / reference_throughput,
        **agreement,
    }
    print(json.dumps(results, indent=2))


if __name__ == "__main__":
    main()
