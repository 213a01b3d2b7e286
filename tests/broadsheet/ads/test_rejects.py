import pytest

from broadsheet.ads.ingest.sources import Source, save_source
from broadsheet.ads.rejects import build_scan_reject
from broadsheet.errors import BroadsheetError, MissingFileError
from broadsheet.workspace.workspace import Workspace
from tests.deliveries import write_files


@pytest.fixture
def empty_workspace(tmp_path):
    return Workspace(str(tmp_path / "workspace"))


@pytest.fixture
def page(tmp_path, empty_workspace):
    """A page whose source is recorded in the workspace, and no longer exists."""
    source_uri = str(tmp_path / "old")
    save_source(empty_workspace, Source("post", source_uri))
    return {"page_id": "post/1", "collection": "post", "source": source_uri, "image_uri": f"{source_uri}/1.jpg"}


def test_a_missing_source_fails_the_job(empty_workspace, page):
    with pytest.raises(BroadsheetError, match="old is missing"):
        build_scan_reject(empty_workspace, page, "score", MissingFileError("absent"))


def test_a_page_that_is_missing_from_a_moved_source_is_rejected(tmp_path, empty_workspace, page):
    save_source(empty_workspace, Source("post", write_files(tmp_path / "new", {"2.jpg": b""})))
    reject = build_scan_reject(empty_workspace, page, "score", MissingFileError("absent"))
    assert reject["reason"] == "absent"
