import numpy as np

from models.local_news.article.batches import generate_batch_builders
from models.local_news.article.dataset import ArticleDataset, build_example_dtype
from models.local_news.article.features import SNIPPET, TITLE, URL
from models.recipes.loader import load_recipe

TOKENS = np.arange(36).reshape(9, 4)  # Each row has a start token, and one token of the title, snippet and URL.


def collect_weighted_tokens(rank, worker_count):
    """Return, for each step of an epoch that drops every snippet, the sorted token rows with nonzero weight."""
    rows = np.zeros(len(TOKENS), build_example_dtype(4))
    rows["tokens"] = TOKENS
    rows["fields"] = [-1, TITLE, SNIPPET, URL]
    rows["sizes"] = [1, 1, 0, 1]
    recipe = load_recipe("local", ["training.batch_size=4", "articles.drop_text=1", "articles.drop_url=0"])
    builders = generate_batch_builders(ArticleDataset(rows), recipe, range(3), rank, worker_count)
    batches = [build_batch() for build_batch in builders]
    return [sorted(batch.inputs["tokens"][batch.weights[:, 0] > 0].tolist()) for batch in batches]


def test_two_workers_divide_the_batches_of_one_worker():
    steps_by_rank = [collect_weighted_tokens(rank, worker_count=2) for rank in (0, 1)]
    merged_steps = [sorted(first + second) for first, second in zip(*steps_by_rank, strict=True)]
    assert merged_steps == collect_weighted_tokens(0, worker_count=1)


def test_epoch_contains_every_article_without_its_dropped_field():
    rows = sorted(row for step_rows in collect_weighted_tokens(0, worker_count=1) for row in step_rows)
    assert rows == TOKENS[:, [0, 1, 3]].tolist()
