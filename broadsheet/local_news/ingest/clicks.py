"""Aggregates a click log into daily counts.

The aggregation works on dictionary codes, so Python code runs only once for each distinct location.
"""

import hashlib
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from datetime import date
from functools import partial
from typing import TypedDict

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from broadsheet.local_news.ingest.aggregation import assign_groups, encode_column, sum_by_group
from broadsheet.local_news.text import gazetteer, normalization
from broadsheet.tabular.batch import NULL_TOKENS, ArrayFunction, InputBatch, map_dictionary
from broadsheet.tabular.column_mapping import ColumnSpec

LOCATION_COLUMNS = ("city", "region", "country")
SUBJECT_COLUMNS = ("publisher", "article_id", "url")  # These identify what was clicked.
KEY_COLUMNS = ("day", *SUBJECT_COLUMNS, *LOCATION_COLUMNS)
SUM_COLUMNS = ("clicks", "impressions")
COLUMN_SPEC = ColumnSpec(
    aliases={
        "city": "user_city geo_city city_name click_city town",
        "region": "state province region_code region_name user_region geo_region click_region admin1 admin1code",
        "country": "country_code country_name user_country geo_country click_country",
        "publisher": "outlet provider publication publisher_name publisher_id site domain",
        "article_id": "click_article_id doc_id news_id story_id item_id content_id",
        "url": "article_url page_url link href",
        "count": "clicks click_count n_clicks num_clicks event_count n pageviews views screen_page_views",
        "impressions": "impression_count",
        "event": "event_type event_name action clicked is_click is_clicked click",
        "time": "timestamp ts datetime event_time click_time click_timestamp clicked_at date day time",
    },
    required_groups=[("city",), ("publisher", "article_id", "url")],
    dictionary_columns=(*LOCATION_COLUMNS, "publisher", "url", "event"),
    batch_size=1 << 20,
    single_source_columns=("count",),
)
CLICK_TOKENS = ("click", "clicks", "clicked", "tap", "1", "true")
IMPRESSION_TOKENS = ("impression", "impressions", "imp", "view", "shown", "exposure", "0", "false")
NULL_LOCATION_TOKENS = (*NULL_TOKENS, *gazetteer.UNKNOWN_LOCATION_TOKENS)
NULL_COUNTRY_TOKENS = tuple(token for token in NULL_LOCATION_TOKENS if token != "na")  # NA is Namibia's code.
AGGREGATION_BATCH_SIZE = 2 << 20  # Rows.
MICROSECONDS_PER_DAY = 86_400_000_000


class DayFingerprint(TypedDict):
    """The click total of one day of a log, and a hash of that day's counts. The key order enters a stored digest."""

    day: date | None
    clicks: int
    fingerprint: int


