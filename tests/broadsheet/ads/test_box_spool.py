import pyarrow as pa
import pytest

from benchmarks.training_memory import PAGES_PER_SHARD, write_labelled_pages
from broadsheet import storage
from broadsheet.ads.box_spool import spool_boxes
from broadsheet.ads.split import attach_boxes, read_labelled_pages


@pytest.fixture
def workspace(tmp_path):
    return write_labelled_pages(tmp_path / "workspace", PAGES_PER_SHARD + 2)


@pytest.fixture
def pages(workspace):
    """Pages whose order alternates between two shards."""
    all_pages = read_labelled_pages(workspace)
    return [all_pages[index] for index in (-1, 5, -2, 0)]


def test_spooled_pages_keep_their_order_and_boxes(workspace, pages, tmp_path):
    expected_tables = [page["boxes"] for page in attach_boxes(workspace, pages)]
    assert [page["read_boxes"]() for page in spool_boxes(workspace, pages, tmp_path)] == expected_tables


def test_spooled_boxes_are_not_held_in_memory(workspace, pages, tmp_path):
    initial_byte_count = pa.total_allocated_bytes()
    first_page, *_ = spool_boxes(workspace, pages, tmp_path)
    retained_byte_count = pa.total_allocated_bytes() - initial_byte_count
    assert retained_byte_count < first_page["read_boxes"]().nbytes


def test_spooled_labels_do_not_change_with_the_workspace(workspace, pages, tmp_path):
    first_page, *_ = spool_boxes(workspace, pages, tmp_path)
    storage.delete_directory(workspace.get_uri("truth"))
    assert sum(first_page["read_boxes"]()["label"].to_pylist()) == first_page["ad_box_count"]


def test_page_without_labelled_boxes_has_no_rows(workspace, pages, tmp_path):
    (page,) = spool_boxes(workspace, [pages[0] | {"labelled_box_count": 0}], tmp_path)
    assert page["read_boxes"]().num_rows == 0
