from broadsheet.ads.ground_truth.areas import PageAnnotation
from broadsheet.ads.ground_truth.box_labels import label_boxes
from broadsheet.ads.shards import PageShard
from broadsheet.workspace.parquet import build_table
from broadsheet.workspace.schemas import AREAS_TABLE, BOXES_TABLE, PAGES_TABLE
from broadsheet.workspace.workspace import Workspace


def test_a_mixed_page_gets_no_delivery_labels(tmp_path):
    shard = PageShard(Workspace(str(tmp_path)), "shard")
    page_ids = ("mixed", "unannotated")
    pages = [{"page_id": page_id, "collection": "post", "title": "Post", "box_count": 1} for page_id in page_ids]
    boxes = [{"page_id": page_id, "source_label": "ad"} for page_id in page_ids]
    areas = [row | {"page_id": "mixed"} for row in PageAnnotation(finished=False).to_rows()]
    shard.write(PAGES_TABLE, build_table(pages, PAGES_TABLE.schema))
    shard.write(BOXES_TABLE, build_table(boxes, BOXES_TABLE.schema))

    ground_truth = label_boxes(shard, build_table(areas, AREAS_TABLE.schema), {("post", "Post")}, audit_page_ids=())

    assert ground_truth["page_id"].to_pylist() == ["unannotated"]
