"""Reads pages as the items that people annotate."""

from collections.abc import Collection
from functools import cache, partial
from itertools import chain
from typing import TYPE_CHECKING, override

import numpy as np
import pyarrow as pa

from broadsheet import storage
from broadsheet.ads.ground_truth.areas import PageAnnotation, build_page_annotations, compute_ad_mask
from broadsheet.ads.ground_truth.label_sources import Delivery, find_deliveries_with_ads, get_delivery
from broadsheet.ads.identity.box_ids import parse_ocr_hash
from broadsheet.ads.imaging.geometry import get_rectangles
from broadsheet.ads.shards import PageShard, split_by_page
from broadsheet.ads.thresholds import count_words
from broadsheet.annotation.items import EVALUATION_SCHEMA, Item, ItemStore
from broadsheet.predictions.store import PredictionStore
from broadsheet.tasks import ADS
from broadsheet.workspace import parquet
from broadsheet.workspace.catalog import CatalogEntry
from broadsheet.workspace.records import PageRecord
from broadsheet.workspace.schemas import (
    AD,
    AREAS_TABLE,
    BOX_GROUND_TRUTH_TABLE,
    BOX_PREDICTIONS_TABLE,
    BOXES_TABLE,
    PAGES_TABLE,
)

if TYPE_CHECKING:
    from broadsheet.ads.split import HashedPage, TrainingPageIndex

TABLES = (PAGES_TABLE, BOXES_TABLE, AREAS_TABLE, BOX_GROUND_TRUTH_TABLE)
_UNKNOWN_LABEL = -1


class PageItemStore(ItemStore):
    """The item is a page, and its rows are its boxes."""

    TASK = ADS.name
    TABLE = PAGES_TABLE
    GROUP_COLUMN = "title"
    DATE_COLUMN = "issue_date"
    IS_GROUPED_BY_TITLE = True

    @override
    def list_items(self, shard: str) -> list[Item]:
        state_by_page = {page_id: annotation.state for page_id, annotation in self.read_annotations(shard).items()}
        columns = "page_id", "title", "issue_date", "page_number", "box_count", "ocr_uri"
        return [
            Item(
                id=page["page_id"],
                shard=shard,
                group=page["title"],
                title=page["title"],
                day=page["issue_date"],
                name=page["page_number"],
                empty=not page["box_count"],
                annotatable=page["ocr_uri"] is None,
                state=state_by_page.get(page["page_id"]),
            )
            for page in self.read_shard(shard, *columns).to_pylist()
        ]

    @override
    def list_annotated_shards(self) -> list[str]:
        return self.workspace.list_file_names(AREAS_TABLE)

    def read_annotations(self, shard: str) -> dict[str, PageAnnotation]:
        """Return the annotation of each annotated page of `shard`, by page id."""
        return build_page_annotations(self.workspace.read_table(AREAS_TABLE, shard))

    def read_with_scores(self, predictions: PredictionStore | None, shard: str) -> pa.Table:
        """Return the boxes of `shard` in stored order, with a column `score` that is null for an unscored box."""
        boxes = self.workspace.read_table(BOXES_TABLE, shard)
        if predictions is None:
            scores = BOX_PREDICTIONS_TABLE.schema.empty_table()
        else:
            page_shard = PageShard(self.workspace, shard)
            scores = predictions.read_file(page_shard.get_prediction_file_name(page_shard.read_pages("version")))
        return boxes.append_column("score", parquet.lookup_column(boxes["box_id"], scores, "score"))

    @override
    def read_evaluation_rows(self, predictions: PredictionStore, shard: str) -> pa.Table:
        import pyarrow.compute as pc

        boxes = self.read_with_scores(predictions, shard)
        columns = {
            "id": boxes["page_id"],
            "score": boxes["score"],
            "truth": _compute_annotation_labels(boxes, self.read_annotations(shard)),
            "weak": pc.equal(boxes["source_label"], AD),
            "text": boxes["text"],
        }
        return pa.table(columns).cast(EVALUATION_SCHEMA).filter(boxes["score"].is_valid())

    @override
    def find_ids_without_weak_labels(self, shards: Collection[str], entries: Collection[CatalogEntry]) -> set[str]:
        """Return the pages whose delivery marks no advertisement in any shard, which `label ads` skips too."""
        page_lists = storage.map_concurrently(partial(_read_ad_counts, self), shards)
        pages = list(chain.from_iterable(page_lists))
        deliveries = find_deliveries_with_ads(pages)
        undecided_titles = {page["title"] for page in pages if get_delivery(page) not in deliveries}
        title_entries = [entry for entry in entries if entry.group in undecided_titles]
        deliveries.update(*storage.map_concurrently(partial(_read_deliveries_with_ads, self), title_entries))
        return {page["page_id"] for page in pages if get_delivery(page) not in deliveries}

    @override
    def find_trained_ids(self, shard: str, item_ids: Collection[str], training_set: TrainingPageIndex) -> set[str]:
        boxes = self.workspace.read_table(BOXES_TABLE.select("page_id", "box_id"), shard)
        ocr_hash_by_page = {
            page_id: parse_ocr_hash(page_id, page_boxes["box_id"][0].as_py())
            for page_id, page_boxes in split_by_page(boxes).items()
        }
        pages: list[HashedPage] = [
            {**page, "ocr_hash": ocr_hash_by_page.get(page["page_id"], "")}
            for page in PageShard(self.workspace, shard).read_pages()
            if page["page_id"] in item_ids
        ]
        return {page["page_id"] for page in pages if page in training_set}

    @override
    def compute_row_weights(self, rows: pa.Table) -> dict[str, np.ndarray]:
        return {**super().compute_row_weights(rows), "words": count_words_per_row(rows)}


def count_words_per_row(rows: pa.Table) -> np.ndarray:
    """Return the word count of the column `text` for each of `rows`."""
    return np.array([count_words(text) for text in rows["text"].to_pylist()], int)


def _read_ad_counts(items: PageItemStore, shard: str) -> list[PageRecord]:
    return PageShard(items.workspace, shard).read_pages("page_id", "collection", "title", "source_ad_count")


@cache  # `entry` includes the version of the shard's file, so a changed shard is read again.
def _read_deliveries_with_ads(items: PageItemStore, entry: CatalogEntry) -> set[Delivery]:
    return find_deliveries_with_ads(_read_ad_counts(items, entry.shard))


def _compute_annotation_labels(boxes: pa.Table, annotations: dict[str, PageAnnotation]) -> pa.Array:
    """Return the label of each box according to its page's annotation, or null if that is absent or unfinished."""
    labels_by_page = [np.empty(0, np.int8)]
    for page_id, page_boxes in split_by_page(boxes).items():
        annotation = annotations.get(page_id)
        if annotation and annotation.finished:
            labels_by_page.append(compute_ad_mask(get_rectangles(page_boxes), annotation.ads))
        else:
            labels_by_page.append(np.full(len(page_boxes), _UNKNOWN_LABEL))
    labels = np.concatenate(labels_by_page).astype(np.int8)
    return pa.array(labels, mask=labels == _UNKNOWN_LABEL)
