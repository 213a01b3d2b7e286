"""Compares the scorer with the reference on random weights and inputs. It needs no Ray, Spark, hub or data."""

import argparse
import json
import math
import time
from collections.abc import Iterator
from functools import partial
from itertools import batched, islice

import numpy as np
import torch

from benchmarks import reference
from models.ads.context.network import ContextNetwork
from models.ads.context.text_features import encode_texts
from models.ads.kblab.network import KblabNetwork
from models.ads.recipe import ContextConfig, KblabConfig
from models.core.inputs import NO_TOKEN, Inputs
from models.core.towers import TextTower, fetch_image_tower
from models.devices import get_default_device
from models.inference.scorer import Scorer
from models.recipes.loader import load_recipe

BOXES_PER_PAGE = 100
BERT_BASE_CONFIG = {"model_type": "bert", "vocab_size": 119_547}  # The other defaults are those of multilingual BERT.


def load_paper_config() -> KblabConfig:
    """Return the network settings of `ads-kblab` without smoothing, which the paper does not apply."""
    return load_recipe("ads-kblab", ["network.smoothing=0"]).network


def create_random_network(config: KblabConfig) -> KblabNetwork:
    """Return the paper's network with random weights, without a download."""
    text_tower = TextTower(
        {"transformers": BERT_BASE_CONFIG, "pooling": "cls", "size": config.max_tokens, "width": 768}
    )
    crop_tower = fetch_image_tower(str(config.crop), config.image_size, pretrained=False)
    page_tower = fetch_image_tower(str(config.page), config.image_size, pretrained=False)
    return KblabNetwork(config, {"crop": crop_tower, "page": page_tower, "text": text_tower}).eval()


def create_random_page(config: KblabConfig, rng: np.random.Generator) -> Inputs:
    """Return a page of `BOXES_PER_PAGE` boxes, with distinct texts of uniformly distributed length."""
    images = rng.integers(256, size=(BOXES_PER_PAGE + 1, config.image_size, config.image_size, 3), dtype=np.uint8)
    tokens = rng.integers(5, 250, (BOXES_PER_PAGE, config.max_tokens))
    last_token_indices = rng.integers(1, config.max_tokens, (BOXES_PER_PAGE, 1))
    tokens[np.arange(config.max_tokens) > last_token_indices] = NO_TOKEN
    position = rng.random((BOXES_PER_PAGE, 4), np.float32)
    weekday = np.full(BOXES_PER_PAGE, rng.integers(7))
    return {"crops": images[1:], "pages": images[:1], "tokens": tokens, "position": position, "weekday": weekday}


def create_random_pages(config: KblabConfig, min_box_count: int, rng: np.random.Generator) -> list[Inputs]:
    """Return enough pages from `create_random_page` to contain `min_box_count` boxes."""
    return [create_random_page(config, rng) for _ in range(math.ceil(min_box_count / BOXES_PER_PAGE))]


def create_random_context_page(config: ContextConfig, rng: np.random.Generator) -> Inputs:
    """Return a page with a random box count that averages `BOXES_PER_PAGE`, so that a batch needs padding."""
    box_count = rng.integers(1, 2 * BOXES_PER_PAGE)
    position = rng.random((box_count, 4), np.float32) / 2
    texts = [rng.bytes(length).hex() for length in rng.integers(200, size=box_count)]
    width, height = config.canvas_size
    return {
        **encode_texts(texts, position[:, 2] * position[:, 3]),
        "pages": rng.integers(256, size=(1, height, width, 1), dtype=np.uint8),
        "position": position,
        "weekday": np.full(box_count, rng.integers(7)),
    }


def iter_observations(pages: list[Inputs]) -> Iterator[reference.Observation]:
    """Yield each box of `pages` in the reference's input format."""
    for page in pages:
        for index, tokens in enumerate(page["tokens"]):
            yield reference.Observation(
                crop=page["crops"][index],
                page=page["pages"][0],
                tokens=tokens[tokens != NO_TOKEN].tolist(),
                position=page["position"][index].tolist(),
                weekday=page["weekday"][index],
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", type=torch.device, default=get_default_device())
    parser.add_argument("--recipe", default="ads-kblab", choices=["ads", "ads-kblab"])
    parser.add_argument("--pages", type=int, default=10, help="the number of pages that the scorer scores")
    parser.add_argument("--at-once", type=int, default=1, help="the number of pages per call of the scorer")
    parser.add_argument("--sample", type=int, default=160, help="the number of boxes that the reference scores")
    parser.add_argument("--precision", default="auto", choices=["auto", "fp32", "bf16", "fp16"])
    parser.add_argument("--runtime", choices=["openvino", "torch"])
    options = parser.parse_args()
    torch.manual_seed(0)
    rng = np.random.default_rng(0)
    config = load_paper_config()
    is_paper_network = options.recipe == "ads-kblab"
    network = create_random_network(config)
    pages = create_random_pages(config, options.pages * BOXES_PER_PAGE if is_paper_network else options.sample, rng)
    observations = islice(iter_observations(pages), options.sample)
    expected_scores, reference_seconds = reference.score_observations(network, observations, options.device)

    if is_paper_network:
        create_page = partial(create_random_page, config, rng)
    else:
        context_config = load_recipe("ads", ["network.pretrained=false"]).network
        network, _ = ContextNetwork.create_for_training(context_config)
        create_page = partial(create_random_context_page, context_config, rng)
        pages = [create_page() for _ in range(options.pages)]

    warm_up_start_time = time.perf_counter()
    scorer = Scorer(network, options.device, options.precision, options.runtime)
    scorer([create_page() for _ in range(options.at_once)])
    start_time = time.perf_counter()
    scores = np.concatenate([scorer(batch) for batch in batched(pages, options.at_once, strict=False)])
    throughput = len(scores) / (time.perf_counter() - start_time)
    reference_throughput = len(expected_scores) / reference_seconds
    results = {
        "runtime": str(scorer),
        "threads": torch.get_num_threads(),
        "boxes_per_second": throughput,
        "reference_boxes_per_second": reference_throughput,
        "ratio": throughput / reference_throughput,
        "warm_up_seconds": start_time - warm_up_start_time,
    }
    if is_paper_network:
        results["mean_score_difference"] = np.abs(scores[: len(expected_scores)] - expected_scores).mean()
    print(json.dumps(results, indent=2))


if __name__ == "__main__":
    main()
