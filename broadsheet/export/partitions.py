"""Selects the shards of an export. A partition is the share of them that one Spark task processes."""

from dataclasses import dataclass

from broadsheet.errors import BroadsheetError
from broadsheet.export.request import ExportRequest
from broadsheet.predictions.store import PredictionStore
from broadsheet.tasks import TASKS
from broadsheet.workspace.catalog import Catalog, CatalogEntry


@dataclass(frozen=True)
class Partition:
    """The input of one Spark task."""

    shards: tuple[str, ...]
    group_and_year: tuple[str | None, int | None] | None = None  # If set, only the items that have these are included.


def select_entries(request: ExportRequest, catalog: Catalog) -> list[CatalogEntry]:
    """Return the catalog entries to export, sorted by group, year and shard.

    Raises:
        BroadsheetError: If there are none, or the model has not scored one of their shards.
    """
    entries = catalog.select_entries(request.row_filter)
    shard_names = {entry.shard for entry in entries}
    if request.predictions is None:
        shard_names &= set(catalog.items.list_annotated_shards())
    elif shard_names:
        shard_names = _select_scored_shards(request, request.predictions, shard_names)
    if not shard_names:
        filter_clause = " that matches --title, --from and --to" if request.row_filter else ""
        raise BroadsheetError(f"there is nothing to export{filter_clause}")
    selected_entries = (entry for entry in entries if entry.shard in shard_names)
    return sorted(selected_entries, key=lambda entry: (entry.group or "", entry.year or 0, entry.shard))


def _select_scored_shards(request: ExportRequest, predictions: PredictionStore, shard_names: set[str]) -> set[str]:
    """Return those of `shard_names` that match the row filter. Each must have predictions or rejects."""
    shards = predictions.list_shards(request.workspace, shard_names, request.row_filter)
    unscored_count = sum(shard.row_count for shard in predictions.list_unprocessed_shards(shards))
    if unscored_count:
        raise build_unscored_error(request, f"{unscored_count:,} {TASKS[request.task].row_noun}")
    return {shard.shard for shard in shards}


def build_unscored_error(request: ExportRequest, rows_description: str) -> BroadsheetError:
    """Return the error for rows that have no predictions. `rows_description` is a plural, such as "3 boxes"."""
    return BroadsheetError(f"{rows_description} are not scored yet; first run `{request.scoring_command}`")
