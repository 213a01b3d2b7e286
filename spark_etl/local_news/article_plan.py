"""Plans an ingest of articles: assigns ids, and decides whether each input row is new, a change or a conflict.

`broadsheet.local_news.ingest.merging` defines groups, and decides those with more than one member.
"""

from collections.abc import Iterable, Iterator
from itertools import batched

import pyarrow as pa
from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import from_arrow_schema

from broadsheet.local_news.ingest.articles import ROUNDED_ID_PATTERN, SOURCE_SCHEMA
from broadsheet.local_news.ingest.identity import MIN_DISTINCTIVE_TITLE_BYTES
from broadsheet.local_news.ingest.merging import DECISION_SCHEMA, ID_SUFFIX_PATTERN, merge_groups
from broadsheet.workspace import parquet
from broadsheet.workspace.schemas import ARTICLES_TABLE
from broadsheet.workspace.workspace import Workspace
from spark_etl.dataframes import checkpoint_dataframe

DECISION_BATCH_SIZE = 2000


def plan_articles(
    workspace: Workspace, rows: DataFrame, stored: DataFrame | None, id_prefix: str, trust_ids: bool
) -> DataFrame:
    """Return a row of `DECISION_SCHEMA` for each article in `rows`, and one for each rejected row.

    A row that is alone in its group, and new or identical to its stored version, is decided in Spark. Only the other
    groups go through Python, and only their stored articles are read in full.

    Args:
        workspace: The workspace that contains `stored`.
        rows: Rows of `INPUT_ROW_SCHEMA`, with `file`.
        stored: `article_id`, `version` and `shard` of each stored article, or None if there is none.
        id_prefix: Prepended to each id that the input gives.
        trust_ids: Whether rows with the same given id are one article, whatever their content.
    """
    if stored is not None:
        stored = stored.withColumn("group_id", _strip_id_suffix())
    rows = _assign_groups(rows, stored, id_prefix)
    rows = checkpoint_dataframe(_classify_rows(rows, stored))
    direct_decisions = rows.where("state is not null").select(
        F.coalesce("article_id", "group_id").alias("article_id"),
        *SOURCE_SCHEMA.names[1:],
        F.col("label").alias("source_label"),
        "state",
    )
    members = rows.where("state is null").select("group_id", *SOURCE_SCHEMA.names, "file", "row", "absent_columns")
    if stored is None:
        members = members.withColumn("shard", F.lit(None).cast("string"))
    else:
        stored_members = _read_articles(workspace, stored.join(members, "group_id", "left_semi"))
        members = members.unionByName(stored_members, allowMissingColumns=True)
    merge_decisions = checkpoint_dataframe(_merge_members(members, trust_ids))
    return direct_decisions.unionByName(merge_decisions, allowMissingColumns=True)


def compute_version(article_id: Column, source_label: Column) -> Column:
    """Hash an article's columns with the trusted label that its file gave. Stored tables depend on this."""
    columns = {name: F.col(name) for name in SOURCE_SCHEMA.names} | {"article_id": article_id, "label": source_label}
    hash_inputs = []
    for name, column in columns.items():
        # xxhash64 skips nulls, so the names distinguish rows that have the same value in different columns.
        hash_inputs += [F.lit(name), column]
    return F.xxhash64(*hash_inputs)


def compute_title_key() -> Column:
    """Hash the title without case, punctuation and a suffix such as " | Daily Post".

    A short or missing title is hashed with the publisher, so that it links no articles of different publishers. Stored
    models and tables depend on this.
    """
    normalized_title = F.regexp_replace(F.lower("title"), r"\s\|\s[^|]{1,40}$|[^\p{L}\p{N}\p{M}]+", "")
    publisher_key = F.xxhash64(F.coalesce("title", "snippet", "body"), "publisher")
    is_distinctive = F.octet_length(normalized_title) >= MIN_DISTINCTIVE_TITLE_BYTES
    return F.when(is_distinctive, F.xxhash64(normalized_title)).otherwise(publisher_key)


def _strip_id_suffix() -> Column:
    return F.regexp_replace("article_id", ID_SUFFIX_PATTERN, "")


def _derive_id(publisher_column: str, url_column: str, day: Column) -> Column:
    """Hash the publisher with the URL, or else with the title and `day`. Stored ids depend on this.

    Args:
        publisher_column: "publisher" or "fallback_publisher".
        url_column: "canonical_url", or "legacy_url" for the id that 0.6.0 derived.
        day: The day of publication as a string.
    """
    canonical_url = F.col(url_column)
    page_url = F.coalesce(F.regexp_replace("url", "(?i)^https?://(www\\.)?", ""), canonical_url)
    is_same_host = F.substring_index(page_url, "/", 1) == F.substring_index(canonical_url, "/", 1)
    preferred_url = F.when(is_same_host, canonical_url).otherwise(page_url)
    article_url = F.when(canonical_url.contains("/"), preferred_url)
    if url_column != "legacy_url":
        article_url = F.coalesce(article_url, F.when(canonical_url.rlike("[?#]"), canonical_url))
    title_and_day = F.concat_ws("\n", F.coalesce("title", "snippet", "body"), day)
    key = F.concat_ws("\n", "in_catalog", publisher_column, F.coalesce(article_url, title_and_day))
    return F.left(F.sha2(key, 256), F.lit(24))


