"""`label ads`: imports an areas file, and derives the ground truth of boxes from areas and from deliveries."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from typing import TypedDict, cast

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession, Window
from pyspark.sql import functions as F

from broadsheet import storage
from broadsheet.ads.ground_truth import box_labels, label_sources
from broadsheet.ads.ground_truth.area_imports import AreaImport
from broadsheet.ads.ground_truth.area_matches import ImageMatch, resolve_matches
from broadsheet.ads.ground_truth.area_reader import AreaFile
from broadsheet.ads.ground_truth.areas import AreaRow, build_page_annotations, read_finished_flags
from broadsheet.ads.ground_truth.image_names import EXACT_RANK, ImageNameIndex
from broadsheet.ads.ground_truth.label_origins import AREAS_ORIGIN, DELIVERY_ORIGIN
from broadsheet.ads.ground_truth.label_sources import Delivery, DeliveryAdCount
from broadsheet.ads.identity import scan_fingerprints
from broadsheet.ads.shards import PageShard
from broadsheet.annotation import selections
from broadsheet.errors import BroadsheetError
from broadsheet.progress import ProgressCallback, discard_progress
from broadsheet.tasks import ADS
from broadsheet.workspace import hashing, parquet
from broadsheet.workspace.records import PageRecord, RejectRecord
from broadsheet.workspace.schemas import AREAS_TABLE, BOX_GROUND_TRUTH_TABLE, LABEL_REJECTS_TABLE, PAGES_TABLE
from broadsheet.workspace.workspace import Workspace
from spark_etl.ads.page_tables import map_shards, read_pages
from spark_etl.dataframes import flat_map_rows
from spark_etl.session import open_spark_session, report_stage_progress


@dataclass(frozen=True)
class LabelSummary:
    """The result of `label ads`. The field names are the keys of --json.

    Each image of the areas file is counted in one of `matched_images`, `unfinished_images` and `rejected`.
    """

    pages: int  # Pages with at least one labelled box.
    ads: int  # This and the next three are box counts.
    editorial: int
    from_areas: int
    from_delivery: int
    corrected: int  # Pages that differ from the areas file and keep their later state.
    replaced: int  # Pages whose earlier areas the file replaced.
    pages_without_ocr: int  # Finished pages that have areas but no boxes. They are not counted in `pages`.
    ad_areas_without_ocr: int
    unfinished: int  # Mixed pages, which are excluded.
    audit: int  # Pages of the audit sample, which are excluded.
    deliveries_without_ads: list[str]  # Deliveries whose labels were excluded, as COLLECTION/TITLE.
    unused_deliveries: int  # Deliveries that mark advertisements, in a run that uses areas only.
    matched_images: int
    empty_images: int  # Matched images without a rectangle.
    renamed_images: int  # Matched images that match only after a tool's rename is reverted.
    first_rename: str | None
    unfinished_images: int
    skipped_annotations: dict[str, int]  # By reason.
    unmapped_categories: dict[str, int]  # Rectangle counts.
    rejected: int  # Images in the areas file.
    first_reject: str | None


class _LabelCounts(TypedDict):
    """The fields of `LabelSummary` that are counted per shard and summed."""

    pages: int
    ads: int
    editorial: int
    from_areas: int
    from_delivery: int
    corrected: int
    replaced: int
    unfinished: int
    pages_without_ocr: int
    ad_areas_without_ocr: int


COUNTS_SCHEMA = pa.schema(dict.fromkeys(_LabelCounts.__annotations__, pa.int64()))
MATCHES_SCHEMA = pa.schema(
    {"name": pa.string(), "page_id": pa.string(), "shard": pa.string(), "image_uri": pa.string(), "rank": pa.int32()}
)


@dataclass(frozen=True)
class _LabelInputs:
    """The inputs that every shard's task receives. See `AreaImport` and `box_labels.label_boxes`."""

    areas_by_page: Mapping[str, list[AreaRow]]
    timestamps: Mapping[str, datetime | None]
    overwrite: bool
    deliveries: set[Delivery]
    audit_page_ids: set[str]


