"""Merges input rows with each other and with stored articles.

A group consists of the input rows and stored articles that share an id. If two different articles have the same derived
id, the later one gets that id with a suffix, and stays in the group.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import groupby
from operator import itemgetter
from typing import Literal, NotRequired, TypedDict, cast

import pyarrow as pa

from broadsheet.local_news.ingest.articles import SOURCE_SCHEMA
from broadsheet.local_news.ingest.identity import ArticleValues, Identity, is_same_article
from broadsheet.local_news.text import normalization
from broadsheet.workspace.hashing import compute_digest

ID_SUFFIX_PATTERN = "~[0-9a-f]{16}$"
MODEL_INPUT_COLUMNS = ("title", "snippet", "body", "url", "language", "market")  # `canonical_url` too, without `url`.
COMPARED_COLUMNS = (*(name for name in SOURCE_SCHEMA.names if name != "article_id"), "source_label")
MAX_CANDIDATE_COUNT = 100  # Per row and key. Bounds the cost of a group with thousands of equal titles.

ID_CONFLICT_REASON = (
    "its id belongs to a different article; if the file reuses ids, pass --id-prefix, "
    "and if the row is a correction, pass --trust-ids"
)
AMBIGUOUS_MATCH_REASON = "it may be a version of several articles with its URL or title; give it the id of one"
LABEL_CONFLICT_REASON = "its trusted label contradicts a later row of the same article; remove one of the rows"

FLAG_COLUMNS = ("retitled", "kept_apart", "relabelled", "review_labels_kept")  # Each is summed in the summary.
# A row is an `ArticleDecision` or a `RejectDecision`.
DECISION_SCHEMA = pa.schema(
    [
        *SOURCE_SCHEMA,
        ("source_label", pa.int8()),
        ("state", pa.string()),
        ("shard", pa.string()),
        ("file", pa.int32()),
        ("row", pa.int64()),
        ("reason", pa.string()),
        *((name, pa.bool_()) for name in FLAG_COLUMNS),
    ]
)

# "updated" means that only metadata changed, and "replaced" that a model input changed.
type ArticleState = Literal["new", "replaced", "updated", "unchanged"]


class InputRow(ArticleValues):
    """A row of an input file."""

    article_id: str | None  # None unless the file has an id for the row.
    label: int | None
    file: int
    row: int
    absent_columns: str  # The columns that the file lacks, separated by spaces.


class StoredArticle(ArticleValues):
    """An article in the workspace."""

    article_id: str
    label: int | None
    source_label: int | None  # The trusted label in the last input file that had one. A review may change `label`.
    shard: str


class MergedLabels(TypedDict):
    """The trusted label of an article after a merge."""

    label: int | None
    source_label: int | None
    relabelled: NotRequired[bool]  # Whether the input changed an existing label.
    review_labels_kept: NotRequired[bool]  # Whether a label from review was kept although the input differs.


class ArticleDecision(ArticleValues, MergedLabels):
    """The final values of an article that has at least one input row."""

    article_id: str
    state: ArticleState
    shard: str | None  # Of the stored version.
    retitled: bool  # Whether its versions have different titles.
    kept_apart: bool  # Whether its id got a suffix in this run.


class RejectDecision(TypedDict):
    """An input row that is not merged."""

    state: Literal["rejected"]
    file: int
    row: int
    reason: str


type Decision = ArticleDecision | RejectDecision


@dataclass
class MergedArticle:
    """An article's stored version, if any, and the input rows that were merged into it."""

    article_id: str
    values: ArticleValues
    identity: Identity
    stored: StoredArticle | None = None
    rows: list[InputRow] = field(default_factory=list)
    has_new_suffix: bool = False
    ambiguous_labels: set[int] = field(default_factory=set)  # Of rejected rows that may be versions of this article.

    def __post_init__(self) -> None:
        # The last non-null value of each column, so that a cleared value still identifies the article.
        self._identity_values = self.values

    def add_row(self, row: InputRow) -> None:
        """Overwrite the article's values with those of `row`.

        An empty cell clears a stored value, but not a value from an earlier row of this run. A column that the row's
        file lacks clears nothing.
        """
        non_null_values = {name: value for name, value in row.items() if value is not None}
        self._identity_values = _replace_values(self._identity_values, non_null_values)
        self.identity = Identity.from_values(self._identity_values)
        if self.rows:
            self.values = _replace_values(self.values, non_null_values)
        else:
            absent_columns = set(row["absent_columns"].split())
            if "url" not in absent_columns:
                absent_columns.discard("canonical_url")  # It was derived from `url`.
            retained_values = {name: self.values.get(name) for name in absent_columns if name not in non_null_values}
            self.values = _replace_values(row, retained_values)
        self.rows.append(row)

    def iter_decisions(self) -> Iterator[Decision]:
        """Yield a reject for each row whose trusted label a later row contradicts, and then the article's decision."""
        labelled_rows = [row for row in self.rows if row["label"] is not None]
        input_label = labelled_rows[-1]["label"] if labelled_rows else None
        for row in labelled_rows:
            if row["label"] != input_label:
                yield _reject_row(row, LABEL_CONFLICT_REASON)
        labels = self._merge_labels(input_label)
        versions: list[ArticleValues] = [self.stored, *self.rows] if self.stored else [*self.rows]
        titles = {version["title"] for version in versions if version["title"]}
        decision: ArticleDecision = {
            **self.values,
            **labels,
            "article_id": self.article_id,
            "state": self._get_state({**self.values, **labels}),
            "shard": self.stored["shard"] if self.stored else None,
            "retitled": len(titles) > 1,
            "kept_apart": self.has_new_suffix,
        }
        yield decision

    def _merge_labels(self, input_label: int | None) -> MergedLabels:
        """Combine `input_label` with the stored label. An input never overwrites a label from review."""
        if self.stored is None:
            return {"label": input_label, "source_label": input_label}
        stored_label = self.stored["label"]
        source_label = self.stored["source_label"]
        if input_label is None or input_label == source_label:
            return {"label": stored_label, "source_label": source_label}
        if source_label in self.ambiguous_labels:  # An earlier ingest of the same file may have merged that row.
            return {"label": stored_label, "source_label": source_label}
        is_conflict = stored_label not in (None, input_label)
        if is_conflict and stored_label != source_label:
            return {"label": stored_label, "source_label": input_label, "review_labels_kept": True}
        return {"label": input_label, "source_label": input_label, "relabelled": is_conflict}

    def _get_state(self, final_values: Mapping[str, object]) -> ArticleState:
        if self.stored is None:
            return "new"
        changed_columns = {name for name in COMPARED_COLUMNS if final_values[name] != self.stored.get(name)}
        if not changed_columns:
            return "unchanged"
        model_inputs = MODEL_INPUT_COLUMNS if final_values["url"] else (*MODEL_INPUT_COLUMNS, "canonical_url")
        return "updated" if changed_columns.isdisjoint(model_inputs) else "replaced"