class ClickAggregator:
    """Sums the batches of one click log by `KEY_COLUMNS`. It keeps partial sums in memory, and never the whole log.

    Attributes:
        row_count: The number of valid rows that were added.
    """

    def __init__(self) -> None:
        self.row_count = 0
        self._buffered_tables: list[pa.Table] = []
        self._pending_sums: list[Future[pa.Table]] = []
        self._partial_sums: list[pa.Table] = []
        self._executor = ThreadPoolExecutor(2)
        self._time_bounds: list[int] = []  # The minimum and maximum time of each batch.

    def add_batch(self, batch: InputBatch) -> None:
        """Add the valid rows of `batch`, and reject the others."""
        columns = _read_subjects(batch) | _read_locations(batch) | _read_counts(batch)
        if batch.has_column("time"):
            table = batch.build_table(columns | {"time": batch.parse_timestamp_column("time")})
            times = table["time"]
            self._time_bounds += [bound.value for bound in pc.min_max(times).values() if bound.is_valid]
            table = table.drop_columns("time").append_column("day", times.cast(pa.date32()).dictionary_encode())
        else:
            table = batch.build_table(columns)
        self.row_count += len(table)
        self._buffered_tables.append(table)
        if sum(map(len, self._buffered_tables)) >= AGGREGATION_BATCH_SIZE:
            self._flush_buffer()

    def get_time_range(self) -> tuple[int | None, int | None]:
        """Return the first and the last time of the log in Unix microseconds, or two Nones if it has no times.

        A log that has only dates ends at the end of its last day.
        """
        if not self._time_bounds:
            return None, None
        last_time = max(self._time_bounds)
        has_only_dates = all(bound % MICROSECONDS_PER_DAY == 0 for bound in self._time_bounds)
        if has_only_dates:
            last_time += MICROSECONDS_PER_DAY - 1
        return min(self._time_bounds), last_time

    def finalize_counts(self) -> pa.Table:
        """Return the dictionary-encoded `KEY_COLUMNS` and the `SUM_COLUMNS`. Call this once, after the last batch."""
        completed_sums = [future.result() for future in self._pending_sums]
        table = sum_by_group([*self._partial_sums, *completed_sums, *self._buffered_tables], SUM_COLUMNS)
        # Release the memory of the inputs.
        completed_sums.clear()
        self._partial_sums.clear()
        self._pending_sums.clear()
        self._buffered_tables.clear()
        self._executor.shutdown()
        for name in set(KEY_COLUMNS) - set(table.column_names):
            value_type = pa.date32() if name == "day" else pa.string()
            table = table.append_column(name, pa.nulls(len(table), pa.dictionary(pa.int32(), value_type)))
        if "impressions" not in table.column_names:
            table = table.append_column("impressions", pa.array(np.zeros(len(table), np.int64)))
        return _normalize_keys(table.select([*KEY_COLUMNS, *SUM_COLUMNS]))

    def _flush_buffer(self) -> None:
        """Sum the buffered rows in a background thread, so that the caller can continue to read the log."""
        self._pending_sums.append(self._executor.submit(sum_by_group, self._buffered_tables, SUM_COLUMNS))
        self._buffered_tables = []
        if len(self._pending_sums) == 1:
            return
        self._partial_sums.append(self._pending_sums.pop(0).result())
        # Merging only when the newer sums are as large as the merged one keeps the total cost linear.
        unmerged_row_count = sum(map(len, self._partial_sums[1:]))
        if unmerged_row_count >= max(len(self._partial_sums[0]), 3 * AGGREGATION_BATCH_SIZE):
            self._partial_sums = [sum_by_group(self._partial_sums, SUM_COLUMNS)]


def compute_day_fingerprints(counts: pa.Table) -> list[DayFingerprint]:
    """Return the fingerprint of each day in `counts`, the result of `finalize_counts`, in order of day.

    Logs with equal counts have equal fingerprints, whatever their row order or format. Stored tables depend on them.
    """
    row_hashes = np.zeros(len(counts), np.uint64)
    for name in (*SUBJECT_COLUMNS, *LOCATION_COLUMNS, *SUM_COLUMNS):
        if name in SUM_COLUMNS:
            row_hashes += counts[name].to_numpy().astype(np.uint64)
        elif counts[name].null_count < len(counts):
            row_hashes += _hash_strings(counts[name])
        # A multiply-xorshift round makes the hash depend on which column has which value.
        row_hashes *= np.uint64(0x9E3779B97F4A7C15)
        row_hashes ^= row_hashes >> np.uint64(29)
    rows = counts.select(["day", "clicks"]).append_column("fingerprint", pa.array(row_hashes.view(np.int64)))
    days = sum_by_group([rows], ["clicks", "fingerprint"])
    return days.set_column(0, "day", days["day"].cast(pa.date32())).sort_by("day").to_pylist()


def _hash_strings(column: pa.ChunkedArray) -> np.ndarray:
    """Return a uint64 hash of each value of `column`. The hash of null is 0."""
    codes, dictionary = encode_column(column)
    digests = (hashlib.blake2b(value.encode(), digest_size=8).digest() for value in dictionary.to_pylist())
    null_digest = bytes(8)
    return np.frombuffer(b"".join(digests) + null_digest, "<u8")[codes]


def _read_subjects(batch: InputBatch) -> dict[str, pa.Array]:
    """Return the `SUBJECT_COLUMNS` that `batch` needs. An article id or URL is kept only in a row without publisher."""
    columns = {}
    if batch.has_column("publisher"):
        columns["publisher"] = _read_single_line(batch, "publisher")
        if columns["publisher"].null_count == 0:
            return columns
    normalizers: dict[str, ArrayFunction] = {
        "article_id": normalization.normalize_ids,
        "url": partial(normalization.canonicalize_urls, keep_query=False),
    }
    for name in filter(batch.has_column, normalizers):
        column = _read_single_line(batch, name, normalizers[name])
        if "publisher" in columns:
            indices = pc.if_else(columns["publisher"].is_null(), column.indices, None)
            column = pa.DictionaryArray.from_arrays(indices, column.dictionary)
        columns[name] = column
    has_no_subject = pc.coalesce(*(column.indices for column in columns.values())).is_null()
    batch.reject_rows(has_no_subject, "it has no publisher, article id or URL")
    return columns


