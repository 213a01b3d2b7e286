"""Stores click logs in a workspace, and selects the days of each log that a rating uses.

A log's file in click_counts/ is named after a digest of its content, so copies of a log share one file. Its file in
click_logs/ is written last, and commits the log.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import date

import pyarrow as pa
import pyarrow.compute as pc

from broadsheet import storage
from broadsheet.local_news.ingest.aggregation import sum_by_group
from broadsheet.local_news.ingest.clicks import (
    LOCATION_COLUMNS,
    SUM_COLUMNS,
    ClickAggregator,
    DayFingerprint,
    compute_day_fingerprints,
)
from broadsheet.local_news.ingest.count_columns import check_unread_counts
from broadsheet.local_news.text import normalization
from broadsheet.tabular.batch import map_dictionary, to_array_function
from broadsheet.tabular.column_mapping import ReadOptions
from broadsheet.tabular.reader import TableFile
from broadsheet.workspace import parquet
from broadsheet.workspace.hashing import compute_digest
from broadsheet.workspace.records import ClickLogRecord
from broadsheet.workspace.schemas import CLICK_COUNTS_TABLE, CLICK_LOGS_TABLE
from broadsheet.workspace.workspace import Workspace

TOTAL_KEY_COLUMNS = ("publisher", "article_id", "url_key", *LOCATION_COLUMNS)
# The schema of counts that are summed over days.
TOTALS_SCHEMA = CLICK_COUNTS_TABLE.select(*TOTAL_KEY_COLUMNS, *SUM_COLUMNS).schema


@dataclass
class Coverage:
    """The days of the stored logs that a rating uses.

    Attributes:
        days_by_log: The days to use, by file name in click_counts/. The day None has the rows without a time.
        repeated_day_count: The number of days that are skipped because another log has the same counts.
        overlaps: A description of each day on which two logs overlap in time with different counts.
        clicks_outside_window: The number of clicks on days outside the window.
        has_article_keys: Whether any used log identifies clicks by article id or URL.
    """

    days_by_log: dict[str, list[date | None]] = field(default_factory=lambda: defaultdict(list))
    repeated_day_count: int = 0
    overlaps: list[str] = field(default_factory=list)
    clicks_outside_window: int = 0
    has_article_keys: bool = False


def compute_log_version(uri: str, options: ReadOptions) -> str:
    """Return a digest of the file's version and `options`. A log with a stored digest is not read again."""
    if options.delimiter:
        return compute_digest(storage.get_version(uri), options, options.delimiter)
    return compute_digest(storage.get_version(uri), options)


def store_log(workspace: Workspace, file: TableFile, version: str) -> int:
    """Aggregate the click log `file`, store it as `version`, and return the number of valid rows.

    If `file` cannot be read or has no valid row, its earlier version stays in the workspace.
    """
    aggregator = ClickAggregator()
    for batch_index, batch in enumerate(file):
        if batch_index == 0 and "count" not in file.options.columns:
            check_unread_counts(file.uri, batch)
        aggregator.add_batch(batch)
    if aggregator.row_count == 0:
        return 0
    counts = aggregator.finalize_counts()
    first_time, last_time = aggregator.get_time_range()
    days = compute_day_fingerprints(counts)
    log_name = compute_digest(days, first_time, last_time)
    counts = _to_stored_counts(counts, log_name)
    workspace.write_table(CLICK_COUNTS_TABLE, log_name, counts)

    has_article_keys = any(counts[name].null_count < len(counts) for name in ("article_id", "url_key"))
    records = [
        ClickLogRecord(
            uri=file.uri,
            version=version,
            log=log_name,
            first=first_time,
            last=last_time,
            by_article=has_article_keys,
            **day,
        )
        for day in days
    ]
    _keep_rotated_log(workspace, file.uri, days)
    _write_log_days(workspace, file.uri, records)
    return aggregator.row_count


def _to_stored_counts(counts: pa.Table, log_name: str) -> pa.Table:
    """Convert the result of `finalize_counts` to the columns of `CLICK_COUNTS_TABLE`, with hashes in place of URLs."""
    columns = {name: counts[name] for name in counts.column_names}
    urls = counts["url"].chunk(0)
    if urls.null_count < len(urls):
        sites = map_dictionary(urls, normalization.extract_sites)
        columns["publisher"] = pc.coalesce(counts["publisher"].cast(pa.string()), sites.cast(pa.string()))
        columns["url_key"] = map_dictionary(urls, compute_url_keys)
    else:
        columns["url_key"] = urls
    columns["log"] = pa.DictionaryArray.from_arrays(pa.repeat(pa.scalar(0, pa.int8()), len(counts)), [log_name])
    return pa.table(columns).select(CLICK_COUNTS_TABLE.schema.names)


def _write_log_days(workspace: Workspace, uri: str, records: list[ClickLogRecord]) -> None:
    workspace.write_table(CLICK_LOGS_TABLE, compute_digest(uri), parquet.build_table(records, CLICK_LOGS_TABLE.schema))


