"""Whether the deliveries' own labels are a source of ground truth, and which deliveries qualify."""

import json
from collections.abc import Iterable
from typing import TypedDict

from broadsheet import storage
from broadsheet.ads.ground_truth.label_origins import DELIVERY_ORIGIN
from broadsheet.workspace.schemas import BOX_GROUND_TRUTH_TABLE
from broadsheet.workspace.workspace import Workspace

SOURCES_FILE = "truth/ads-sources.json"

type Delivery = tuple[str, str | None]  # A collection and a title.


class DeliveryAdCount(TypedDict):
    """The number of boxes that a delivery labels as advertisements, on one page or summed over several."""

    collection: str
    title: str | None
    source_ad_count: int


def get_delivery(row: DeliveryAdCount) -> Delivery:
    """Return the delivery of `row`, which may be a page's record."""
    return row["collection"], row["title"]


def find_deliveries_with_ads(ad_counts: Iterable[DeliveryAdCount]) -> set[Delivery]:
    """Return the deliveries that label at least one box as an advertisement.

    The labels of the other deliveries are unusable, because such a delivery may file every box as an article.
    """
    return {get_delivery(row) for row in ad_counts if row["source_ad_count"]}


def read_uses_delivery_labels(workspace: Workspace) -> bool:
    """Return whether the last `label ads` run used the deliveries' labels."""
    uri = workspace.get_uri(SOURCES_FILE)
    if storage.get_version(uri):
        return bool(json.loads(storage.read_file(uri))["from_delivery"])

    def has_delivery_labels(shard_name: str) -> bool:
        ground_truth = workspace.read_table(BOX_GROUND_TRUTH_TABLE.select("origin"), shard_name)
        return DELIVERY_ORIGIN in ground_truth["origin"].to_pylist()

    # Release 0.6.0 did not write SOURCES_FILE.
    return any(storage.map_concurrently(has_delivery_labels, workspace.list_file_names(BOX_GROUND_TRUTH_TABLE)))


def write_uses_delivery_labels(workspace: Workspace, uses_delivery_labels: bool) -> None:
    """Record for the next `label ads` run whether this run uses the deliveries' labels."""
    storage.write_file(workspace.get_uri(SOURCES_FILE), json.dumps({"from_delivery": uses_delivery_labels}).encode())
