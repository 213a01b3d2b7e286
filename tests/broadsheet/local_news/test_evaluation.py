import numpy as np

from broadsheet.annotation import selections
from broadsheet.evaluation.evaluator import EvaluatedModel, EvaluationOptions
from broadsheet.local_news.evaluation import LocalNewsEvaluator
from broadsheet.local_news.predictions import ArticlePredictionStore
from broadsheet.workspace import parquet
from broadsheet.workspace.schemas import ARTICLES_TABLE
from broadsheet.workspace.workspace import Workspace


def test_articles_selected_as_hard_cases_are_excluded_and_counted(tmp_path):
    workspace = Workspace(str(tmp_path))
    article_ids = [f"a{index}" for index in range(7)]
    articles = [
        {"article_id": article_id, "title": f"Story {index}", "title_key": index, "label": index % 2}
        for index, article_id in enumerate(article_ids)
    ]
    workspace.write_table(ARTICLES_TABLE, "shard", parquet.build_table(articles, ARTICLES_TABLE.schema))
    hard_cases = [{"id": article_id, "shard": "shard"} for article_id in article_ids[:3]]
    selections.add_selections(workspace, "local", selections.UNCERTAIN, hard_cases)
    store = ArticlePredictionStore(workspace, "local", "id")
    store.write_file("shard", [store.build_rows({"ids": article_ids}, np.zeros(7, np.float32))], [])
    model = EvaluatedModel("local", store, training_set=np.empty(0, np.int64), thresholds=None)
    options = EvaluationOptions(threshold=0.5, include_trained=False, target_precision=0.9)
    evaluator = LocalNewsEvaluator(workspace, [model], options)

    shards = evaluator.select_shards()
    result = evaluator.compute_result()

    assert shards == {"shard"}
    assert result["articles"] == 4
    assert result["articles_left_out_as_uncertain"] == 3
    assert "selected them as hard cases: 3." in evaluator.render_report(result)
