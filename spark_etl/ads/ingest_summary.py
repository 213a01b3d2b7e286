"""The summary of `ingest pages`, and the query that computes its counts."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from functools import partial, reduce

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from broadsheet.ads.formats.registry import METS
from broadsheet.ads.identity.replacement import CONFLICT_REASON
from broadsheet.ads.identity.restoration import RestoredPages
from broadsheet.ads.ingest.discovery_records import PDF, ManifestSummary
from broadsheet.ads.ingest.page_parser import NO_OCR_FORMAT, PAGE_FORMATS
from broadsheet.ads.ingest.sources import Source
from spark_etl.ads.discovery import (
    IGNORED_KINDS,
    get_file_uri,
    get_scan_file_uri,
    has_ocr,
    has_remote_file,
    strip_fragment,
)

FILE_USES = ("rejected", "ocr", "scans", "not_sampled")  # A file has the first that applies.


@dataclass(frozen=True)
class IngestSummary:
    """The result of `ingest pages`. The field names are the keys of --json."""

    pages: int  # Written by this run, new or replaced.
    replaced_pages: int
    unchanged_pages: int
    pages_in_other_collections: int  # Unchanged pages whose files were ingested under another collection.
    unfetched_pages: int  # Unchanged pages whose OCR or scan is on a web server and was not compared.
    text_boxes: int
    image_boxes: int
    formats: dict[str, int]  # Written pages by the format that they were read from.
    chosen_formats: dict[str, int]  # Like `formats`, for the pages that exist in several formats.
    pages_without_ocr: int
    pages_without_scan: int
    absent_scans: int  # Scans that a METS or manifest refers to, and that were not found.
    pages_without_date: int
    duplicate_pages: int  # Pages of the whole workspace that share title, date and number with another page.
    stale_pages: int  # Pages that keep their earlier boxes, because their file is now rejected.
    withdrawn_pages: int
    returned_pages: int  # Pages that were withdrawn earlier, and are ingested again under the same id.
    restored_area_pages: int  # Pages that received the areas of a withdrawn page with the same content.
    requeued_pages: int  # Pages whose areas were marked unfinished, because their content changed.
    pages_of_absent_sources: int
    sources_without_pages: list[str]
    warnings: dict[str, int]  # Written pages by warning.
    files: dict[str, int]  # All files of the sources, by their use.
    other_files: int  # Files that are neither OCR, METS nor scans.
    unread_columns: list[str]  # See `ManifestSummary`.
    nulled_values: dict[str, int]  # See `ManifestSummary`.
    rejected: int
    first_reject: str | None


@dataclass(frozen=True)
class IngestCounts:
    """The result of `count_results`: the positive sums by counter name and key. An unkeyed sum has the key None."""

    sums: dict[str, dict[str | None, int]]
    first_reject: str | None

    def get_total(self, counter: str) -> int:
        """Return the sum of `counter` over all keys."""
        return sum(self.sums.get(counter, {}).values())

    def get_counts_by_key(self, counter: str) -> dict[str, int]:
        """Return the sum of `counter` for each non-null key."""
        return {key: total for key, total in self.sums.get(counter, {}).items() if key}


def is_written() -> Column:
    """Return whether this run wrote a planned page."""
    return ~F.col("is_unchanged") & F.col("reason").isNull()


def format_reject() -> Column:
    """Return a reject as "URI: reason"."""
    return F.concat("ocr_uri", F.lit(": "), "reason")


def build_summary(
    counts: IngestCounts,
    manifest_summary: ManifestSummary,
    restored_pages: RestoredPages,
    *,
    listed_kind_counts: Counter[str],
    withdrawn_count: int,
    returned_count: int,
    empty_source_uris: list[str],
    is_refetched: bool,
) -> IngestSummary:
    """Combine `counts` with the results of the other steps of an ingest.

    Args:
        listed_kind_counts: `Listing.kind_counts`, which includes the ignored files that `counts` lacks.
        is_refetched: Whether the run compared the files on web servers.
    """
    ignored_file_counts = Counter({kind: listed_kind_counts[kind] for kind in IGNORED_KINDS})
    file_counts = Counter(counts.get_counts_by_key("files")) + ignored_file_counts
    requeued_ids = restored_pages.requeued_ids.union(counts.get_counts_by_key("requeued_ids"))
    return IngestSummary(
        pages=counts.get_total("pages"),
        replaced_pages=counts.get_total("replaced_pages"),
        unchanged_pages=counts.get_total("unchanged_pages"),
        pages_in_other_collections=counts.get_total("pages_in_other_collections"),
        unfetched_pages=0 if is_refetched else counts.get_total("unchanged_remote_pages"),
        text_boxes=counts.get_total("text_boxes"),
        image_boxes=counts.get_total("image_boxes"),
        formats=_select_ocr_formats(counts.get_counts_by_key("formats")),
        chosen_formats=_select_ocr_formats(counts.get_counts_by_key("chosen_formats")),
        pages_without_ocr=counts.get_total("pages_without_ocr"),
        pages_without_scan=counts.get_total("pages_without_scan"),
        absent_scans=counts.get_total("absent_scans"),
        pages_without_date=counts.get_total("pages_without_date"),
        duplicate_pages=counts.get_total("duplicate_pages"),
        stale_pages=counts.get_total("stale_pages"),
        withdrawn_pages=withdrawn_count,
        returned_pages=returned_count,
        restored_area_pages=len(restored_pages.restored_ids),
        requeued_pages=len(requeued_ids - restored_pages.restored_ids),
        pages_of_absent_sources=counts.get_total("pages_of_absent_sources"),
        sources_without_pages=empty_source_uris,
        warnings=counts.get_counts_by_key("warnings"),
        files=dict(file_counts),
        other_files=file_counts["other"],
        unread_columns=manifest_summary["unread_columns"],
        nulled_values=manifest_summary["nulled_values"],
        rejected=counts.get_total("rejected"),
        first_reject=counts.first_reject,
    )


def _select_ocr_formats(page_counts: dict[str, int]) -> dict[str, int]:
    """Return the entries of `page_counts` for OCR formats, in the order of `PAGE_FORMATS`."""
    return {name: page_counts[name] for name in PAGE_FORMATS if name in page_counts}


def count_results(
    results: DataFrame, rejects: DataFrame, stored_pages: DataFrame, file_uses: DataFrame, absent_source_uris: list[str]
) -> IngestCounts:
    """Compute the counts of `IngestSummary`.

    Every input row becomes increments of named counters, and a single aggregation sums them all: on a small delivery,
    the number of Spark stages determines the run time.

    Args:
        results: The planned pages with their outcomes.
        stored_pages: The pages of the workspace after this run.
        file_uses: The result of `classify_files`.
        absent_source_uris: The result of `withdrawal.find_absent_sources`.
    """
    page_keys = stored_pages.select("title", "issue_date", "page_number").dropna()
    duplicates = page_keys.groupBy(*page_keys.columns).count().where(F.col("count") > 1)
    warning_increments = F.transform(
        "warnings", lambda warning: _build_counter_increment("warnings", is_written(), warning)
    )
    increments = (
        _select_increments(results, *_build_page_counter_increments()),
        results.select(F.inline(warning_increments)),
        _select_increments(duplicates, _build_counter_increment("duplicate_pages", F.col("count"))),
        _select_increments(
            stored_pages, _build_counter_increment("pages_of_absent_sources", F.col("source").isin(absent_source_uris))
        ),
        _select_increments(
            file_uses,
            _build_counter_increment("files", F.lit(1), key=F.col("use")),
            _build_counter_increment("stale_pages", F.col("stale_count")),
        ),
        _select_increments(rejects, _build_counter_increment("rejected", F.lit(1), example=format_reject())),
    )
    positive_increments = reduce(DataFrame.union, increments).where(F.col("value") > 0)
    rows = positive_increments.groupBy("counter", "key").agg(F.sum("value"), F.min("example")).collect()
    sums: dict[str, dict[str | None, int]] = defaultdict(dict)
    first_reject = None
    for counter, key, total, example in sorted(rows, key=str):  # Sorted, for a deterministic order of keys.
        sums[counter][key] = total
        first_reject = example or first_reject
    return IngestCounts(dict(sums), first_reject)


def _build_page_counter_increments() -> list[Column]:
    """Return the increments of one planned page, apart from its warnings."""
    written = is_written()
    has_several_formats = F.size("alternate_ocr_uris") > 0
    return [
        _build_counter_increment("pages", written),
        _build_counter_increment("replaced_pages", written & F.col("is_replacement")),
        _build_counter_increment("unchanged_pages", F.col("is_unchanged")),
        _build_counter_increment("pages_in_other_collections", F.col("is_in_other_collection")),
        _build_counter_increment("unchanged_remote_pages", F.col("is_unchanged") & has_remote_file()),
        _build_counter_increment("text_boxes", F.col("text_boxes")),
        _build_counter_increment("image_boxes", F.col("image_boxes")),
        _build_counter_increment("pages_without_ocr", written & (F.col("format") == NO_OCR_FORMAT)),
        _build_counter_increment("pages_without_scan", written & F.col("image_uri").isNull()),
        _build_counter_increment("absent_scans", written & F.col("scan_absent")),
        _build_counter_increment("pages_without_date", written & F.col("issue_date").isNull()),
        _build_counter_increment("conflicts", F.col("reason").startswith(CONFLICT_REASON)),
        _build_counter_increment("formats", written, key=F.col("format")),
        _build_counter_increment("chosen_formats", written & has_several_formats, key=F.col("format")),
        _build_counter_increment("requeued_ids", F.col("is_requeued"), key=F.col("page_id")),
    ]


def _build_counter_increment(
    counter: str, value: Column, key: Column | None = None, example: Column | None = None
) -> Column:
    """Return a struct that adds `value`, a number or a boolean, to `counter` or to its entry `key`."""
    null_string = F.lit(None).cast("string")
    return F.struct(
        F.lit(counter).alias("counter"),
        (null_string if key is None else key).alias("key"),
        value.cast("long").alias("value"),
        (null_string if example is None else example).alias("example"),
    )


def _select_increments(dataframe: DataFrame, *increments: Column) -> DataFrame:
    """Return one row for each of `increments` and each row of `dataframe`."""
    return dataframe.select(F.inline(F.array(*increments)))


def classify_files(
    files: DataFrame,
    sources: list[Source],
    results: DataFrame,
    rejects: DataFrame,
    stored_pages: DataFrame,
    unsampled_pages: DataFrame,
) -> DataFrame:
    """Return a row for each URI, with its `use` (null outside the listing `files`) and its `stale_count` of pages.

    Args:
        results: The planned pages with their outcomes.
        stored_pages: The pages of the workspace after this run.
        unsampled_pages: The discovered pages that --sample excluded.
    """
    accepted_pages = results.where(F.col("reason").isNull())
    is_file = F.col("kind") != "manifest_row"
    for source in sources:
        if source.manifest:
            is_file &= ~F.col("uri").startswith(f"{source.manifest}, ")  # The URI of a rejected manifest row.
    uris_by_use = {
        "rejected": rejects.select("ocr_uri"),
        "ocr": accepted_pages.where(has_ocr()).select(strip_fragment("ocr_uri")),
        "scans": accepted_pages.select(get_scan_file_uri()),
        "not_sampled": unsampled_pages.select(F.explode(F.array(strip_fragment("ocr_uri"), get_scan_file_uri()))),
    }
    references = [
        *(uris_by_use[use].toDF("uri").withColumn("use_index", F.lit(index)) for index, use in enumerate(FILE_USES)),
        files.where(is_file).select("uri", "kind"),
        stored_pages.select(get_file_uri().alias("uri"), F.lit(1).alias("page_count")),
    ]
    all_references = reduce(partial(DataFrame.unionByName, allowMissingColumns=True), references)
    uris = all_references.groupBy("uri").agg(
        F.min("use_index").alias("use_index"), F.min("kind").alias("kind"), F.sum("page_count").alias("page_count")
    )
    use_by_kind = (
        F.when(F.col("kind") == METS, "mets")
        .when(F.col("kind").isin("scan", PDF), "unused_scans")
        .when(F.col("kind") == "other", "other")
        .otherwise("unused_ocr")
    )
    use = F.coalesce(F.get(F.lit(list(FILE_USES)), "use_index"), use_by_kind)
    use = F.when((F.col("kind") == PDF) & (use == "scans"), "pdf").otherwise(use)
    return uris.select(
        F.when(F.col("kind").isNotNull(), use).alias("use"),
        F.when(F.col("use_index") == FILE_USES.index("rejected"), F.col("page_count")).alias("stale_count"),
    )
