"""Evaluates local-news models against trusted labels, beside the rule-based baseline.

The keys of each record are stored in the evaluation JSON.
"""

from collections.abc import Iterator, Sequence
from typing import TypedDict, override

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from broadsheet.annotation import selections
from broadsheet.errors import BroadsheetError, NoEvaluationDataError
from broadsheet.evaluation.evaluator import EvaluatedModel, Evaluator, RateRecord, build_rate_record
from broadsheet.evaluation.metrics import DEFAULT_THRESHOLD, estimate_rates, is_positive
from broadsheet.local_news import split
from broadsheet.local_news.ground_truth.config import ENGLISH
from broadsheet.local_news.ground_truth.rule_labels import compute_rule_labels
from broadsheet.local_news.text.snippets import build_snippet
from broadsheet.local_news.thresholds import ALL_LANGUAGES, LanguageThresholds
from broadsheet.predictions.store import PredictionStore
from broadsheet.reports.renderer import render_template
from broadsheet.tasks import LOCAL_NEWS
from broadsheet.workspace import parquet
from broadsheet.workspace.schemas import ARTICLES_TABLE
from broadsheet.workspace.workspace import Workspace

RATE_NAMES = ("precision", "recall", "f1", "auc")
BASELINE_NAME = "(rule)"
MAX_WORST_ERRORS = 20
_UNKNOWN = "unknown"

# The training set is a sorted array of article hashes.
type LocalNewsModel = EvaluatedModel[PredictionStore, np.ndarray, LanguageThresholds]


class ArticleRates(TypedDict):
    """The rates on a set of articles."""

    count: int
    local: int  # The count of those whose trusted label is local.
    precision: RateRecord
    recall: RateRecord
    f1: RateRecord
    auc: RateRecord


class GroupRates(ArticleRates):
    """The rates on the articles of one group."""

    by: str  # The dimension: "all", "language" or "market".
    group: str


class LanguageThresholdRates(ArticleRates):
    """The rates on one language, at the threshold that reached the target precision on held-out articles."""

    group: str  # The language.
    threshold: float
    is_own: bool  # False if the language uses the threshold of all languages together.


class MisclassifiedArticle(TypedDict):
    """An article whose score contradicts its trusted `label`."""

    article_id: str
    title: str
    label: int
    score: float


class ClassifierResult(TypedDict):
    """The rates of a model or of the baseline."""

    name: str
    groups: list[GroupRates]
    mean_auc: float | None  # The unweighted mean over the languages that have an AUC.


class LocalNewsModelResult(ClassifierResult):
    """The results of one model."""

    model_id: str
    articles_trained_on: int
    thresholds: list[LanguageThresholdRates]
    worst: list[MisclassifiedArticle]


class LocalNewsEvaluation(TypedDict):
    """The result on trusted articles, which are the same for all models."""

    threshold: float
    target_precision: float
    articles: int
    local: int
    articles_left_out_as_trained: int  # It includes copies of training articles.
    articles_left_out_as_uncertain: int
    models: list[LocalNewsModelResult]
    baseline: ClassifierResult


class LocalNewsEvaluator(Evaluator[LocalNewsEvaluation]):
    """Measures precision, recall, F1 and AUC, overall and by language and market."""

    models: Sequence[LocalNewsModel]

    @override
    def select_shards(self) -> set[str]:
        trusted_articles = _read_trusted_articles(self.workspace)
        uncertain_ids = selections.read_selected_ids(self.workspace, LOCAL_NEWS.name, selections.UNCERTAIN)
        articles = parquet.filter_by_values(trusted_articles, "article_id", uncertain_ids, keep=False)
        if not len(articles):
            raise NoEvaluationDataError(
                "every trusted article was selected as a hard case; label articles from the sample queue in `review`"
            )
        articles = articles.sort_by("article_id")
        is_trained = np.zeros(len(articles), bool)
        if not self.options.include_trained:
            hashes = split.compute_article_hashes(articles)
            for model in self.models:
                is_trained |= split.contains_any_hash(hashes, model.training_set)
        if is_trained.all():
            raise NoEvaluationDataError(
                f"all {len(articles):,} trusted articles were used in training; "
                "pass --include-trained to accept optimistically biased metrics"
            )
        self._articles = articles.filter(~is_trained)
        self._trained_count = int(is_trained.sum())
        self._uncertain_count = len(trusted_articles) - len(articles)
        self._shards = set(self._articles["shard"].unique().to_pylist())
        return self._shards

    @override
    def compute_result(self) -> LocalNewsEvaluation:
        articles = self._articles
        model_results = [self._evaluate_model(model) for model in self.models]
        baseline_groups = _compute_group_rates(articles, compute_rule_labels(articles).to_numpy(), DEFAULT_THRESHOLD)
        return LocalNewsEvaluation(
            threshold=self.options.threshold,
            target_precision=self.options.target_precision,
            articles=len(articles),
            local=pc.sum(articles["label"]).as_py(),
            articles_left_out_as_trained=self._trained_count,
            articles_left_out_as_uncertain=self._uncertain_count,
            models=model_results,
            baseline={"name": BASELINE_NAME, "groups": baseline_groups, "mean_auc": _compute_mean_auc(baseline_groups)},
        )

    def _evaluate_model(self, model: LocalNewsModel) -> LocalNewsModelResult:
        articles = self._articles
        scores = self._read_scores(model.store)
        groups = _compute_group_rates(articles, scores, self.options.threshold)
        is_trained = split.contains_any_hash(split.compute_article_hashes(articles), model.training_set)
        threshold_rates = []
        if model.thresholds:
            threshold_rates = _compute_threshold_rates(
                articles, scores, model.thresholds, self.options.target_precision
            )
        return LocalNewsModelResult(
            name=model.name,
            model_id=model.store.model_id,
            articles_trained_on=int(is_trained.sum()),
            groups=groups,
            mean_auc=_compute_mean_auc(groups),
            thresholds=threshold_rates,
            worst=_find_worst_errors(articles, scores, self.options.threshold),
        )

    def _read_scores(self, store: PredictionStore) -> np.ndarray:
        predictions = pa.concat_tables(map(store.read_file, self._shards))
        scores = parquet.lookup_column(self._articles["article_id"], predictions, "score")
        if scores.null_count:
            raise BroadsheetError(
                f"another job changed {scores.null_count:,} articles while this one ran; run the command again"
            )
        return scores.to_numpy()

    @override
    def render_report(self, result: LocalNewsEvaluation) -> str:
        return render_template("local", **result, rate_names=RATE_NAMES)


