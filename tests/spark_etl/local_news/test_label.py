import hashlib
import shutil

import pyarrow as pa
import pytest

from broadsheet.errors import BroadsheetError
from broadsheet.local_news.ground_truth.config import (
    StepOutcome,
    TranslationBackend,
    TranslationDryRunSummary,
    WeakLabelConfig,
)
from broadsheet.local_news.split import HELD_OUT, TRAINING, ArticleSelector
from broadsheet.workspace import parquet
from broadsheet.workspace.schemas import (
    ARTICLE_PREDICTIONS_TABLE,
    ARTICLES_TABLE,
    PUBLISHERS_TABLE,
    TRANSLATED_ARTICLES_TABLE,
    TRANSLATION_REQUESTS_TABLE,
    TRANSLATIONS_TABLE,
)
from broadsheet.workspace.workspace import Workspace
from spark_etl.local_news.label import label_articles
from tests.news import query_workspace, write_parquet_file

TRANSLATOR_ID = "1"
WIRE_TITLE = "Senate passes the federal budget"
REGIONAL_TITLE = "A new bridge will cross the Sound"
TRUSTED_TITLE = "The library extends its hours"
STATE_BY_LOCAL_PUBLISHER = {"seattle": "wa", "tacoma": "wa", "miami": "fl"}  # Each is named after its home city.


def build_article(article_id, publisher, title, raw_label, **columns):
    defaults = {"language": "en", "url": f"a.example/{article_id}"}
    return {"id": article_id, "publisher": publisher, "title": title, "raw_label": raw_label, **defaults, **columns}


ARTICLES = [
    build_article("to-local", "seattle", "A bakery opens on the corner", 0),
    build_article("to-non-local", "national", "Markets fall after the report", 1),
    build_article("wire-1", "seattle", WIRE_TITLE, 0),
    build_article("wire-2", "miami", f"{WIRE_TITLE.upper()} | Miami Post", 0),
    build_article("regional-1", "seattle", REGIONAL_TITLE, 0),
    build_article("regional-2", "tacoma", REGIONAL_TITLE, 0),
    build_article("by-rule", "other", "Fire in Spokane", None),
    build_article("low-score", "other", "Die Regierung senkt die Steuern", 1, language="de"),
    build_article("middle-score", "other", "Ein Fest", 1, language="de", body="Es beginnt am Montag."),
    build_article(
        "by-url", "external", "Retitled by its new host", None, in_catalog=False, canonical_url="a.example/to-local"
    ),
    build_article("by-title", "external", "Markets fall, after the report!", 1, in_catalog=False),
    build_article("unmatched", "external", "News of Spokane", None, in_catalog=False),
    build_article("trusted", "seattle", TRUSTED_TITLE, 0, label=1),
    build_article("copy", "other", TRUSTED_TITLE, 1, url="b.example/1"),
    build_article("copy-of-copy", "third", "Longer days at the town library", 1, canonical_url="b.example/1"),
]
# A backend that only counts calls, as --dry-run does.
DRY_RUN_BACKEND = TranslationBackend(TRANSLATOR_ID, translate_files=None, should_translate=lambda call_count: False)


class FakeTranslator:
    """Translates a text by prefixing the target language, and records its calls."""

    def __init__(self, workspace):
        self.workspace = workspace
        self.requests = []
        self.announced_call_counts = []

    def translate_files(self, uris):
        results = []
        for uri in uris:
            for request in parquet.read_table(uri, TRANSLATION_REQUESTS_TABLE.schema).to_pylist():
                self.requests.append(request)
                results.append({"key": request["key"], "translation": f"{request['target']}:{request['text']}"})
        write_rows(self.workspace, TRANSLATIONS_TABLE, str(len(self.requests)), results)

    def should_translate(self, call_count):
        self.announced_call_counts.append(call_count)
        return True


def write_rows(workspace, table, name, rows):
    workspace.write_table(table, name, parquet.build_table(rows, table.schema))


def copy_workspace(workspace, directory):
    return Workspace.open(str(shutil.copytree(workspace.root, directory / "workspace")))


def score_english(scratch):
    """Score the translation of "low-score" below the default `flip_below`, and any other just above it."""
    prediction_table = ARTICLE_PREDICTIONS_TABLE.get_subtable("model", "1")
    for shard in scratch.list_file_names(ARTICLES_TABLE):
        articles = scratch.read_table(ARTICLES_TABLE, shard).to_pylist()
        assert {article["language"] for article in articles} == {"de"}
        rows = [{**article, "score": 0.1 if article["title"].startswith("en:Die") else 0.21} for article in articles]
        write_rows(scratch, prediction_table, shard, rows)
    return prediction_table


def select_examples(workspace, holdout_fraction):
    selector = ArticleSelector(
        workspace,
        languages=(),
        include_translations=True,
        holdout_fraction=holdout_fraction,
        validate_from=None,
        teacher_table=None,
    )
    return pa.concat_tables(selector.select_examples(shard)[0] for shard in workspace.list_file_names(ARTICLES_TABLE))


@pytest.fixture(scope="module")
def unlabelled_workspace(ingest_articles, tmp_path_factory):
    """A workspace with `ARTICLES` and rated publishers. A test must copy it before writing to it."""
    directory = tmp_path_factory.mktemp("unlabelled")
    ingest_articles(directory / "workspace", write_parquet_file(directory / "articles", ARTICLES))
    workspace = Workspace.open(str(directory / "workspace"))
    publishers = [
        {"publisher": city, "verdict": "local", "country": "US", "top_cities": [{"city": city, "region": state}]}
        for city, state in STATE_BY_LOCAL_PUBLISHER.items()
    ]
    publishers.append({"publisher": "national", "verdict": "non_local"})
    write_rows(workspace, PUBLISHERS_TABLE, "all", publishers)
    return workspace


