"""The plan of `ingest pages`: which of the discovered pages have changed, and the shard of each."""

from collections.abc import Iterator, Mapping

import pyarrow as pa
from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F

from broadsheet.ads.identity import content_hashes
from broadsheet.ads.shards import PAGES_PER_SHARD, PageShard
from broadsheet.workspace.workspace import Workspace
from spark_etl.ads import discovery
from spark_etl.ads.withdrawal import ShardPageIds
from spark_etl.dataframes import checkpoint_dataframe, flat_map_rows, repartition_for_tasks

MAX_TITLE_SLUG_LENGTH = 40
SHARD_HASH_LENGTH = 16

REFETCHED_SCHEMA = pa.schema({"page_id": pa.string(), "refetched_version": pa.string()})


def mark_changed_remote_pages(workspace: Workspace, plan: DataFrame) -> DataFrame:
    """Return `plan` with a new `version` for each unchanged page whose OCR or scan on a web server has changed."""

    def find_new_versions(row: ShardPageIds) -> Iterator[Mapping[str, str]]:
        shard = PageShard(workspace, row["shard"])
        for page_id, version in content_hashes.find_changed_remote_pages(shard, row["page_ids"]).items():
            yield {"page_id": page_id, "refetched_version": version}

    remote_pages = plan.where(F.col("is_unchanged") & ~F.col("is_in_other_collection") & discovery.has_remote_file())
    shards = checkpoint_dataframe(remote_pages.groupBy("shard").agg(F.collect_list("page_id").alias("page_ids")))
    shards = repartition_for_tasks(shards, shards.count(), items_per_task=1)
    changed_pages = checkpoint_dataframe(flat_map_rows(shards, find_new_versions, REFETCHED_SCHEMA))
    updated_columns = {
        "version": F.coalesce("refetched_version", "version"),
        "is_unchanged": F.col("is_unchanged") & F.col("refetched_version").isNull(),
    }
    return plan.join(changed_pages, "page_id", "left").withColumns(updated_columns).drop("refetched_version")


def apply_stored_ids(pages: DataFrame, stored_pages: DataFrame) -> DataFrame:
    """Return `pages` with the `page_id` under which their collection already stores their file.

    A page that was ingested without OCR is named after its scan, and keeps that id when its OCR file arrives.
    """
    stored_ids = stored_pages.select(
        "collection", discovery.get_file_uri().alias("file_uri"), F.col("page_id").alias("stored_id")
    )
    # The scan that was ingested may have become an alternate of a preferred rendition.
    scan_uri = F.explode(F.array_append("alternate_scan_uris", F.col("image_uri"))).alias("file_uri")
    stored_scans = pages.select("collection", "ocr_uri", scan_uri).join(stored_ids, ["collection", "file_uri"])
    ids_by_scan = stored_scans.groupBy("ocr_uri").agg(F.min("stored_id").alias("id_by_scan"))
    ids_by_ocr = stored_ids.toDF("collection", "ocr_uri", "id_by_ocr")
    pages = pages.join(ids_by_scan, "ocr_uri", "left").join(ids_by_ocr, ["collection", "ocr_uri"], "left")
    stored_id = F.coalesce("id_by_ocr", "id_by_scan", "page_id")
    # Two OCR files may share a scan, and only one can take its id.
    same_id = Window.partitionBy(stored_id).orderBy(stored_id != F.col("page_id"), "id_by_scan", "page_id")
    page_id = F.when(F.row_number().over(same_id) == 1, stored_id).otherwise(F.col("page_id"))
    return pages.withColumn("page_id", page_id).drop("id_by_ocr", "id_by_scan")


def plan_shards(pages: DataFrame, stored_pages: DataFrame) -> DataFrame:
    """Return `pages` with the columns `shard`, `is_unchanged`, `is_replacement` and `is_in_other_collection`.

    A stored page keeps its shard. New pages form new shards of at most `PAGES_PER_SHARD` pages of one collection,
    title and year.
    """
    listed_version = F.substring_index("version", content_hashes.VERSION_SEPARATOR, 1)
    stored_by_id = stored_pages.select("page_id", "shard", listed_version.alias("stored_version"))
    stored_by_file = stored_pages.select(
        discovery.get_file_uri().alias("ocr_uri"), F.col("collection").alias("stored_collection")
    )
    plan = pages.join(stored_by_id, "page_id", "left").join(stored_by_file, "ocr_uri", "left")
    # A file that was ingested under another collection stays in that collection.
    is_in_other_collection = F.coalesce(F.col("stored_collection") != F.col("collection"), F.lit(False))
    plan = plan.withColumns(
        {
            "is_in_other_collection": is_in_other_collection,
            "is_unchanged": F.col("version").eqNullSafe(F.col("stored_version")) | is_in_other_collection,
            "is_replacement": F.col("shard").isNotNull(),
            "year": F.year("issue_date"),
        }
    )
    group_columns = ("is_unchanged", "is_replacement", "collection", "title", "year")
    page_order = Window.partitionBy(*group_columns).orderBy("issue_date", "page_number", "page_id")
    plan = plan.withColumn("shard_index", F.floor((F.row_number().over(page_order) - 1) / PAGES_PER_SHARD))
    shard_page_ids = F.collect_list("page_id").over(Window.partitionBy(*group_columns, "shard_index"))
    plan = plan.withColumn("shard", F.coalesce("shard", _build_shard_name(shard_page_ids)))
    return plan.drop("stored_version", "stored_collection", "year", "shard_index")


def _build_shard_name(page_ids: Column) -> Column:
    """Return the name TITLE-YEAR-HASH of a new shard that contains `page_ids`. An empty title or year is omitted."""
    hyphenated_title = F.regexp_replace(F.lower("title"), "[^a-z0-9]+", "-")
    title_slug = F.btrim(F.left(hyphenated_title, F.lit(MAX_TITLE_SLUG_LENGTH)), F.lit("-"))
    page_ids_hash = F.left(F.sha2(F.concat_ws("\n", F.sort_array(page_ids)), 256), F.lit(SHARD_HASH_LENGTH))
    return F.concat_ws("-", F.nullif(title_slug, F.lit("")), F.col("year").cast("string"), page_ids_hash)


def group_changed_pages_by_shard(plan: DataFrame) -> DataFrame:
    """Return a row for each `shard` with new or changed `pages`. `ocr_uri` is the smallest one of those pages."""
    changed_pages = plan.where(~F.col("is_unchanged"))
    return changed_pages.groupBy("shard").agg(
        F.collect_list(F.struct("*")).alias("pages"), F.min("ocr_uri").alias("ocr_uri")
    )
