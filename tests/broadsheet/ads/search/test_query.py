import pyarrow.compute as pc
import pytest

from broadsheet.ads.search.query import MAX_QUERY_LENGTH, build_patterns
from broadsheet.errors import BroadsheetError


@pytest.mark.parametrize(
    ("query", "text", "expected_match"),
    [
        ("gold", "GOLD, at last", True),
        ("gold", "golden marigold", False),
        ("rush gold", "gold in the rush", True),
        ("rush gold", "only gold", False),
        ('"gold rush"', "gold in the rush", False),
        ("“gold rush”", "the Gold,\nRush", True),
        ('"gold rush', "gold in the rush", True),
        ("libert", "liberté", False),
        ("liberté", "LIBERTE\u0301", True),
        ("война", "Война и мир", True),
        ("вой", "война", False),
        ("東京", "南東京都の", True),
        ("NHK", "日本のNHKは", True),
        ("l'eau", "de l\u2019eau", True),
        ("£5", "for £5.", True),
        ("£5", "for £50", False),
        ("a.c", "abc", False),
        (".*", "anything", False),
        ("%_", "anything", False),
        (r"(?i)\E[x", r"a (?i)\E[x b", True),
        ("\udc80", "anything", False),
    ],
)
def test_query_matches_literal_words_and_phrases(query, text, expected_match):
    patterns = [pattern for term in build_patterns(query) for pattern in term]
    assert all(pc.match_substring_regex(text, pattern).as_py() for pattern in patterns) == expected_match


@pytest.mark.parametrize("query", ["", '" "', "x" * (MAX_QUERY_LENGTH + 1)])
def test_empty_or_oversized_query_is_an_error(query):
    with pytest.raises(BroadsheetError, match="query"):
        build_patterns(query)
