"""An index of the row count per shard, group and year, which lets jobs select shards without reading them all."""

from collections import Counter
from contextlib import suppress
from typing import NamedTuple

import pyarrow as pa

from broadsheet import storage
from broadsheet.annotation.items import ItemStore
from broadsheet.errors import BroadsheetError
from broadsheet.workspace import parquet
from broadsheet.workspace.filters import RowFilter

MIN_SHARDS_TO_PERSIST = 100
CATALOG_SCHEMA = pa.schema(
    {"shard": pa.string(), "version": pa.string(), "group": pa.string(), "year": pa.int32(), "size": pa.int32()}
)


class CatalogEntry(NamedTuple):
    """The items of one shard that have the same group and year. The fields are the columns of `CATALOG_SCHEMA`."""

    shard: str
    version: str  # The storage version of the shard's file.
    group: str | None  # A page's title, or an article's language.
    year: int | None
    size: int  # The item count.


class Catalog:
    """The index of one task's items. It is cached in `catalog/` if there are at least `MIN_SHARDS_TO_PERSIST` shards.

    Attributes:
        entries: Empty until `refresh` is called. Another thread may read the partial list while `refresh` runs.
    """

    def __init__(self, items: ItemStore) -> None:
        self.items = items
        self.entries: list[CatalogEntry] = []
        self._cache_uri = items.workspace.get_uri("catalog", items.TABLE.name)

    def refresh(self) -> Catalog:
        """Update `entries` by reading only the new and changed shards, and return this catalog."""
        version_by_shard = self._list_shard_versions()
        cached_entries = self.entries or self._read_cache()
        self.entries = [entry for entry in cached_entries if version_by_shard.get(entry.shard) == entry.version]
        unread_shards = sorted(version_by_shard.keys() - {entry.shard for entry in self.entries})
        shard_counts = storage.map_concurrently(self._count_items, unread_shards)
        for shard, counts in zip(unread_shards, shard_counts, strict=True):
            version = version_by_shard[shard]
            self.entries += [CatalogEntry(shard, version, group, year, size) for (group, year), size in counts.items()]
        if unread_shards and len(version_by_shard) >= MIN_SHARDS_TO_PERSIST:
            self._write_cache()
        return self

    def select_entries(self, row_filter: RowFilter) -> list[CatalogEntry]:
        """Return the entries that may contain rows of `row_filter`. If the groups are not titles, that is all of them.

        Raises:
            BroadsheetError: If no entry has one of the filter's titles.
        """
        if not self.items.IS_GROUPED_BY_TITLE:
            return self.entries
        title_by_key = {entry.group.casefold(): entry.group for entry in self.entries if entry.group}
        for title in row_filter.titles:
            if title.casefold() not in title_by_key:
                existing_titles = ", ".join(sorted(title_by_key.values()))
                raise BroadsheetError(f"no page has the title {title}; there are: {existing_titles[:500]}")
        return [entry for entry in self.entries if row_filter.matches_year(entry.group, entry.year)]

    def _list_shard_versions(self) -> dict[str, str]:
        table_uri = self.items.workspace.get_table_uri(self.items.TABLE)
        return {
            storage.get_basename(uri).removesuffix(".parquet"): version or ""
            for uri, version in storage.list_directory(table_uri)
            if uri.endswith(".parquet")
        }

    def _read_cache(self) -> list[CatalogEntry]:
        """Return the stored entries, or none if the cache file is absent or corrupt."""
        try:
            columns = parquet.read_table(self._cache_uri, CATALOG_SCHEMA).to_pydict()
        except BroadsheetError:
            return []
        return list(map(CatalogEntry, *columns.values(), strict=True))

    def _write_cache(self) -> None:
        rows = parquet.build_table((entry._asdict() for entry in self.entries), CATALOG_SCHEMA)
        with suppress(BroadsheetError):  # The workspace may be read-only.
            parquet.write_table(self._cache_uri, rows)

    def _count_items(self, shard: str) -> Counter[tuple[str | None, int | None]]:
        """Return the item count of `shard` by group and year."""
        groups, dates = self.items.read_shard(shard, self.items.GROUP_COLUMN, self.items.DATE_COLUMN).columns
        year_starts = dates.to_numpy().astype("datetime64[Y]").tolist()
        years = (year_start.year if year_start else None for year_start in year_starts)
        return Counter(zip(groups.to_pylist(), years, strict=True))


def get_decade(year: int | None) -> int | None:
    """Return the first year of the decade of `year`, or None if `year` is None."""
    return None if year is None else year // 10 * 10