def label_ads(
    workspace: Workspace,
    area_file: AreaFile | None = None,
    areas_uri: str = "",
    from_delivery: bool = False,
    progress: ProgressCallback = discard_progress,
    *,
    areas_only: bool = False,
    overwrite: bool = False,
) -> LabelSummary:
    """Store the areas of `area_file`, read from `areas_uri`, and rebuild truth/ads from all stored areas.

    Unless `areas_only` is set, the deliveries' labels are also used if `from_delivery` is set, if the last run used
    them, or if no page outside the audit sample is finished. `overwrite` is passed to `AreaImport`.

    Raises:
        BroadsheetError: If no image of `area_file` is usable, or the labels would lack a class. Nothing is written.
    """
    area_file = area_file or AreaFile()
    with (
        workspace.acquire_lease("tables"),
        open_spark_session(is_python_bound=True) as spark,
        report_stage_progress(spark, "Labelling boxes", progress),
    ):
        pages = read_pages(spark, workspace).localCheckpoint()
        matches, reject_reasons = _match_images(pages, area_file, areas_uri)
        areas_by_page = {match["page_id"]: area_file.areas[match["name"]] for match in matches}
        audit_page_ids = selections.read_selected_ids(workspace, ADS.name, selections.AUDIT)
        has_areas = bool((_list_finished_pages(workspace) | areas_by_page.keys()) - audit_page_ids)
        uses_delivery_labels = not areas_only and (
            from_delivery or not has_areas or label_sources.read_uses_delivery_labels(workspace)
        )
        deliveries_with_ads, deliveries_without_ads = _classify_deliveries(pages)
        inputs = _LabelInputs(
            areas_by_page=areas_by_page,
            timestamps={match["page_id"]: area_file.timestamps.get(match["name"]) for match in matches},
            overwrite=overwrite,
            deliveries=deliveries_with_ads if uses_delivery_labels else set(),
            audit_page_ids=audit_page_ids,
        )
        shard_names = _list_affected_shards(workspace, matches, inputs.deliveries)

        _check_both_classes(_label_shards(spark, workspace, shard_names, inputs, is_dry_run=True), has_areas)
        label_sources.write_uses_delivery_labels(workspace, uses_delivery_labels)
        counts = _label_shards(spark, workspace, shard_names, inputs, is_dry_run=False)
        if area_file.areas:
            _write_rejects(workspace, areas_uri, reject_reasons)

    renames = [f"{match['name']} to {match['page_id']}" for match in matches if match["rank"] != EXACT_RANK]
    excluded_deliveries = deliveries_without_ads if uses_delivery_labels else set()
    return LabelSummary(
        **counts,
        audit=len(audit_page_ids),
        deliveries_without_ads=sorted(f"{collection}/{title}" for collection, title in excluded_deliveries),
        unused_deliveries=len(deliveries_with_ads - inputs.deliveries),
        matched_images=len(matches),
        empty_images=sum(len(rows) == 1 for rows in areas_by_page.values()),
        renamed_images=len(renames),
        first_rename=min(renames, default=None),
        unfinished_images=area_file.unfinished_image_count,
        skipped_annotations=area_file.skipped_annotations,
        unmapped_categories=area_file.unmapped_categories,
        rejected=len(reject_reasons),
        first_reject=reject_reasons[0] if reject_reasons else None,
    )


def _match_images(pages: DataFrame, area_file: AreaFile, areas_uri: str) -> tuple[list[ImageMatch], list[str]]:
    """Return the matches of the images to import, and a reason for each rejected image."""
    if not area_file.areas:
        return [], []
    name_index = ImageNameIndex(area_file.areas)

    def list_matches(page: PageRecord) -> list[Mapping[str, object]]:
        return [{**page, "name": name, "rank": rank} for name, rank in name_index.find_names(page).items()]

    all_matches = flat_map_rows(pages, list_matches, MATCHES_SCHEMA)
    best_rank = F.min("rank").over(Window.partitionBy("name"))
    best_matches = all_matches.withColumn("best_rank", best_rank).where(F.col("rank") == F.col("best_rank"))
    match_columns = [F.min(column).alias(column) for column in ("rank", "page_id", "shard", "image_uri")]
    rows = best_matches.groupBy("name").agg(*match_columns, F.max("page_id").alias("other_page_id")).collect()
    if not rows:
        example_name = next(iter(area_file.areas))
        raise BroadsheetError(f"no image in {areas_uri}, such as {example_name}, matches the path of an ingested page")
    matches, reject_reasons = resolve_matches(area_file, [cast(ImageMatch, row.asDict()) for row in rows])
    if not matches:
        raise BroadsheetError(f"{areas_uri} has no usable image; {reject_reasons[0]}")
    return matches, area_file.rejects + reject_reasons


def _list_finished_pages(workspace: Workspace) -> set[str]:
    shards = [PageShard(workspace, name) for name in workspace.list_file_names(AREAS_TABLE)]
    page_ids = set()
    for finished_flags in storage.map_concurrently(read_finished_flags, shards):
        page_ids |= {page_id for page_id, is_finished in finished_flags.items() if is_finished}
    return page_ids


