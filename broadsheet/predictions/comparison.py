"""Counts the rows on which two models disagree, by group and year."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from broadsheet import storage
from broadsheet.evaluation.metrics import is_positive
from broadsheet.predictions.store import PredictionStore, ShardInfo

type _GroupKey = tuple[str | None, int | None]  # A value of the store's `GROUP_COLUMN`, and a year.


class GroupChanges(NamedTuple):
    """The counts of `LabelChanges` for one title or publisher in one year."""

    group: str | None
    year: int | None
    compared: int
    to_positive: int
    to_negative: int

    @property
    def changed_count(self) -> int:
        """The number of rows whose label differs."""
        return self.to_positive + self.to_negative


@dataclass(frozen=True)
class LabelChanges:
    """How the predicted labels change from a first model to a second. The fields are keys of `compare --json`."""

    compared: int  # The count of rows that both models have scored.
    to_positive: int
    to_negative: int
    not_compared: int
    groups: list[GroupChanges]


def count_label_changes(
    first: PredictionStore, second: PredictionStore, shards: Sequence[ShardInfo], threshold: float
) -> LabelChanges:
    """Count the rows of `shards` whose scores in `first` and `second` are on different sides of `threshold`."""
    first_files = set(first.workspace.list_file_names(first.table))
    common_files = first_files.intersection(second.workspace.list_file_names(second.table))
    common_shards = [shard for shard in shards if shard.file_name in common_files]
    counts_by_group: dict[_GroupKey, Counter[int]] = defaultdict(Counter)
    count_shard = partial(_count_shard_changes, first, second, threshold)
    for shard_counts in storage.map_concurrently(count_shard, common_shards):
        for (group_key, change), row_count in shard_counts.items():
            counts_by_group[group_key][change] += row_count
    groups = [
        GroupChanges(group, year, compared=counts.total(), to_positive=counts[1], to_negative=counts[-1])
        for (group, year), counts in counts_by_group.items()
    ]
    groups.sort(key=lambda changes: (changes.group or "", changes.year or 0))
    compared_count = sum(changes.compared for changes in groups)
    return LabelChanges(
        compared=compared_count,
        to_positive=sum(changes.to_positive for changes in groups),
        to_negative=sum(changes.to_negative for changes in groups),
        not_compared=sum(shard.row_count for shard in shards) - compared_count,
        groups=groups,
    )


def _count_shard_changes(
    first: PredictionStore, second: PredictionStore, threshold: float, shard: ShardInfo
) -> dict[tuple[_GroupKey, int], int]:
    """Return the row count of `shard` by group and change, which is the second label minus the first."""
    second_scores = second.read_file(shard.file_name).select([first.ID_COLUMN, "score"])
    second_scores = second_scores.rename_columns({"score": "second_score"})
    rows = first.read_with_groups(shard).join(second_scores, first.ID_COLUMN, join_type="inner")
    first_labels = is_positive(rows["score"].to_numpy(), threshold).astype(int)
    second_labels = is_positive(rows["second_score"].to_numpy(), threshold).astype(int)
    rows = rows.append_column("change", [second_labels - first_labels])
    counts = rows.group_by([first.GROUP_COLUMN, "year", "change"]).aggregate([([], "count_all")])
    return {((row[first.GROUP_COLUMN], row["year"]), row["change"]): row["count_all"] for row in counts.to_pylist()}
