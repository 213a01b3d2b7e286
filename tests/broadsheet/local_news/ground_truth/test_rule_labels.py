import pytest

from broadsheet.local_news.ground_truth import rule_labels


@pytest.mark.parametrize(
    ("title", "fields", "expected"),
    [
        ("Fire in Spokane", {"language": "en"}, True),
        ("Fire in Spokane", {"market": "en-GB"}, False),
        ("Spokanes and spokane", {"market": "en-US"}, False),
        ("Storm", {"market": "en-US", "body": "TACOMA, Wash. - A storm"}, True),
        ("Taxes rise", {"market": "en-US", "publisher": "seattletimes.example"}, True),
        ("Taxes rise in Mexico", {"market": "en-US", "publisher": "wire.example"}, False),
        ("Brand in München", {"language": "de"}, True),
        ("Wahl in Paris", {"language": "de"}, False),
        ("横浜で火事", {"language": "ja"}, True),
    ],
)
def test_domestic_place_name_makes_article_local(title, fields, expected):
    article = {**dict.fromkeys(rule_labels.INPUT_COLUMNS), "title": title, **fields}
    assert rule_labels.is_local(article) is expected
