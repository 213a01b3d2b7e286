import json

import numpy as np
import pytest
from typer.testing import CliRunner

from broadsheet import Model, storage
from broadsheet.local_news import synthetic
from broadsheet.local_news.ground_truth.config import WeakLabelConfig
from broadsheet.workspace.workspace import Workspace
from jobs.cli import app
from models.recipes.loader import load_recipe
from models.training.task import TrainRequest
from ray_app.training.driver import train_model
from spark_etl.local_news.label import label_articles
from tests import servers
from tests.deliveries import read_table_rows
from tests.news import query_workspace, write_parquet_file

pytestmark = [pytest.mark.long, pytest.mark.usefixtures("ray_cluster")]


def invoke_command(workspace, *arguments):
    """Run a command in this process, so that it reuses the running Spark session and Ray cluster."""
    return CliRunner().invoke(app, [*arguments, "-w", workspace.root], catch_exceptions=False)


def count_articles(workspace, condition):
    ((article_count,),) = query_workspace(workspace.root, "articles", "count(*)", f"where {condition}")
    return article_count


def translate_german_text(text):
    """Return a fixed English sentence of the same class as the synthetic German `text`."""
    local_subjects = synthetic.LOCAL_HEADLINES["de"].subjects
    if any(subject in text for subject in local_subjects):
        return "The town council holds a fair"
    return "The central bank raises taxes"


@pytest.fixture(scope="module")
def news_workspace(ingest_articles, tmp_path_factory):
    """English and German articles, of which every fifth has no label of any kind."""
    directory = tmp_path_factory.mktemp("news")
    city = synthetic.City("Hometown", "US", "", 1, 0, 0, [])
    publishers = [
        synthetic.SyntheticPublisher("0.example", "US", city),
        synthetic.SyntheticPublisher("1.example", "US", None),
        synthetic.SyntheticPublisher("2.example", "DE", city),
        synthetic.SyntheticPublisher("3.example", "DE", None),
    ]
    articles = list(
        synthetic.generate_articles(
            publishers, article_count=400, noise_rate=0.05, trusted_fraction=0.1, rng=np.random.default_rng(0)
        )
    )
    for article in articles[::5]:
        article.update(raw_label=None, label=None)
    ingest_articles(directory / "workspace", write_parquet_file(directory / "articles", articles))
    workspace = Workspace.open(str(directory / "workspace"))
    label_articles(workspace, WeakLabelConfig(skipped_steps=frozenset({"rule"})))
    return workspace


@pytest.fixture(scope="module")
def english_summary(ray_cluster, news_workspace):
    """The summary of training the model `english` with a frozen encoder, whose hidden states two workers cache."""
    overrides = "articles.languages=en", "network.freeze=[text]", "network.lexicon=true", "training.holdout=0.2"
    return train_model(news_workspace, TrainRequest("english", load_recipe("local-tiny", overrides), workers=2))


def test_training_uses_the_weakly_labelled_articles_of_the_selected_language(news_workspace, english_summary):
    expected_count = count_articles(news_workspace, "language = 'en' and raw_label is not null and label is null")
    assert english_summary.training_articles + english_summary.held_out.articles == expected_count


def test_english_model_corrects_translated_articles_and_translations_are_cached(news_workspace, english_summary):
    requested_texts = []

    def get_reply(headers, text):
        requested_texts.append(text)
        reply = translate_german_text(text)
        # The second half of a back translation can ask for the fixed sentence, and an unchanged reply is not cached.
        return "Die Zentralbank erhebt Steuern" if reply == text else reply

    with servers.serve_chat_endpoint(get_reply) as url:
        command = ["label", "local", "--translator=m", f"--endpoint={url}", "--english-model=english"]
        command += ["--skip=rule", "--augment=3"]

        capped_run = invoke_command(news_workspace, *command, "--max-calls=5")
        assert capped_run.exit_code == 1
        assert "--max-calls" in capped_run.stderr
        assert requested_texts == []

        assert invoke_command(news_workspace, *command).exit_code == 0
        request_count = len(requested_texts)
        assert request_count > 100

        dry_run = invoke_command(news_workspace, *command, "--dry-run", "--json")
        assert json.loads(dry_run.stdout)["translation_calls"] == 0
        assert len(requested_texts) == request_count

    titles = dict(query_workspace(news_workspace.root, "articles", "article_id, title"))
    corrections = query_workspace(
        news_workspace.root, "truth/local", "article_id, label", "where origin = 'cross_lingual'"
    )
    assert len(corrections) > 3
    for article_id, label in corrections:
        assert label == ("council" in translate_german_text(titles[article_id]))


def test_student_trains_on_unlabelled_articles_and_is_evaluated_on_unseen_articles(
    news_workspace, english_summary, ingest_articles, tmp_path
):
    root = news_workspace.root
    first_local_article = "where language = 'en' and raw_label = 1 and label is null order by 1 limit 1"
    ((trained_id, trained_title),) = query_workspace(root, "articles", "article_id, title", first_local_article)
    trusted_copy = {"id": "late copy", "title": trained_title, "label": 1}
    ingest_articles(root, write_parquet_file(tmp_path / "late", [trusted_copy]))

    summary = train_model(news_workspace, TrainRequest("student", load_recipe("local-tiny", ["teacher=english"])))
    assert summary.unlabelled_articles > 50

    report = json.loads(invoke_command(news_workspace, "evaluate", "english", "student", "--json").stdout)
    evaluation = report["evaluation"]
    assert evaluation["articles_left_out_as_trained"] == 1
    assert evaluation["articles"] == count_articles(news_workspace, "label is not null") - 1
    assert evaluation["models"][1]["mean_auc"] > 0.9
    group_names = [group["group"] for group in evaluation["baseline"]["groups"]]
    assert group_names == ["all", "non-English", "de", "en", "de-DE", "en-US"]
    assert b"Thresholds for a precision of 90.0%" in storage.read_file(report["report"])

    teacher_scores = {row["article_id"]: row["score"] for row in read_table_rows(root, "labels/english")}
    expected_rows = Model(english_summary.model).score_articles(read_table_rows(root, "articles"))
    assert teacher_scores == pytest.approx({row["article_id"]: row["score"] for row in expected_rows}, abs=0.01)
    assert trained_id in teacher_scores
