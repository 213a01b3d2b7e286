"""Pins the losses of each built-in recipe's first optimizer steps, so that a refactoring cannot alter training.

The losses cover initialization, batching, augmentation, dropout, the loss functions and the learning rate schedule.
Update `EXPECTED_LOSSES` only for a deliberate change of one of those, or of a library's random number stream.
"""

from datetime import date, timedelta
from pkgutil import resolve_name

import numpy as np
import pyarrow as pa
import pytest
import torch
from PIL import Image

from broadsheet.ads.ground_truth.region_targets import RegionGroundTruth
from broadsheet.local_news.split import TRAINING
from models.core.network import to_batch
from models.local_news.article import batches as article_batches
from models.local_news.article.dataset import ArticleDataset, build_example_dtype
from models.local_news.article.features import FIELDS
from models.local_news.article.lexicon import Lexicon
from models.local_news.article.preprocessing import ArticlePreprocessor, build_lexicon_text
from models.local_news.article.topics import Topics
from models.recipes.loader import list_built_in_recipes, load_recipe
from models.registry import NETWORKS, get_network_class, get_network_spec
from models.training.batches import compute_learning_rate

CPU = torch.device("cpu")
STEP_COUNT = 4
RELATIVE_TOLERANCE = 2e-4  # CPU instruction sets round differently: AVX-512 and SSE4.1 differ by about 2e-6.

SMALL_PAGE_TOWER = ["network.page=test_efficientnet", "network.image_size=128"]
SMALL_TEXT_TOWER = ["network.text=tiny-bert"]
OVERRIDES = {
    "ads": [*SMALL_PAGE_TOWER, "network.members=2"],
    "ads-base": [*SMALL_PAGE_TOWER, "training.learning_rate=1.5e-3"],
    "ads-kblab": [*SMALL_PAGE_TOWER, *SMALL_TEXT_TOWER, "network.crop=test_efficientnet", "training.batch_size=8"],
    "ads-tiny": [],
    "local": [*SMALL_TEXT_TOWER, "network.frozen_layers=0", "articles.warm_up=2"],
    "local-paper": SMALL_TEXT_TOWER,
    "local-tiny": [],
}
EXPECTED_LOSSES = {
    "ads": [4.590013, 4.396547, 3.832697, 3.822387],
    "ads-base": [10.029895, 10.116465, 9.121695, 9.176327],
    "ads-kblab": [0.696981, 0.700623, 0.672006, 0.67813],
    "ads-tiny": [0.710829, 0.663183, 0.573779, 0.475356],
    "local": [0.386462, 0.455195, 0.421906, 0.513163],
    "local-paper": [0.346574, 0.6812, 0.330297, 0.646108],
    "local-tiny": [0.693147, 0.686051, 0.578751, 0.603151],
}

GRID_ROWS, GRID_COLUMNS, CELL_PIXELS = 6, 4, 40
AD_WORDS = ["SALE", "$5", "Tel.", "555", "cheap", "boots", "today!"]
EDITORIAL_WORDS = ["the", "council", "met", "and", "voted", "on", "Monday."]
LOCAL_CITIES, FOREIGN_CITIES = ["Tacoma", "Spokane", "Boise"], ["Paris", "Tokyo", "Madrid"]


@pytest.fixture
def single_thread():
    thread_count = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(thread_count)


def create_page(index, scan_path):
    """Write a scan with one box per grid cell, darker for an advertisement, and return the training page."""
    rng = np.random.default_rng(index)
    labels = rng.random((GRID_ROWS, GRID_COLUMNS)) < 0.4
    brightness = np.kron(np.where(labels, 60, 170), np.ones((CELL_PIXELS, CELL_PIXELS)))
    pixels = brightness + rng.integers(80, size=brightness.shape)
    Image.fromarray(pixels.astype(np.uint8)).save(scan_path)
    boxes = [
        {
            "x": column / GRID_COLUMNS,
            "y": row / GRID_ROWS,
            "width": 0.9 / GRID_COLUMNS,
            "height": 0.9 / GRID_ROWS,
            "text": " ".join(rng.choice(AD_WORDS if is_ad else EDITORIAL_WORDS, rng.integers(1, 30))),
            "label": int(is_ad),
        }
        for (row, column), is_ad in np.ndenumerate(labels)
    ]
    areas = [{**box, "label": "ad", "category": None, "annotated_categories": None} for box in boxes if box["label"]]
    return {
        "collection": "gazette",
        "image_uri": str(scan_path),
        "issue_date": date(1921, 3, 7) + timedelta(weeks=index),
        "read_boxes": lambda: pa.Table.from_pylist(boxes),
        "labelled_box_count": len(boxes),
        "region_truth": RegionGroundTruth.from_areas(areas),
    }


