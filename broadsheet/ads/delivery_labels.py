"""Presents the deliveries' own labels as predictions, so that `export` and `search` work without a model."""

from dataclasses import dataclass
from itertools import chain
from typing import override

import pyarrow as pa
import pyarrow.compute as pc

from broadsheet import storage
from broadsheet.ads.ground_truth.label_sources import Delivery, find_deliveries_with_ads, get_delivery
from broadsheet.ads.predictions import PagePredictionStore
from broadsheet.ads.shards import PageShard
from broadsheet.predictions.store import ShardInfo, get_shard_name
from broadsheet.workspace import parquet
from broadsheet.workspace.records import PageRecord
from broadsheet.workspace.schemas import AD, BOXES_TABLE, PAGES_TABLE
from broadsheet.workspace.workspace import Workspace

DELIVERY_NAME = "delivery"
UNLABELLED_REASON = "the delivery has no labels for this page; score it with a model"
_PAGE_COLUMNS = ("page_id", "collection", "title", "ocr_uri")


@dataclass(frozen=True)
class DeliveryLabelStore(PagePredictionStore):
    """A read-only store in which a box scores 1 if its delivery labels it as an advertisement, and otherwise 0.

    A page is rejected if none of its boxes has a label and its delivery labels no advertisement on any page.
    """

    deliveries_with_ads: frozenset[Delivery]

    @classmethod
    def open(cls, workspace: Workspace) -> DeliveryLabelStore:
        """Return the store of `workspace`. This reads every shard of the pages table."""

        def read_ad_counts(shard: str) -> list[PageRecord]:
            return PageShard(workspace, shard).read_pages("collection", "title", "source_ad_count")

        ad_counts = storage.map_concurrently(read_ad_counts, workspace.list_file_names(PAGES_TABLE))
        return cls(workspace, DELIVERY_NAME, "", frozenset(find_deliveries_with_ads(chain.from_iterable(ad_counts))))

    @property
    @override
    def description(self) -> str:
        return self.name

    @override
    def list_unprocessed_shards(self, shards: list[ShardInfo]) -> list[ShardInfo]:
        return []

    @override
    def read_file(self, file_name: str) -> pa.Table:
        boxes, unlabelled_pages = self._read_shard(file_name)
        boxes = parquet.filter_by_values(boxes, "page_id", [page["page_id"] for page in unlabelled_pages], keep=False)
        is_ad = pc.equal(boxes["source_label"], AD).fill_null(False)
        return boxes.select(["box_id", "page_id"]).append_column("score", is_ad.cast(pa.float32()))

    @override
    def read_rejects(self, file_name: str) -> pa.Table:
        _, unlabelled_pages = self._read_shard(file_name)
        rejects = (
            {"page_id": page["page_id"], "uri": page["ocr_uri"], "stage": "export", "reason": UNLABELLED_REASON}
            for page in unlabelled_pages
        )
        return parquet.build_table(rejects, self.reject_table.schema)

    def _read_shard(self, file_name: str) -> tuple[pa.Table, list[PageRecord]]:
        """Return the labels of the shard's boxes, and its pages that have no usable labels."""
        shard = PageShard(self.workspace, get_shard_name(file_name))
        boxes = shard.read(BOXES_TABLE.select("box_id", "page_id", "source_label"))
        labelled_ids = set(boxes["page_id"].filter(boxes["source_label"].is_valid()).unique().to_pylist())
        return boxes, [
            page
            for page in shard.read_pages(*_PAGE_COLUMNS)
            if page["page_id"] not in labelled_ids and get_delivery(page) not in self.deliveries_with_ads
        ]


def is_delivery_name(workspace: Workspace, name: str) -> bool:
    """Return whether `name` denotes the deliveries' labels. A stored model of that name takes precedence."""
    return name == DELIVERY_NAME and not storage.list_directory(workspace.get_uri("models", name))