def _read_locations(batch: InputBatch) -> dict[str, pa.Array]:
    """Return the `LOCATION_COLUMNS` that `batch` has, and reject the rows without a city."""
    columns = {}
    for name in filter(batch.has_column, LOCATION_COLUMNS):
        null_tokens = NULL_COUNTRY_TOKENS if name == "country" else NULL_LOCATION_TOKENS
        decode = partial(_decode_locations, null_tokens=null_tokens)
        columns[name] = _read_single_line(batch, name, decode, null_tokens)
    batch.reject_rows(columns["city"].is_null(), "it has no city")
    return columns


def _read_counts(batch: InputBatch) -> dict[str, pa.Array]:
    """Return `clicks` and, if `batch` can have any, `impressions`. Without a count column, each row counts as 1."""
    has_count = batch.has_column("count")
    if has_count or batch.has_column("impressions"):
        columns = {
            "clicks": batch.parse_count_column("count", required=True),
            "impressions": batch.parse_count_column("impressions", required=not has_count),
        }
        batch.reject_rows(pc.coalesce(*columns.values()).is_null(), "it has no count")
    else:
        columns = {"clicks": pa.array(np.ones(len(batch.row_numbers), np.int8))}
    if not batch.has_column("event"):
        return columns
    is_click = batch.parse_boolean_column("event", CLICK_TOKENS, IMPRESSION_TOKENS, required=True)
    batch.reject_rows(is_click.is_null(), "it has no event")
    # The event determines which sum a row adds to. The row's count is in that column, or else in the other one.
    return {
        "clicks": pc.if_else(is_click, pc.coalesce(*columns.values()), None),
        "impressions": pc.if_else(is_click, None, pc.coalesce(*reversed(columns.values()))),
    }


def _read_single_line(
    batch: InputBatch, name: str, transform: ArrayFunction | None = None, null_tokens: Sequence[str] = NULL_TOKENS
) -> pa.DictionaryArray:
    """Return the column `name`, with `transform` applied to its distinct values.

    A value with a line break rejects its row, because it may contain the user ids of other rows.
    """
    column = batch.get_dictionary_column(name, null_tokens=null_tokens)
    has_line_break = pc.match_substring_regex(column.dictionary, r"[\r\n]")
    if has_line_break.true_count:
        reason = f"{name} has a line break, so a quotation mark may be unclosed"
        batch.reject_rows(has_line_break.take(column.indices), reason)
        # Parquet stores the whole dictionary, including the values of rejected rows.
        column = map_dictionary(column, lambda values: pc.if_else(has_line_break, None, values))
    return map_dictionary(column, transform) if transform else column


def _decode_locations(names: pa.Array, null_tokens: Sequence[str]) -> pa.Array:
    """Apply `gazetteer.decode_name` to `names`. A name that decodes to one of `null_tokens` becomes null."""
    is_encoded = pc.match_substring_regex(names, gazetteer.ENCODED_NAME_PATTERN)
    if not is_encoded.true_count:
        return names
    decoded_names = map(gazetteer.decode_name, names.filter(is_encoded).to_pylist())
    replacements = [name if name and name.lower() not in null_tokens else None for name in decoded_names]
    return pc.replace_with_mask(names, is_encoded, pa.array(replacements, pa.string()))


def _normalize_keys(counts: pa.Table) -> pa.Table:
    """Normalize the locations and publishers of `counts`, and sum the rows whose keys become equal."""
    columns = {name: counts[name].chunk(0) for name in counts.column_names}
    encoded_locations = (encode_column(counts[name]) for name in LOCATION_COLUMNS)
    location_indices, representative_rows = assign_groups(encoded_locations, len(counts))
    raw_values = (columns[name].take(representative_rows).dictionary_decode().to_pylist() for name in LOCATION_COLUMNS)
    locations = list(map(gazetteer.normalize_location, *raw_values, strict=True))
    for name, values in zip(LOCATION_COLUMNS, zip(*locations, strict=True), strict=True):
        column = pa.DictionaryArray.from_arrays(location_indices, pa.array(values, pa.string()))
        columns[name] = map_dictionary(column)  # Removes the duplicates from its dictionary.
    raw_publishers = columns["publisher"]
    columns["publisher"] = map_dictionary(raw_publishers, normalization.normalize_publishers)
    has_merged_locations = len(set(locations)) < len(locations)
    has_merged_publishers = len(columns["publisher"].dictionary) < len(raw_publishers.dictionary)
    if has_merged_locations or has_merged_publishers:
        return sum_by_group([pa.table(columns)], SUM_COLUMNS)
    return pa.table(columns)