def _classify_deliveries(pages: DataFrame) -> tuple[set[Delivery], set[Delivery]]:
    """Return the deliveries that mark advertisements, and those that do not."""
    rows = pages.groupBy("collection", "title").agg(F.sum("source_ad_count").alias("source_ad_count")).collect()
    deliveries_with_ads = label_sources.find_deliveries_with_ads(cast(DeliveryAdCount, row.asDict()) for row in rows)
    all_deliveries = {(row["collection"], row["title"]) for row in rows}
    return deliveries_with_ads, all_deliveries - deliveries_with_ads


def _list_affected_shards(workspace: Workspace, matches: list[ImageMatch], deliveries: set[Delivery]) -> list[str]:
    """Return the names of the shards that have ground truth or may get some."""
    shard_names = {match["shard"] for match in matches}
    shard_names.update(workspace.list_file_names(AREAS_TABLE), workspace.list_file_names(BOX_GROUND_TRUTH_TABLE))
    if deliveries:
        shard_names.update(workspace.list_file_names(PAGES_TABLE))
    return sorted(shard_names)


def _label_shards(
    spark: SparkSession, workspace: Workspace, shard_names: list[str], inputs: _LabelInputs, *, is_dry_run: bool
) -> _LabelCounts:
    """Run `_label_shard` on each of `shard_names` in Spark tasks, and return the summed counts."""
    label_shard = partial(_label_shard, inputs=inputs, is_dry_run=is_dry_run)
    (sums,) = map_shards(spark, workspace, shard_names, label_shard, COUNTS_SCHEMA).groupBy().sum().collect()
    return cast(_LabelCounts, {name: total or 0 for name, total in zip(COUNTS_SCHEMA.names, sums, strict=True)})


def _label_shard(shard: PageShard, inputs: _LabelInputs, is_dry_run: bool) -> Iterator[_LabelCounts]:
    """Yield the counts of `shard`. Unless `is_dry_run`, store its imported areas and its ground truth."""
    area_import = AreaImport(shard, inputs.areas_by_page, inputs.timestamps, overwrite=inputs.overwrite)
    areas = area_import.merge(shard.read(AREAS_TABLE))
    ground_truth = box_labels.label_boxes(shard, areas, inputs.deliveries, inputs.audit_page_ids)
    ad_area_counts = box_labels.count_scan_only_ad_areas(shard, areas, inputs.audit_page_ids)
    annotations = build_page_annotations(areas)
    if not is_dry_run:
        area_import.store()
        scan_fingerprints.record_fingerprints(shard, area_import.imported_page_ids)
        scan_fingerprints.record_fingerprints(shard, set(annotations), overwrite=False)
        shard.write(BOX_GROUND_TRUTH_TABLE, ground_truth)
    ad_count = sum(ground_truth["label"].to_pylist())
    origin_counts = Counter(ground_truth["origin"].to_pylist())
    yield _LabelCounts(
        pages=len(ground_truth["page_id"].unique()),
        ads=ad_count,
        editorial=len(ground_truth) - ad_count,
        from_areas=origin_counts[AREAS_ORIGIN],
        from_delivery=origin_counts[DELIVERY_ORIGIN],
        corrected=len(area_import.kept_page_ids),
        replaced=len(area_import.replaced_page_ids),
        unfinished=sum(not annotation.finished for annotation in annotations.values()),
        pages_without_ocr=len(ad_area_counts),
        ad_areas_without_ocr=sum(ad_area_counts),
    )


def _check_both_classes(counts: _LabelCounts, has_areas: bool) -> None:
    """Raise `BroadsheetError` unless the labels include both advertisements and editorial matter."""
    if counts["ad_areas_without_ocr"]:  # The rest of such a page is editorial.
        return
    if not counts["pages"] and not has_areas:
        raise BroadsheetError(
            "there are no labels: no delivery marks an advertisement, so finish pages in `review`, or pass --areas FILE"
        )
    if not counts["ads"] or not counts["editorial"]:
        raise BroadsheetError(
            f"the labels have only one class ({counts['ads']:,} ads, {counts['editorial']:,} editorial boxes); "
            "a classifier needs both"
        )


def _write_rejects(workspace: Workspace, areas_uri: str, reasons: list[str]) -> None:
    """Replace the rejects file of the areas file `areas_uri`."""
    records = (RejectRecord(uri=areas_uri, stage="label", reason=reason) for reason in reasons)
    rows = parquet.build_table(records, LABEL_REJECTS_TABLE.schema)
    workspace.write_table(LABEL_REJECTS_TABLE, hashing.compute_digest(areas_uri), rows)
