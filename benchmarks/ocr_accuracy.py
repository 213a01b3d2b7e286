"""Compares the accuracy of `ads-base` on the same pages as delivered ALTO, searchable PDF, and scans read by Tesseract.

Tesseract runs once for each page, on the image that `--ocr tesseract` gives it, and writes both the ALTO and the PDF.
"""

import argparse
import json
import shutil
import tempfile
from datetime import date
from pathlib import Path

import numpy as np

from broadsheet import Model
from broadsheet.ads.imaging.geometry import compute_covered_fractions, normalize_rectangle
from broadsheet.ads.ingest import tesseract
from broadsheet.workspace.schemas import RECTANGLE_COLUMNS

MIN_AD_FRACTION = 0.5  # A box is an advertisement if this much of it lies in advertisement areas.


def read_ad_areas(coco_path: Path) -> dict[Path, np.ndarray]:
    """Return the rectangles of each image of a COCO file in fractions of the page, by the image's relative path."""
    coco = json.loads(coco_path.read_text())
    areas = {}
    for image in coco["images"]:
        rectangles = [annotation["bbox"] for annotation in coco["annotations"] if annotation["image_id"] == image["id"]]
        normalized = [normalize_rectangle(rectangle, image["width"], image["height"]) for rectangle in rectangles]
        areas[Path(image["file_name"])] = np.reshape(normalized, (-1, 4))
    return areas


def recognize_scan(scan: Path, output_base: Path) -> None:
    """Write OUTPUT_BASE.xml and OUTPUT_BASE.pdf, unless an earlier run has written them."""
    if output_base.with_suffix(".pdf").exists():
        return
    with tempfile.TemporaryDirectory() as directory:  # An interrupted run leaves incomplete files.
        options = "-c", "tessedit_create_alto=1", "-c", "tessedit_create_pdf=1"
        tesseract.run_tesseract(tesseract.encode_input(str(scan)), "eng", f"{directory}/page", *options)
        for suffix in (".xml", ".pdf"):
            shutil.move(f"{directory}/page{suffix}", output_base.with_suffix(suffix))


def evaluate_boxes(boxes: list[dict], ad_areas: np.ndarray) -> list[dict]:
    """Return `boxes` with `is_correct`, which is whether the predicted label agrees with `ad_areas`."""
    rectangles = np.reshape([[box[column] for column in RECTANGLE_COLUMNS] for box in boxes], (-1, 4))
    is_ad = compute_covered_fractions(rectangles, ad_areas) >= MIN_AD_FRACTION
    return [{**box, "is_correct": box["label"] == label} for box, label in zip(boxes, is_ad, strict=True)]


def summarize_boxes(boxes: list[dict]) -> dict[str, float]:
    is_correct = [box["is_correct"] for box in boxes]
    word_counts = [len((box["text"] or "").split()) for box in boxes]
    return {
        "boxes": len(boxes),
        "words": sum(word_counts),
        "accuracy": np.mean(is_correct),
        "accuracy_by_word": np.average(is_correct, weights=word_counts),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the directory that contains scans/ and scans-areas.json")
    parser.add_argument("output_directory", type=Path, help="the directory for Tesseract's files, which a rerun reuses")
    parser.add_argument("--date", type=date.fromisoformat, default="2018-02-01", help="the Times of India issue")
    parser.add_argument("--step", type=int, default=1, help="use only every STEP-th page")
    options = parser.parse_args()
    options.output_directory.mkdir(parents=True, exist_ok=True)
    areas = read_ad_areas(options.data / "scans-areas.json")
    paths = sorted(path for path in areas if path.parent.name == str(options.date))[:: options.step]
    model = Model("ads-base")
    boxes_by_input: dict[str, list[dict]] = {"alto": [], "pdf": [], "tesseract": []}
    for path in paths:
        scan = options.data / "scans" / path
        output_base = options.output_directory / f"{options.date}-{path.stem}"
        recognize_scan(scan, output_base)
        files_by_input = {
            "alto": (scan.with_suffix(".xml.gz"), scan),
            "pdf": (output_base.with_suffix(".pdf"), output_base.with_suffix(".pdf")),
            "tesseract": (output_base.with_suffix(".xml"), scan),
        }
        for input_name, files in files_by_input.items():
            boxes_by_input[input_name] += evaluate_boxes(model.score_page(*files, options.date), areas[path])
    print(json.dumps({"pages": len(paths), **{name: summarize_boxes(boxes) for name, boxes in boxes_by_input.items()}}))


if __name__ == "__main__":
    main()
