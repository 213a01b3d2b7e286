"""Stratified random orders of items, in which every prefix is balanced across groups and periods.

An order is deterministic for as long as the shards are unchanged.
"""

import random
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from functools import cache

from broadsheet.annotation.items import Item
from broadsheet.workspace.catalog import Catalog, CatalogEntry, get_decade

WEEKDAY_CANDIDATE_COUNT = 128


def sample_by_year_and_weekday(catalog: Catalog) -> Iterator[Item]:
    """Yield the annotatable items stratified by group and year, preferring the weekdays that are least represented."""
    return _sample_items(catalog, "sample", lambda year: year, WEEKDAY_CANDIDATE_COUNT, _is_annotatable)


def sample_by_decade(catalog: Catalog) -> Iterator[Item]:
    """Yield the non-empty items stratified by group and decade. Within a stratum, every item is equally likely."""
    return _sample_items(catalog, "audit", get_decade, 1, lambda item: not item["empty"])


def _sample_items(
    catalog: Catalog,
    seed: str,
    get_period: Callable[[int | None], int | None],
    candidate_count: int,
    is_eligible: Callable[[Item], bool],
) -> Iterator[Item]:
    """Yield items from each group in turn, and within a group from each period in turn.

    Args:
        get_period: Maps a year to its stratum.
        candidate_count: Each draw takes, of this many random items, the first that has the group's rarest weekday.
        is_eligible: Selects the items to yield.
    """
    strata: dict[str | None, dict[int | None, list[CatalogEntry]]] = {}
    for entry in sorted(catalog.entries, key=lambda entry: entry.shard):
        strata.setdefault(entry.group, {}).setdefault(get_period(entry.year), []).append(entry)
    list_items = cache(catalog.items.list_items)

    def sample_stratum(
        entries: list[CatalogEntry], weekday_counts: Counter[int | None], rng: random.Random
    ) -> Iterator[Item]:
        remaining_counts = [entry.size for entry in entries]
        pools: dict[int, list[Item]] = {}  # The remaining items of each entry that has been read, by its index.
        while any(remaining_counts):
            (index,) = rng.choices(range(len(entries)), remaining_counts)
            entry = entries[index]
            if index not in pools:
                pools[index] = [item for item in list_items(entry.shard) if _is_in_entry(item, entry)]
                rng.shuffle(pools[index])
            pool = pools[index]
            if pool:
                item = min(pool[:candidate_count], key=lambda candidate: weekday_counts[_get_weekday(candidate)])
                pool.remove(item)
                weekday_counts[_get_weekday(item)] += 1
                if is_eligible(item):
                    yield item
            remaining_counts[index] = len(pool)

    def sample_group(group: str | None) -> Iterator[Item]:
        weekday_counts = Counter[int | None]()
        rng = random.Random(f"{seed} {group}")
        return _iter_round_robin(
            (sample_stratum(entries, weekday_counts, rng) for entries in strata[group].values()), rng
        )

    return _iter_round_robin(map(sample_group, strata), random.Random(seed))


def get_year(item: Item) -> int | None:
    """Return the year of `item`, or None if it has no date."""
    return item["day"].year if item["day"] else None


def _is_annotatable(item: Item) -> bool:
    return not item["empty"] or item.get("annotatable", False)


def _is_in_entry(item: Item, entry: CatalogEntry) -> bool:
    return item["group"] == entry.group and get_year(item) == entry.year


def _get_weekday(item: Item) -> int | None:
    return item["day"].weekday() if item["day"] else None


def _iter_round_robin(sources: Iterable[Iterator[Item]], rng: random.Random) -> Iterator[Item]:
    """Shuffle `sources` once, then yield one item from each in turn until all are exhausted."""
    shuffled_sources = list(sources)
    rng.shuffle(shuffled_sources)
    queue = deque(shuffled_sources)
    while queue:
        source = queue.popleft()
        item = next(source, None)
        if item is not None:
            queue.append(source)
            yield item