def prepare_ads_training(recipe, tmp_path):
    """Return the initial network and the batch builders of an ads recipe."""
    pages = [create_page(index, tmp_path / f"{index}.png") for index in range(4)]
    network, tokenizer = get_network_class(recipe.network).create_for_training(recipe.network)
    spec = get_network_spec(recipe.network) if recipe.trains_detector else NETWORKS[recipe.network.kind]
    preprocessor = resolve_name(spec.preprocessor_class)(recipe.network, tokenizer)
    if not recipe.trains_detector:
        network.fit_feature_normalization(preprocessor.decode_page(page).build_inputs([]) for page in pages)
    return network, resolve_name(spec.batch_generator)(pages, preprocessor, recipe, range(STEP_COUNT), 0, 1)


def create_article(index, is_local):
    rng = np.random.default_rng(index)
    city = rng.choice(LOCAL_CITIES if is_local else FOREIGN_CITIES)
    words = [*EDITORIAL_WORDS, f"subject{'abcdefgh'[index % 8]}"]
    return {
        "title": f"{rng.choice(['Fire', 'Fair', 'Vote'])} in {city}",
        "body": " ".join(rng.choice(words, rng.integers(5, 150))),
        "url": f"https://post.example/{'local' if is_local else 'world'}/{index}",
        "language": "en",
    }


def prepare_local_news_training(recipe):
    """Return the initial network and the batch builders of a local-news recipe."""
    config = recipe.network
    is_local = np.arange(96) % 3 == 0
    articles = [create_article(index, label) for index, label in enumerate(is_local)]
    network, tokenizer = get_network_class(config).create_for_training(config)
    lexicon = None
    if config.lexicon:
        lexicon = Lexicon.fit(
            [build_lexicon_text(article) for article in articles], articles, is_local, np.ones(len(articles))
        )
    topics = Topics.fit([article["body"] for article in articles], 4)
    rows = np.zeros(len(articles), build_example_dtype(config.max_tokens))
    for name, array in ArticlePreprocessor(config, tokenizer, topics, lexicon).build_inputs(articles).items():
        rows[name] = array
    rows["sizes"] = np.stack([(rows["fields"] == field).sum(axis=1) for field in FIELDS], axis=1)
    rows["target"] = is_local
    rows["part"] = TRAINING
    return network, article_batches.generate_batch_builders(ArticleDataset(rows), recipe, range(STEP_COUNT), 0, 1)


def train_network(network, batch_builders, config):
    """Run one optimizer step per batch, as the training loop does on one worker, and return the losses."""
    parameters = [parameter for parameter in network.parameters() if parameter.requires_grad]
    optimizer = torch.optim.AdamW(parameters, weight_decay=config.weight_decay)
    network.set_training_mode(config.freeze_batch_norm)
    losses = []
    for step, build_batch in enumerate(batch_builders):
        batch = build_batch()
        torch.manual_seed(step)
        optimizer.param_groups[0]["lr"] = compute_learning_rate(config, batch, (step + 0.5) / STEP_COUNT)
        optimizer.zero_grad()
        loss = network(to_batch({**batch.inputs, "labels": batch.labels, "weights": batch.weights}, CPU))
        loss.backward()
        if config.clip:
            torch.nn.utils.clip_grad_norm_(parameters, config.clip)
        optimizer.step()
        losses.append(loss.item())
    return losses


@pytest.mark.skipif(not torch.backends.mkl.is_available(), reason="torch draws other dropout masks without MKL")
@pytest.mark.usefixtures("single_thread")
@pytest.mark.parametrize("recipe_name", list_built_in_recipes())
def test_seeded_losses_of_first_steps_match_pinned_values(recipe_name, tmp_path):
    recipe = load_recipe(recipe_name, ["network.pretrained=false", *OVERRIDES[recipe_name]])
    torch.manual_seed(0)
    if recipe.network.kind == "article":
        network, batch_builders = prepare_local_news_training(recipe)
    else:
        network, batch_builders = prepare_ads_training(recipe, tmp_path)
    losses = train_network(network, batch_builders, recipe.training)
    assert losses == pytest.approx(EXPECTED_LOSSES[recipe_name], rel=RELATIVE_TOLERANCE)
