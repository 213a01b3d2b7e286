import pytest

from broadsheet.ads.ingest import listing
from broadsheet.errors import BroadsheetError
from tests.deliveries import build_alto, write_files


def list_kinds(source_uri):
    return [file["kind"] for file in listing.list_files(listing.build_root_entry(source_uri))]


def test_source_that_is_missing_on_the_worker_fails_the_listing(tmp_path):
    with pytest.raises(BroadsheetError, match="a worker cannot see"):
        list_kinds(str(tmp_path / "on-the-driver"))


def test_hidden_entries_are_listed_and_hidden_directories_are_not_entered(tmp_path):
    source_uri = write_files(tmp_path, {".DS_Store": "", ".git/1.xml": build_alto()})
    assert list_kinds(source_uri) == ["hidden", "hidden"]


def test_directories_beyond_the_task_limit_are_returned_unlisted(tmp_path, monkeypatch):
    monkeypatch.setattr(listing, "MAX_DIRECTORIES_PER_TASK", 2)
    source_uri = write_files(tmp_path, dict.fromkeys(("a/1.xml", "b/1.xml", "c/1.xml"), build_alto()))
    assert list_kinds(source_uri) == ["xml", "directory", "directory"]
