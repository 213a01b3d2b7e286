import pytest

from broadsheet.ads.ground_truth.label_sources import find_deliveries_with_ads, read_uses_delivery_labels
from broadsheet.workspace.parquet import build_table
from broadsheet.workspace.schemas import BOX_GROUND_TRUTH_TABLE
from broadsheet.workspace.workspace import Workspace


@pytest.mark.parametrize(("origin", "expected"), [("delivery", True), ("areas", False)])
def test_label_sources_of_release_0_6_come_from_the_stored_labels(tmp_path, origin, expected):
    workspace = Workspace(str(tmp_path))
    ground_truth = build_table([{"origin": origin}], BOX_GROUND_TRUTH_TABLE.schema)
    workspace.write_table(BOX_GROUND_TRUTH_TABLE, "shard", ground_truth)
    assert read_uses_delivery_labels(workspace) == expected


def test_a_delivery_marks_ads_if_any_of_its_pages_does():
    pages = [
        {"collection": "library", "title": "Post", "source_ad_count": 0},
        {"collection": "library", "title": "Post", "source_ad_count": 2},
        {"collection": "library", "title": "Herald", "source_ad_count": 0},
        {"collection": "vendor", "title": "Post", "source_ad_count": 0},
    ]
    assert find_deliveries_with_ads(pages) == {("library", "Post")}
