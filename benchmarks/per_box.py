"""Compares `score` with a typical Daft pipeline that has one row per box, for the same `ads-kblab` model."""

import argparse
import json
import random
import tempfile
import time
from typing import TypedDict

import torch

from benchmarks import reference
from benchmarks.command import run_command
from benchmarks.pipeline import iter_pages
from broadsheet import storage
from broadsheet.ads.imaging.scans import read_scan_size
from broadsheet.runtime.system import set_environment_variables
from broadsheet.workspace.workspace import Workspace
from models.ads.preprocessing import get_box_rectangle
from models.artifacts.directory import ModelDirectory
from models.artifacts.weights import load_network
from models.core.inputs import NO_TOKEN
from models.devices import DTYPES, resolve_precision

CPU = torch.device("cpu")


class BoxRow(TypedDict):
    """An input row of the Daft pipeline."""

    image_uri: str
    pixel_rectangle: list[int]  # x, y, width and height.
    text: str
    position: list[float]  # The same rectangle, in fractions of the page.
    weekday: int


def read_box_rows(workspace: Workspace) -> list[BoxRow]:
    """Return a row for each box of `workspace`."""
    rows = []
    for page in iter_pages(workspace):
        scan_width, scan_height = read_scan_size(page["image_uri"])
        for box in page["boxes"]:
            x, y, width, height = get_box_rectangle(box)
            pixel_size = int(width * scan_width) or 1, int(height * scan_height) or 1
            row = BoxRow(
                image_uri=page["image_uri"],
                pixel_rectangle=[int(x * scan_width), int(y * scan_height), *pixel_size],
                text=box["text"] or "",
                position=[x, y, width, height],
                weekday=page["issue_date"].weekday(),
            )
            rows.append(row)
    return rows


def measure_daft_throughput(model: ModelDirectory, rows: list[BoxRow]) -> float:
    """Return the boxes per second, from the time at which the model is loaded.

    Daft downloads, decodes, crops and resizes, and a class UDF runs the network in torch with autocast.
    """
    import daft
    from daft import functions as F

    @daft.cls(use_process=False)
    class ScoringUdf:
        def __init__(self) -> None:
            self.network = load_network(model)
            self.preprocessor = model.load_preprocessor()
            self.ready_time = time.time()

        @daft.method.batch(return_dtype=daft.DataType.float64(), batch_size=reference.SCORING_BATCH_SIZE)
        def score_boxes(self, *columns: daft.Series) -> list[float]:
            """Score the boxes, and return `ready_time` for each."""
            crops, pages, texts, positions, weekdays = (column.to_pylist() for column in columns)
            tokens = [row[row != NO_TOKEN].tolist() for row in self.preprocessor.tokenize_texts(texts)]
            observations = map(reference.Observation, crops, pages, tokens, positions, weekdays, strict=True)
            precision = resolve_precision("auto", CPU, training=False)
            with torch.inference_mode(), torch.autocast("cpu", DTYPES[precision], enabled=precision != "fp32"):
                for batch in reference.iter_batches(self.network, observations):
                    reference.compute_scores(self.network, batch)
            return [self.ready_time] * len(texts)

    size = model.config.image_size
    frame = daft.from_pylist(rows).into_batches(reference.SCORING_BATCH_SIZE)
    frame = frame.with_column("scan", F.decode_image(F.download(frame["image_uri"])))
    crops = F.resize(F.crop(frame["scan"], frame["pixel_rectangle"]), size, size)
    pages = F.resize(frame["scan"], size, size)
    ready_time_column = ScoringUdf().score_boxes(crops, pages, frame["text"], frame["position"], frame["weekday"])
    ready_times = frame.select(ready_time_column.alias("ready_time")).to_pydict()["ready_time"]
    return len(ready_times) / (time.time() - min(ready_times))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", help="a directory of dated pages with JPEG scans; Daft cannot decode JPEG 2000")
    parser.add_argument("model", type=storage.resolve_uri, help="a model directory")
    parser.add_argument("--sample", type=int, default=320, help="the number of boxes that Daft scores")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as workspace, set_environment_variables({"DO_NOT_TRACK": "true"}):
        run_command("ingest", "pages", options.source, "-w", workspace)
        summary = run_command("score", options.model, "-w", workspace)
        rows = random.Random(0).sample(read_box_rows(Workspace.open(workspace)), options.sample)
        daft_throughput = measure_daft_throughput(ModelDirectory.open(options.model), rows)
    throughput = summary["boxes"] / summary["scoring_seconds"]
    results = {
        "boxes": summary["boxes"],
        "per_second": throughput,
        "with_daft": daft_throughput,
        "ratio": throughput / daft_throughput,
    }
    print(json.dumps(results))


if __name__ == "__main__":
    main()
