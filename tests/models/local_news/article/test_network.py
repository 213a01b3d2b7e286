import numpy as np
import pytest
import torch

from broadsheet import BroadsheetError, Model
from models.artifacts.weights import load_network
from models.core.network import to_batch
from models.local_news.article.hidden_state_cache import HiddenStateCache
from models.local_news.article.preprocessing import collate_article_inputs

CPU = torch.device("cpu")
ARTICLES = [
    {"title": "a"},
    {"title": "🚒" * 9, "language": "xx"},
    {"title": "", "body": "Long. " * 200_000},
    {"snippet": "cut \ud83d", "url": "/x"},
]


@pytest.fixture(scope="module")
def model(article_model):
    return Model(article_model.uri, "fp32")


@torch.no_grad()
def compute_logits(network, inputs):
    return network.compute_logits(to_batch(collate_article_inputs([inputs]), CPU))


def test_score_depends_on_neither_padding_nor_batch(model):
    batch_scores = [row["score"] for row in model.score_articles(ARTICLES)]
    single_scores = [model.score_articles([article])[0]["score"] for article in ARTICLES]
    assert single_scores == pytest.approx(batch_scores, abs=1e-5)
    assert len(set(batch_scores)) == len(ARTICLES)


def test_article_without_text_is_rejected(model):
    with pytest.raises(BroadsheetError, match="article 1: an article needs a title, a snippet or a body"):
        model.score_articles([ARTICLES[0], {"title": " ", "body": float("nan")}])


def test_local_news_model_rejects_a_page(model):
    with pytest.raises(BroadsheetError, match=r"expected a model for advertisements, but .* is a model for local news"):
        model.score_page("1.xml")


def test_cached_hidden_states_give_the_encoder_logits(article_model, tmp_path):
    network = load_network(article_model)
    inputs = article_model.load_preprocessor().build_inputs(ARTICLES[:3])
    row_indices = np.arange(3)
    cache = HiddenStateCache(tmp_path / "states", inputs["tokens"], width=32)
    assert cache.create()
    cache.fill(network.text_tower, CPU, "fp32", row_indices, lambda done, total: None)
    logits = compute_logits(network, {**inputs, "states": cache.read_states(row_indices)})
    assert torch.allclose(logits, compute_logits(network, inputs), atol=1e-3)