@pytest.fixture(scope="module")
def translator(unlabelled_workspace, tmp_path_factory):
    return FakeTranslator(copy_workspace(unlabelled_workspace, tmp_path_factory.mktemp("labelled")))


@pytest.fixture(scope="module")
def summary(translator):
    """The summary of a run with all steps, in the workspace of `translator`."""
    backend = TranslationBackend(TRANSLATOR_ID, translator.translate_files, translator.should_translate)
    return label_articles(translator.workspace, WeakLabelConfig(translation=backend, score_english=score_english))


@pytest.fixture
def workspace(translator, summary):
    """The workspace after a run with all steps."""
    return translator.workspace


def test_each_label_has_its_step_as_origin(workspace):
    rows = query_workspace(workspace.root, "truth/local", "article_id, label, origin")
    assert {article_id: (label, origin) for article_id, label, origin in rows} == {
        "wire-1": (0, "raw"),
        "wire-2": (0, "raw"),
        "middle-score": (1, "raw"),
        "by-rule": (1, "rule"),
        "to-local": (1, "publisher"),
        "regional-1": (1, "publisher"),
        "regional-2": (1, "publisher"),
        "to-non-local": (0, "publisher"),
        "low-score": (0, "cross_lingual"),
        "by-url": (1, "distant"),
        "by-title": (0, "distant"),
        "to-local#front#de": (1, "front_translation"),
        "regional-1#front#de": (1, "front_translation"),
        "regional-2#front#de": (1, "front_translation"),
        "by-rule#front#de": (1, "front_translation"),
        "low-score#back#de": (0, "back_translation"),
        "middle-score#back#de": (1, "back_translation"),
    }


def test_summary_counts_changes_of_each_step(summary):
    assert summary.steps == [
        StepOutcome("rule", None, added=1),
        StepOutcome("publisher", None, to_local=3, to_non_local=1),
        StepOutcome("cross_lingual", None, to_non_local=1),
        StepOutcome("distant", None, added=1, to_non_local=1),
        StepOutcome("front_translation", None, added=4),
        StepOutcome("back_translation", None, added=2),
    ]


def test_summary_counts_excluded_and_uncorrected_articles(summary):
    assert summary.trusted == 1
    assert summary.copies_of_trusted == 2
    assert summary.syndicated == 2
    assert summary.unlabelled == 1


def test_summary_measures_recall_before_and_after_corrections(summary):
    assert summary.groups[0]["recall_before"] == 0
    assert summary.groups[0]["recall_after"] == 1


def test_back_translation_translates_title_and_snippet_twice(workspace):
    texts = query_workspace(workspace.root, "translated", "title, snippet", "where source_id = 'middle-score'")
    assert texts == [("de:en:Ein Fest", "de:en:Es beginnt am Montag.")]


def test_announced_call_count_equals_number_of_requests(translator, summary):
    assert translator.announced_call_counts == [9]
    assert len(translator.requests) == 9


def test_cached_translations_are_not_requested_again(workspace):
    assert label_articles(workspace, WeakLabelConfig(translation=DRY_RUN_BACKEND)) == TranslationDryRunSummary(0)


def test_translations_of_training_articles_are_examples(workspace):
    examples = select_examples(workspace, holdout_fraction=0)
    assert set(examples["part"].to_pylist()) == {TRAINING}
    assert sum(examples["translated"].to_pylist()) == 6
    assert set(examples["source_language"].to_pylist()) == {None, "en", "de"}


def test_translations_of_held_out_articles_are_not_examples(workspace):
    examples = select_examples(workspace, holdout_fraction=1)
    assert set(examples["part"].to_pylist()) == {HELD_OUT}
    assert not any(examples["translated"].to_pylist())


def test_article_shares_story_with_its_copy_and_translation(workspace):
    clauses = "where article_id in ('to-local', 'to-local#front#de', 'by-url')"
    assert query_workspace(workspace.root, "truth/local", "count(distinct story)", clauses) == [(1,)]


def test_rerun_with_all_steps_skipped_leaves_only_raw_labels(workspace, tmp_path):
    copy = copy_workspace(workspace, tmp_path)
    summary = label_articles(copy, WeakLabelConfig(skipped_steps=frozenset({"rule", "publisher", "distant"})))
    assert all(step.skipped for step in summary.steps)
    assert query_workspace(copy.root, "truth/local", "distinct origin") == [("raw",)]
    assert copy.list_file_names(TRANSLATED_ARTICLES_TABLE) == []


@pytest.mark.long
def test_cached_failure_is_requested_again(unlabelled_workspace, tmp_path):
    workspace = copy_workspace(unlabelled_workspace, tmp_path)
    key = hashlib.sha256(f"{TRANSLATOR_ID}\nde\nen\nEin Fest".encode()).hexdigest()[:32]
    write_rows(workspace, TRANSLATIONS_TABLE, "failed", [{"key": key, "translation": None}])
    config = WeakLabelConfig(translation=DRY_RUN_BACKEND, score_english=score_english)
    assert label_articles(workspace, config) == TranslationDryRunSummary(9)


def test_workspace_with_only_trusted_labels_is_an_error(ingest_articles, tmp_path):
    root = tmp_path / "workspace"
    articles = [{"title": "a", "label": 1}, {"title": "b", "label": 0}]
    ingest_articles(root, write_parquet_file(tmp_path / "articles", articles))
    with pytest.raises(BroadsheetError, match="--column raw_label=label"):
        label_articles(Workspace.open(str(root)), WeakLabelConfig(skipped_steps=frozenset({"rule"})))
