"""The behaviour that all stores share."""

import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from broadsheet import storage
from broadsheet.errors import BroadsheetError, MissingFileError
from broadsheet.storage import s3_lease

SPECIAL_CHARACTER_PATH = "a b+ü%20/c#?.xml"


def test_overwriting_a_file_changes_its_content_and_version(root_uri):
    uri = f"{root_uri}/{SPECIAL_CHARACTER_PATH}"
    storage.write_file(uri, b"first")
    first_version = storage.get_version(uri)
    storage.write_file(uri, b"the second")
    assert storage.read_file(uri) == b"the second"
    assert storage.get_version(uri) not in (None, first_version)


@pytest.mark.parametrize(
    ("content", "limit", "expected"), [(b"abcde", 3, b"abc"), (b"abcde", -2, b"de"), (b"ab", -3, b"ab"), (b"", 3, b"")]
)
def test_limit_selects_the_first_or_last_bytes(root_uri, content, limit, expected):
    uri = f"{root_uri}/{SPECIAL_CHARACTER_PATH}"
    storage.write_file(uri, content)
    assert storage.read_file(uri, limit) == expected


def test_walk_lists_nested_and_empty_files(root_uri):
    nested_uri = f"{root_uri}/{SPECIAL_CHARACTER_PATH}"
    storage.write_file(nested_uri, b"content")
    storage.write_file(f"{root_uri}/empty", b"")
    assert list(storage.walk_files(root_uri)) == [nested_uri, f"{root_uri}/empty"]


def test_deleting_a_directory_deletes_nested_files(root_uri):
    uri = f"{root_uri}/{SPECIAL_CHARACTER_PATH}"
    storage.write_file(uri, b"content")
    storage.write_file(f"{root_uri}/empty", b"")
    storage.delete_directory(root_uri)
    assert list(storage.walk_files(root_uri)) == []
    assert storage.get_version(uri) is None
    with pytest.raises(MissingFileError):
        storage.read_file(uri)


def test_concurrent_updates_are_all_applied(root_uri):
    uri = f"{root_uri}/log"

    def append_four_bytes(_):
        storage.update_file(uri, lambda data: (data or b"") + os.urandom(4))

    with ThreadPoolExecutor(4) as executor:
        list(executor.map(append_four_bytes, range(12)))
    assert len(storage.read_file(uri)) == 12 * 4


def test_lease_excludes_other_jobs_until_it_is_released(root_uri, monkeypatch):
    monkeypatch.setattr(s3_lease, "LEASE_SECONDS", 3.0)
    store = storage.get_store(root_uri)
    uri = f"{root_uri}/lock"
    with store.acquire_lease(uri), pytest.raises(BroadsheetError, match="another job"), store.acquire_lease(uri):
        pass
    with store.acquire_lease(uri):
        pass


def test_lease_of_a_dead_job_expires(root_uri, monkeypatch):
    monkeypatch.setattr(s3_lease, "LEASE_SECONDS", 1.0)
    storage.write_file(f"{root_uri}/lock", b"written by a dead job")
    with storage.get_store(root_uri).acquire_lease(f"{root_uri}/lock"):
        storage.write_file(f"{root_uri}/result", b"done")
    assert storage.read_file(f"{root_uri}/result") == b"done"
