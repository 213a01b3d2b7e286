import numpy as np
import pandas as pd

from broadsheet.local_news.serving.request import Article


def test_pandas_record_is_a_valid_article():
    record = {"title": pd.NA, "snippet": np.nan, "body": np.array(["One", "Two"]), "embedding": np.zeros(3)}
    article = Article.model_validate(record)
    assert article.title is None
    assert article.snippet is None
    assert article.body == "One\nTwo"
    assert article.ignored_fields == ["embedding"]