class ArticleGroup:
    """The articles of one group, indexed by id, by identity, and by heading and text."""

    def __init__(self, group_id: str, trust_ids: bool) -> None:
        self._group_id = group_id
        self._trust_ids = trust_ids
        self._by_id: dict[str, MergedArticle] = {}
        self._by_identity: dict[Identity, MergedArticle] = {}
        self._by_text: dict[str, list[MergedArticle]] = defaultdict(list)
        self._rejects: list[RejectDecision] = []

    def add_stored(self, stored: StoredArticle) -> None:
        """Add an article of the workspace. Call this before any `add_row`."""
        self._index_article(MergedArticle(stored["article_id"], stored, Identity.from_values(stored), stored))

    def add_row(self, row: InputRow) -> None:
        """Merge `row` into its article or start a new one, or else reject it."""
        identity = Identity.from_values(row)
        given_id = row["article_id"]
        if given_id is None:
            matches = self._find_by_content(identity)
            if len(matches) > 1:
                self._rejects.append(_reject_row(row, AMBIGUOUS_MATCH_REASON))
                if row["label"] is not None:
                    for match in matches:
                        match.ambiguous_labels.add(row["label"])
                return
            article = matches[0] if matches else self._create_article(row, identity)
        else:
            article = self._by_id.get(given_id) or MergedArticle(given_id, row, identity)
            if not self._trust_ids and not is_same_article(article.identity, identity, has_given_id=True):
                self._rejects.append(_reject_row(row, ID_CONFLICT_REASON))
                return
        article.add_row(row)
        self._index_article(article)

    def iter_decisions(self) -> Iterator[Decision]:
        """Yield the rejects, and the decisions of each article that has an input row."""
        yield from self._rejects
        for article in self._by_id.values():
            if article.rows:
                yield from article.iter_decisions()

    def _index_article(self, article: MergedArticle) -> None:
        self._by_id[article.article_id] = article
        if self._by_identity.get(article.identity) is not article:
            self._by_identity[article.identity] = article
            for key in filter(None, (article.identity.heading, article.identity.text)):
                self._by_text[key].append(article)

    def _find_by_content(self, identity: Identity) -> list[MergedArticle]:
        """Return the article with exactly `identity`, or else every article of which it may be a version."""
        exact_match = self._by_identity.get(identity)
        if exact_match and exact_match.identity == identity:
            return [exact_match]
        keys = filter(None, (identity.heading, identity.text))
        candidates = {other.article_id: other for key in keys for other in self._by_text[key][-MAX_CANDIDATE_COUNT:]}
        return [other for other in candidates.values() if is_same_article(other.identity, identity, has_given_id=False)]

    def _create_article(self, row: InputRow, identity: Identity) -> MergedArticle:
        """Return a new article with the group's id if that is unused, or else with a suffix derived from `identity`."""
        article_id = self._group_id
        while article_id in self._by_id:
            suffix = compute_digest(article_id, identity.heading, identity.text, identity.page_url, str(identity.day))
            article_id = f"{self._group_id}~{suffix}"
        return MergedArticle(article_id, row, identity, has_new_suffix=article_id != self._group_id)


def merge_groups(batches: Iterable[pa.RecordBatch], trust_ids: bool) -> Iterator[Decision]:
    """Yield rows of `DECISION_SCHEMA` for the input rows in `batches`.

    Args:
        batches: Rows with the columns of `SOURCE_SCHEMA` and `group_id`, sorted by group, and in a group with stored
            articles first. A row with a `shard` is a `StoredArticle`, and any other is an `InputRow`.
        trust_ids: Whether rows with the same given id are one article, whatever their content.
    """
    batches = (batch.append_column("page_url", normalization.canonicalize_urls(batch["url"])) for batch in batches)
    rows = (row for batch in batches for row in batch.to_pylist())
    for group_id, members in groupby(rows, itemgetter("group_id")):
        group = ArticleGroup(group_id, trust_ids)
        for member in members:
            if member["shard"]:
                group.add_stored(member)
            else:
                group.add_row(member)
        yield from group.iter_decisions()


def _replace_values(values: ArticleValues, replacements: Mapping[str, object]) -> ArticleValues:
    """Return a copy of `values` with `replacements`, whose keys are column names that are known only at run time."""
    return cast(ArticleValues, {**values, **replacements})


def _reject_row(row: InputRow, reason: str) -> RejectDecision:
    return {"state": "rejected", "file": row["file"], "row": row["row"], "reason": reason}