def _assign_groups(rows: DataFrame, stored: DataFrame | None, id_prefix: str) -> DataFrame:
    """Add `group_id`, and make `article_id` null where the input gives no usable id."""
    rounded_id = F.when(F.col("article_id").rlike(ROUNDED_ID_PATTERN), F.col("article_id"))
    rows = rows.withColumn("rounded_id", rounded_id)
    rows = rows.withColumn("article_id", F.when(F.col("rounded_id").isNull(), F.concat(F.lit(id_prefix), "article_id")))
    day = F.to_date("published").cast("string")
    derived_id = _derive_id("publisher", "canonical_url", day)
    if stored is None:
        return rows.withColumn("group_id", F.coalesce(_strip_id_suffix(), derived_id))
    # An earlier ingest may have derived the id from a coarser URL, or without the publisher or the date.
    candidate_ids = [
        _derive_id(publisher_column, url_column, candidate_day)
        for publisher_column in ("publisher", "fallback_publisher")
        for url_column in ("canonical_url", "legacy_url")
        for candidate_day in (day, F.lit(None).cast("string"))
    ]
    exploded_ids = F.posexplode(F.array_distinct(F.array(*candidate_ids, "rounded_id"))).alias("priority", "group_id")
    candidates = rows.where("article_id is null").select("file", "row", exploded_ids)
    matches = candidates.join(stored.hint("shuffle_hash"), "group_id", "left_semi")
    stored_groups = matches.groupBy("file", "row").agg(F.min_by("group_id", "priority").alias("stored_group_id"))
    rows = rows.join(checkpoint_dataframe(stored_groups), ["file", "row"], "left")
    return rows.withColumn("group_id", F.coalesce(_strip_id_suffix(), "stored_group_id", derived_id))


def _classify_rows(rows: DataFrame, stored: DataFrame | None) -> DataFrame:
    """Add `state`: "new" or "unchanged" for a row that is alone in its group, and null if it must be merged."""
    is_only_member = F.count("*").over(Window.partitionBy("group_id")) == 1
    if stored is None:
        return rows.withColumn("state", F.when(is_only_member, "new"))
    stored_versions = stored.groupBy("group_id").agg(F.collect_list("version").alias("stored_versions"))
    rows = rows.join(stored_versions.hint("shuffle_hash"), "group_id", "left")
    rows = rows.withColumn("is_only_member", is_only_member)
    version = compute_version(F.coalesce("article_id", "group_id"), F.col("label"))
    state = F.when(F.col("stored_versions").isNull(), "new")
    state = state.when(F.array_contains("stored_versions", version), "unchanged")
    return rows.withColumn("state", F.when(F.col("is_only_member"), state))


def _read_articles(workspace: Workspace, keys: DataFrame) -> DataFrame:
    """Read the articles that `keys` identifies by `shard` and `article_id`. Add `group_id` and `source_label`."""

    def read_shard(shard_keys: pa.Table) -> pa.Table:
        shard = shard_keys["shard"][0].as_py()
        articles = workspace.read_table(ARTICLES_TABLE, shard)
        articles = parquet.filter_by_values(articles, "article_id", shard_keys["article_id"].to_pylist())
        return articles.append_column("shard", pa.repeat(shard, len(articles)))

    schema = from_arrow_schema(ARTICLES_TABLE.schema.append(pa.field("shard", pa.string())))
    articles = keys.select("shard", "article_id").groupBy("shard").applyInArrow(read_shard, schema)
    # A review changes `label` and not `version`, so the version still identifies the label that the file gave.
    labels = [F.lit(label).cast("byte") for label in (0, 1)]
    matches = [F.when(compute_version(F.col("article_id"), label) == F.col("version"), label) for label in labels]
    source_label = F.coalesce(*matches).alias("source_label")
    return articles.select(_strip_id_suffix().alias("group_id"), *SOURCE_SCHEMA.names, "shard", source_label)


def _merge_members(members: DataFrame, trust_ids: bool) -> DataFrame:
    """Apply `merge_groups` to `members`, the input rows and stored articles of the groups that need a merge."""

    def merge_partition(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for decisions in batched(merge_groups(batches, trust_ids), DECISION_BATCH_SIZE, strict=False):
            yield pa.RecordBatch.from_pylist(decisions, DECISION_SCHEMA)

    # Stored articles have a null `file`, which sorts first.
    ordered = members.repartition("group_id").sortWithinPartitions("group_id", "file", "row", "article_id")
    return ordered.mapInArrow(merge_partition, from_arrow_schema(DECISION_SCHEMA))