def _keep_rotated_log(workspace: Workspace, uri: str, new_days: list[DayFingerprint]) -> None:
    """Store the earlier version of the log `uri` under another name if `new_days` all come after its last day.

    Equal counts on other days are a correction of the dates, which replaces the earlier version.
    """
    old_days: list[ClickLogRecord] = workspace.read_table(CLICK_LOGS_TABLE, compute_digest(uri)).to_pylist()
    old_end = max((record["day"] for record in old_days if record["day"]), default=None)
    new_start = min((record["day"] for record in new_days if record["day"]), default=None)
    is_correction = {record["fingerprint"] for record in old_days} == {record["fingerprint"] for record in new_days}
    if old_end and new_start and old_end < new_start and not is_correction:
        retained_uri = f"{uri} (until {old_end})"
        _write_log_days(workspace, retained_uri, [{**record, "uri": retained_uri} for record in old_days])


def read_log_days(workspace: Workspace) -> list[ClickLogRecord]:
    """Return a record for each day of each stored log, sorted by the log's URI."""
    file_names = workspace.list_file_names(CLICK_LOGS_TABLE)
    tables = storage.map_concurrently(lambda name: workspace.read_table(CLICK_LOGS_TABLE, name), file_names)
    return sorted((record for table in tables for record in table.to_pylist()), key=lambda record: record["uri"])


def count_removed_days(days_before: list[ClickLogRecord], days_after: list[ClickLogRecord]) -> int:
    """Return the number of days that a log has in `days_before` and that no log has in `days_after`."""
    return len({record["day"] for record in days_before} - {record["day"] for record in days_after} - {None})


def delete_unreferenced_counts(workspace: Workspace, log_days: list[ClickLogRecord]) -> None:
    """Delete the files in click_counts/ that none of `log_days` refers to, such as those of replaced logs."""
    for name in set(workspace.list_file_names(CLICK_COUNTS_TABLE)) - {record["log"] for record in log_days}:
        workspace.delete_table_file(CLICK_COUNTS_TABLE, name)


def compute_coverage(log_days: list[ClickLogRecord], since: date | None, until: date | None) -> Coverage:
    """Select those of `log_days` that are in the window from `since` to `until` and do not repeat another log."""
    coverage = Coverage()
    distinct_records: dict[date | None, list[ClickLogRecord]] = defaultdict(list)
    for record in log_days:
        day = record["day"]
        overlapping_records = [other for other in distinct_records[day] if _has_time_overlap(record, other)]
        if any(other["fingerprint"] == record["fingerprint"] for other in overlapping_records):
            coverage.repeated_day_count += 1
            continue
        distinct_records[day].append(record)
        if not _is_in_window(day, since, until):
            coverage.clicks_outside_window += record["clicks"]
            continue
        if overlapping_records and day:
            coverage.overlaps.append(f"{overlapping_records[0]['uri']} and {record['uri']} on {day}")
        coverage.days_by_log[record["log"]].append(day)
        coverage.has_article_keys |= record["by_article"]
    return coverage


def _is_in_window(day: date | None, since: date | None, until: date | None) -> bool:
    """Return whether `day` is between the inclusive bounds. A missing day is only in a window without bounds."""
    if day is None:
        return since is None and until is None
    return (since or date.min) <= day <= (until or date.max)


def _has_time_overlap(record: ClickLogRecord, other: ClickLogRecord) -> bool:
    """Return whether the logs of two records overlap in time. A log without times overlaps any other."""
    if record["first"] is None or record["last"] is None or other["first"] is None or other["last"] is None:
        return True
    return record["first"] <= other["last"] and other["first"] <= record["last"]


def read_totals(workspace: Workspace, log_name: str, days: list[date | None]) -> Iterator[pa.Table]:
    """Yield one table with the columns of `TOTALS_SCHEMA`: the counts of the log `log_name`, summed over `days`."""
    uri = workspace.get_file_uri(CLICK_COUNTS_TABLE, log_name)
    schema = CLICK_COUNTS_TABLE.select("day", *TOTALS_SCHEMA.names).schema
    counts = parquet.read_table(uri, schema, dictionary_columns=TOTAL_KEY_COLUMNS)
    selected_counts = counts.filter(pc.is_in(counts["day"], pa.array(days, pa.date32())))
    yield sum_by_group([selected_counts.select(TOTALS_SCHEMA.names)], SUM_COLUMNS)


def compute_url_keys(urls: pa.Array) -> pa.Array:
    """Return a hash of each URL's site and path. It joins clicks to articles, and hides any user name in the path."""
    return to_array_function(compute_digest)(normalization.canonicalize_urls(urls, keep_query=False))


def replace_urls_with_keys(articles: pa.Table) -> pa.Table:
    """Return `article_id` and `publisher`, and the `compute_url_keys` of `url` and of `canonical_url`."""
    url_keys = {name: compute_url_keys(articles[name]) for name in ("url", "canonical_url")}
    return pa.table({"article_id": articles["article_id"], "publisher": articles["publisher"], **url_keys})