def _read_trusted_articles(workspace: Workspace) -> pa.Table:
    """Return the articles that have a trusted label, with a column `shard`."""
    tables = []
    for shard in workspace.list_file_names(ARTICLES_TABLE):
        labels = workspace.read_table(ARTICLES_TABLE.select("label"), shard)["label"]
        if labels.null_count < len(labels):
            articles = workspace.read_table(ARTICLES_TABLE, shard).filter(pc.field("label").is_valid())
            tables.append(articles.append_column("shard", pa.repeat(shard, len(articles))))
    if not tables:
        raise NoEvaluationDataError(
            "no article has a trusted label; ingest a file with a `label` column, or label articles in `review`"
        )
    return pa.concat_tables(tables)


def _iter_groups(articles: pa.Table) -> Iterator[tuple[str, str, np.ndarray]]:
    """Yield each group's dimension and value, and the mask of its articles."""
    languages = articles["language"].fill_null(_UNKNOWN).to_numpy()
    markets = articles["market"].fill_null(_UNKNOWN).to_numpy()
    yield "all", "all", np.ones(len(articles), bool)
    is_non_english = (languages != ENGLISH) & (languages != _UNKNOWN)
    if is_non_english.any() and not is_non_english.all():
        yield "all", "non-English", is_non_english
    for language in np.unique(languages):
        yield "language", language, languages == language
    for market in np.unique(markets):
        if market != _UNKNOWN:
            yield "market", market, markets == market


def _compute_rates(articles: pa.Table, mask: np.ndarray, scores: np.ndarray, threshold: float) -> ArticleRates:
    """Return the rates on the articles in `mask`. The intervals treat articles with the same title as one cluster."""
    ground_truth = articles["label"].to_numpy()[mask]
    title_keys = articles["title_key"].to_numpy()[mask]
    rates = estimate_rates(ground_truth, scores[mask], title_keys, np.ones(len(ground_truth)), threshold)
    return ArticleRates(
        count=len(ground_truth),
        local=int(ground_truth.sum()),
        precision=build_rate_record(rates["precision"]),
        recall=build_rate_record(rates["sensitivity"]),
        f1=build_rate_record(rates["f1"]),
        auc=build_rate_record(rates["auc"]),
    )


def _compute_group_rates(articles: pa.Table, scores: np.ndarray, threshold: float) -> list[GroupRates]:
    return [
        {"by": dimension, "group": value, **_compute_rates(articles, mask, scores, threshold)}
        for dimension, value, mask in _iter_groups(articles)
    ]


def _compute_mean_auc(groups: list[GroupRates]) -> float | None:
    language_aucs = [group["auc"]["value"] for group in groups if group["by"] == "language"]
    defined_aucs = [auc for auc in language_aucs if auc is not None]
    return float(np.mean(defined_aucs)) if defined_aucs else None


def _compute_threshold_rates(
    articles: pa.Table, scores: np.ndarray, held_out_counts: LanguageThresholds, target_precision: float
) -> list[LanguageThresholdRates]:
    """Measure on `articles` the thresholds that the model's held-out articles select."""
    choice_by_language = held_out_counts.select_thresholds(target_precision)
    results: list[LanguageThresholdRates] = []
    for dimension, language, mask in _iter_groups(articles):
        if dimension != "language":
            continue
        threshold = choice_by_language.get(language, choice_by_language[ALL_LANGUAGES])["threshold"]
        rates = _compute_rates(articles, mask, scores, threshold)
        results.append({"group": language, "threshold": threshold, "is_own": language in choice_by_language, **rates})
    return results


def _find_worst_errors(articles: pa.Table, scores: np.ndarray, threshold: float) -> list[MisclassifiedArticle]:
    """Return the articles whose scores are farthest from their labels, at most as many as are misclassified."""
    ground_truth = articles["label"].to_numpy()
    error_count = np.count_nonzero(is_positive(scores, threshold) != ground_truth)
    indices = np.argsort(-np.abs(scores - ground_truth), kind="stable")[: min(MAX_WORST_ERRORS, error_count)]
    return [
        MisclassifiedArticle(
            article_id=article["article_id"],
            title=article["title"] or build_snippet(article),
            label=article["label"],
            score=float(score),
        )
        for article, score in zip(articles.take(indices).to_pylist(), scores[indices], strict=True)
    ]
