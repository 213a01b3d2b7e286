"""Measures inferred articles against the articles of a delivery's METS, which the inference does not see.

The delivery's own labels select the editorial boxes, so the figures exclude the model's classification errors.
"""

import argparse
import json
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence

import numpy as np

from broadsheet import Model
from broadsheet.ads.ground_truth.areas import get_rectangle
from broadsheet.ads.grouping.articles import HEADLINE_THRESHOLD, infer_articles
from broadsheet.ads.grouping.detections import Detection
from broadsheet.ads.ingest.dry_run import preview_sources
from broadsheet.ads.ingest.page_parser import parse_page
from broadsheet.ads.ingest.sources import resolve_sources
from broadsheet.ads.thresholds import count_words
from broadsheet.workspace.schemas import EDITORIAL

MAX_PAGE_COUNT = 1000


def compare_groupings(
    true_ids: Sequence[Hashable], inferred_ids: Sequence[Hashable], word_counts: Sequence[int]
) -> dict[str, float]:
    """Return the B-cubed rates over words and the article counts, from sequences with one element per box.

    A word's precision is the fraction of its inferred article that is in its true article, and its recall is the
    fraction of its true article that is in its inferred one.
    """
    true_sizes, inferred_sizes, shared_sizes = Counter[Hashable](), Counter[Hashable](), Counter[tuple]()
    for true_id, inferred_id, word_count in zip(true_ids, inferred_ids, word_counts, strict=True):
        if word_count:
            true_sizes[true_id] += word_count
            inferred_sizes[inferred_id] += word_count
            shared_sizes[true_id, inferred_id] += word_count
    precision = sum(size**2 / inferred_sizes[key[1]] for key, size in shared_sizes.items()) / shared_sizes.total()
    recall = sum(size**2 / true_sizes[key[0]] for key, size in shared_sizes.items()) / shared_sizes.total()
    return {
        "precision": round(precision, 3),
        "recall": round(recall, 3),
        "f1": round(2 * precision * recall / (precision + recall), 3),
        "true_articles": len(true_sizes),
        "inferred_articles": len(inferred_sizes),
        "exact_articles": sum(
            size == true_sizes[key[0]] == inferred_sizes[key[1]] for key, size in shared_sizes.items()
        ),
    }


def measure_grouping(source: str, model: Model) -> dict[str, dict[str, float]]:
    """Return `compare_groupings` for the inferred articles of `source`, and for two baselines."""
    true_ids = []
    word_counts = []
    ids_by_method = defaultdict(list)
    for page in preview_sources(resolve_sources(None, [source], None), MAX_PAGE_COUNT).pages:
        true_id_by_box = {
            box["box_id"]: (box["mets_id"], box["article"])
            for box in page["boxes"]
            if box["source_label"] == EDITORIAL and box["article"]
        }
        # Without the logical map, the boxes are in the OCR file's order.
        boxes = [box for box in parse_page({**page, "logical_map": None}).boxes if box["box_id"] in true_id_by_box]
        regions = model.detect_regions(page["image_uri"], HEADLINE_THRESHOLD)
        headlines = [Detection(get_rectangle(row), row["score"]) for row in regions if row["category"] == "headline"]
        rectangles = np.array([get_rectangle(box) for box in boxes]).reshape(-1, 4)
        for article in infer_articles(rectangles, headlines):
            for index in article.box_indices:
                true_ids.append(true_id_by_box[boxes[index]["box_id"]])
                word_counts.append(count_words(boxes[index]["text"]))
                ids_by_method["inferred"].append(boxes[article.box_indices[0]]["box_id"])
                ids_by_method["one article per page"].append(page["page_id"])
                ids_by_method["one article per box"].append(boxes[index]["box_id"])
    return {method: compare_groupings(true_ids, ids, word_counts) for method, ids in ids_by_method.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sources", nargs="+", help="deliveries with scans, and with articles in their METS")
    parser.add_argument("--model", default="ads-base", help="a model that detects regions")
    options = parser.parse_args()
    model = Model(options.model)
    for source in options.sources:
        for method, result in measure_grouping(source, model).items():
            print(json.dumps({"source": source, "method": method, **result}))


if __name__ == "__main__":
    main()
