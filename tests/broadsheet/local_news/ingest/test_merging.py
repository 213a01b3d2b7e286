from datetime import UTC, datetime

import pyarrow as pa
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from broadsheet.local_news.ingest.articles import SOURCE_SCHEMA
from broadsheet.local_news.ingest.merging import (
    AMBIGUOUS_MATCH_REASON,
    ID_CONFLICT_REASON,
    LABEL_CONFLICT_REASON,
    merge_groups,
)
from broadsheet.local_news.text import normalization

FERRY_TITLE = "The ferry to Vashon stops running on Sundays"
BUDGET_TITLE = "The senate passes the federal budget"
BODY = "Crews will repair the dock until spring, the operator said on Monday."
OTHER_BODY = "Lawmakers voted late at night after weeks of talks."
URL = "https://post.example/ferry"
MONDAY = datetime(2024, 3, 4, tzinfo=UTC)
TUESDAY = datetime(2024, 3, 5, tzinfo=UTC)


def merge_rows(rows, stored=(), trust_ids=False):
    """Return the decisions for one group. A column that a row does not have is absent from its file."""
    members = [{"source_label": article.get("label"), **article, "shard": "s"} for article in stored]
    for row_number, row in enumerate(rows, start=1):
        absent_columns = " ".join(name for name in SOURCE_SCHEMA.names if name not in row)
        members.append({**row, "file": 0, "row": row_number, "absent_columns": absent_columns})
    extra_fields = {"source_label": pa.int8(), "file": pa.int32(), "row": pa.int64()}
    extra_fields |= dict.fromkeys(("group_id", "shard", "absent_columns"), pa.string())
    schema = pa.schema([*SOURCE_SCHEMA, *extra_fields.items()])
    batch = pa.RecordBatch.from_pylist([{**member, "group_id": "1"} for member in members], schema)
    canonical_urls = normalization.canonicalize_urls(batch["url"])
    batch = batch.set_column(schema.get_field_index("canonical_url"), "canonical_url", canonical_urls)
    return list(merge_groups([batch], trust_ids))


@pytest.mark.parametrize(
    ("earlier_row", "later_row"),
    [
        ({"title": FERRY_TITLE}, {"title": BUDGET_TITLE}),
        ({"title": FERRY_TITLE, "url": URL}, {"title": BUDGET_TITLE, "url": f"{URL}2"}),
        ({"title": FERRY_TITLE, "url": "post.example"}, {"title": BUDGET_TITLE, "url": "post.example"}),
        ({"title": FERRY_TITLE, "body": BODY}, {"title": "Oil prices fall", "body": BODY}),
        ({"title": FERRY_TITLE, "publisher": "post"}, {"title": FERRY_TITLE, "publisher": "argus"}),
        ({"title": "Editorial", "body": BODY}, {"title": "Editorial", "body": OTHER_BODY}),
        ({"title": "Weather", "published": MONDAY}, {"title": "Weather", "published": TUESDAY}),
        ({"title": "In memory of a neighbour | Ann"}, {"title": "In memory of a neighbour | Bob"}),
        ({"body": BODY}, {"body": OTHER_BODY}),
    ],
)
def test_reused_id_is_rejected(earlier_row, later_row):
    stored = {"article_id": "1", "label": 1, **earlier_row}
    (decision,) = merge_rows([{"article_id": "1", "label": 0, **later_row}], [stored])
    assert decision["reason"] == ID_CONFLICT_REASON


@pytest.mark.parametrize(
    ("earlier_row", "later_row"),
    [
        ({"title": FERRY_TITLE, "url": URL}, {"title": "No Sunday sailings", "url": f"{URL}?utm_source=rss"}),
        ({"title": FERRY_TITLE, "url": URL, "body": BODY}, {"title": FERRY_TITLE, "url": URL, "body": OTHER_BODY}),
        ({"title": FERRY_TITLE, "body": BODY}, {"title": FERRY_TITLE.replace("Sundays", "Mondays"), "body": BODY}),
        ({"title": FERRY_TITLE, "url": URL}, {"title": FERRY_TITLE.upper(), "url": f"{URL}-moved"}),
        ({"title": "Ferry", "body": BODY}, {"title": "Ferry", "body": f"{BODY} Update: it runs again."}),
        ({"body": BODY}, {"title": FERRY_TITLE, "body": BODY}),
    ],
)
def test_correction_replaces_the_article_and_keeps_its_label(earlier_row, later_row):
    (decision,) = merge_rows([{"article_id": "1", **later_row}], [{"article_id": "1", "label": 1, **earlier_row}])
    assert decision["state"] == "replaced"
    assert decision["title"] == later_row["title"]
    assert decision["label"] == 1


def test_trust_ids_accepts_any_correction():
    stored = {"article_id": "1", "title": FERRY_TITLE}
    (decision,) = merge_rows([{"article_id": "1", "title": BUDGET_TITLE}], [stored], trust_ids=True)
    assert decision["title"] == BUDGET_TITLE


