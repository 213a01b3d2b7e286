import pytest

from broadsheet.ads.export.text import join_texts


@pytest.mark.parametrize(
    ("texts", "expected"),
    [
        (["The har-", "bour is open"], "The harbour is open"),
        (["A well-", "known and well-known port"], "A well-known and well-known port"),
    ],
)
def test_word_hyphenated_between_boxes_is_joined(texts, expected):
    assert join_texts(texts) == expected