@pytest.mark.parametrize(
    ("earlier_row", "later_row"),
    [
        ({"title": FERRY_TITLE, "url": URL}, {"title": BUDGET_TITLE, "url": URL}),
        ({"title": "Letters", "url": URL, "body": BODY}, {"title": "Letters", "url": URL, "body": OTHER_BODY}),
        ({"title": FERRY_TITLE, "body": BODY}, {"title": FERRY_TITLE, "body": OTHER_BODY}),
        (
            {"title": FERRY_TITLE, "url": URL, "body": BODY, "published": MONDAY},
            {"title": FERRY_TITLE, "url": URL, "body": OTHER_BODY, "published": TUESDAY},
        ),
    ],
)
def test_different_articles_with_one_derived_id_get_distinct_ids(earlier_row, later_row):
    decisions = merge_rows([{**earlier_row, "label": 1}, later_row])
    assert [decision["label"] for decision in decisions] == [1, None]
    assert decisions[0]["article_id"] == "1"
    assert decisions[1]["article_id"].startswith("1~")


def test_absent_column_keeps_stored_value_and_empty_cell_clears_it():
    stored = {"article_id": "1", "title": FERRY_TITLE, "body": BODY, "url": URL, "raw_label": 1}
    (decision,) = merge_rows([{"article_id": "1", "title": FERRY_TITLE, "label": 0, "raw_label": None}], [stored])
    assert decision["body"] == BODY
    assert decision["canonical_url"] == "post.example/ferry"
    assert decision["raw_label"] is None
    assert decision["state"] == "updated"


def test_later_row_of_a_run_does_not_clear_a_value():
    (decision,) = merge_rows(
        [{"title": FERRY_TITLE, "body": BODY, "label": 1}, {"title": FERRY_TITLE, "body": None, "label": None}]
    )
    assert decision["body"] == BODY
    assert decision["label"] == 1


def test_row_that_matches_two_articles_is_rejected():
    rows = [
        {"title": "Letters", "body": BODY},
        {"title": "Letters", "body": OTHER_BODY},
        {"title": "Letters", "label": 1},
    ]
    reject, *articles = merge_rows(rows)
    assert reject["reason"] == AMBIGUOUS_MATCH_REASON
    assert [article["label"] for article in articles] == [None, None]


def test_contradictory_trusted_labels_in_one_run_reject_the_earlier_row():
    reject, decision = merge_rows([{"article_id": "1", "title": FERRY_TITLE, "label": label} for label in (1, 0)])
    assert reject["row"] == 1
    assert reject["reason"] == LABEL_CONFLICT_REASON
    assert decision["label"] == 0


@pytest.mark.parametrize(
    ("source_label", "stored_label", "input_label", "expected"),
    [(0, 1, 0, 1), (None, 1, 0, 1), (0, None, 0, None), (0, 0, 1, 1), (1, 1, None, 1), (None, None, 1, 1)],
)
def test_input_overwrites_a_label_from_a_file_but_none_from_review(source_label, stored_label, input_label, expected):
    stored = {"article_id": "1", "title": FERRY_TITLE, "label": stored_label, "source_label": source_label}
    (decision,) = merge_rows([{"article_id": "1", "title": FERRY_TITLE, "body": BODY, "label": input_label}], [stored])
    assert decision["label"] == expected


ROW_STRATEGY = st.fixed_dictionaries(
    {
        "title": st.sampled_from([FERRY_TITLE, BUDGET_TITLE, "Letters"]),
        "body": st.sampled_from([BODY, OTHER_BODY, None]),
        "url": st.just(URL),
        "label": st.sampled_from([0, 1, None]),
    }
)


def merge_rows_twice(rows):
    """Return the decisions for `rows` when the articles of an earlier merge of `rows` are stored."""
    new_articles = [decision for decision in merge_rows(rows) if decision["state"] == "new"]
    stored = [{name: article[name] for name in SOURCE_SCHEMA.names} for article in new_articles]
    return merge_rows(rows, stored)


@settings(derandomize=True, deadline=None)
@given(st.lists(ROW_STRATEGY, min_size=1, max_size=6))
def test_merging_the_same_rows_again_changes_nothing(rows):
    decisions = merge_rows_twice(rows)
    # `test_row_that_becomes_ambiguous_keeps_its_label` covers the excluded case.
    assume(all(decision.get("reason") != AMBIGUOUS_MATCH_REASON for decision in decisions))
    assert {decision["state"] for decision in decisions} <= {"unchanged", "rejected"}


def test_row_that_becomes_ambiguous_keeps_its_label():
    rows = [
        {"title": "Letters", "url": URL, "body": BODY, "label": 0},
        {"title": "Letters", "url": URL, "body": None, "label": 1},
        {"title": "Letters", "url": URL, "body": OTHER_BODY, "label": 0},
    ]
    assert {decision["state"] for decision in merge_rows_twice(rows)} <= {"unchanged", "rejected"}


def test_stored_null_token_does_not_prevent_a_match():
    stored = {"article_id": "1", "title": FERRY_TITLE, "snippet": BODY, "body": "NA"}
    (decision,) = merge_rows([{"title": FERRY_TITLE, "snippet": BODY, "body": None}], [stored])
    assert decision["article_id"] == "1"
    assert decision["state"] == "replaced"
