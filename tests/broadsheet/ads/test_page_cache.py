import os
import shutil
from pathlib import Path

import numpy as np
import pytest

from broadsheet import storage
from broadsheet.ads import page_cache
from broadsheet.ads.identity.withdrawn import withdraw_pages
from broadsheet.ads.page_cache import ShardCache
from broadsheet.ads.predictions import PagePredictionStore
from broadsheet.errors import BroadsheetError
from broadsheet.workspace.status import get_status
from broadsheet.workspace.workspace import Workspace
from tests.page_shards import list_cache_files, write_scanned_pages

VERSIONS = ["a1", "b2", "c3"]


@pytest.fixture
def shard(tmp_path):
    return write_scanned_pages(Workspace(str(tmp_path / "workspace")), tmp_path / "source", {"a": 1, "b": 2, "c": 3})


def create_image(version):
    return np.random.default_rng(list(version.encode())).integers(0, 256, (1, 32, 16, 1), np.uint8)


def create_cache(shard, versions=VERSIONS, key="key"):
    cache = ShardCache(shard, key)
    for version in versions:
        cache.add_image(version, create_image(version))
    return cache


def list_cached_versions(shard, key="key", load=True):
    """Return the versions that are cache hits, after asserting that each has its own image."""
    cache = ShardCache(shard, key)
    if load:
        cache.load()
    images = {version: image for version in VERSIONS if (image := cache.read_image(version)) is not None}
    for version, image in images.items():
        np.testing.assert_array_equal(image, create_image(version))
    return list(images)


def raise_storage_error(uri, *arguments):
    raise BroadsheetError(f"cannot write {uri}: Read-only file system")


@pytest.mark.parametrize("load", [True, False])
def test_later_images_are_merged_into_the_file_of_the_shard(shard, load):
    create_cache(shard, ["b2"]).save()
    create_cache(shard, ["a1", "c3"]).save()
    assert list_cached_versions(shard, load=load) == VERSIONS
    assert len(list_cache_files(shard.workspace)) == 1


@pytest.mark.parametrize("load", [True, False])
def test_cache_works_on_s3(bucket, tmp_path, load):
    shard = write_scanned_pages(Workspace(bucket), tmp_path, {"a": 1, "b": 2, "c": 3})
    assert list_cached_versions(shard, load=load) == []
    create_cache(shard).save()
    assert list_cached_versions(shard, load=load) == VERSIONS


def test_index_longer_than_the_first_read_is_read_whole(shard, monkeypatch):
    create_cache(shard).save()
    monkeypatch.setattr(page_cache, "INDEX_READ_BYTES", 20)
    assert list_cached_versions(shard, load=False) == VERSIONS


@pytest.mark.parametrize("load", [True, False])
@pytest.mark.parametrize(
    ("damage", "expected_versions"),
    [
        (lambda data: b"", []),
        (lambda data: bytes(len(data)), []),
        (lambda data: data.replace(b'"a1"', b'"c3"'), []),
        (lambda data: data[:-1], ["a1", "b2"]),
        (lambda data: data[:-9] + bytes([data[-9] ^ 1]) + data[-8:], ["a1", "b2"]),
    ],
    ids=["empty", "zeroed", "changed index", "truncated", "flipped bit"],
)
def test_damaged_entries_are_cache_misses(shard, damage, expected_versions, load):
    cache = create_cache(shard)
    cache.save()
    Path(cache.uri).write_bytes(damage(Path(cache.uri).read_bytes()))
    assert list_cached_versions(shard, load=load) == expected_versions


def test_reader_with_an_outdated_index_returns_no_image_of_another_page(shard):
    create_cache(shard).save()
    reader = ShardCache(shard, "key")
    reader.read_image("a1")
    withdraw_pages(shard, ["a"])
    assert reader.read_image("b2") is None
    np.testing.assert_array_equal(reader.read_image("b2"), create_image("b2"))


def test_ingesting_a_changed_scan_removes_only_its_entry(shard, tmp_path):
    create_cache(shard).save()
    write_scanned_pages(shard.workspace, tmp_path / "source", {"b": 9})
    assert list_cached_versions(shard) == ["a1", "c3"]


def test_withdrawn_page_leaves_the_cache_of_every_preprocessing(shard):
    for key in ("small", "large"):
        create_cache(shard, key=key).save()
    withdraw_pages(shard, ["b"])
    assert list_cached_versions(shard, "small") == ["a1", "c3"]
    assert list_cached_versions(shard, "large") == ["a1", "c3"]
    withdraw_pages(shard, ["a", "c"])
    assert list_cache_files(shard.workspace) == []


def test_page_that_is_withdrawn_just_before_the_write_leaves_the_cache(shard, monkeypatch):
    cache = create_cache(shard)

    def withdraw_and_write(uri, data):
        monkeypatch.undo()
        withdraw_pages(shard, ["b"])
        storage.write_file(uri, data)

    monkeypatch.setattr(storage, "write_file", withdraw_and_write)
    cache.save()
    assert list_cached_versions(shard) == ["a1", "c3"]


def test_file_that_cannot_be_rewritten_is_deleted_or_reported(shard, monkeypatch):
    create_cache(shard).save()
    monkeypatch.setattr(storage, "write_file", raise_storage_error)
    with monkeypatch.context() as patch:
        patch.setattr(storage, "delete_file", raise_storage_error)
        with pytest.raises(BroadsheetError, match="delete that file or make it writable"):
            ShardCache(shard, "key").retain_entries(["a1"])
    ShardCache(shard, "key").retain_entries(["a1"])
    assert list_cache_files(shard.workspace) == []


def test_cache_does_not_use_the_reserved_space_of_a_disk(shard, monkeypatch):
    usage = shutil.disk_usage(shard.workspace.root)._replace(total=10**9, free=4 * 10**7)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage)
    assert "50,000,000 are reserved" in create_cache(shard).save()
    assert list_cache_files(shard.workspace) == []


def test_status_reports_the_size_of_the_cache(shard):
    assert get_status(shard.workspace).page_cache_bytes == 0
    cache = create_cache(shard)
    cache.save()
    assert get_status(shard.workspace).page_cache_bytes == Path(cache.uri).stat().st_size


def test_only_abandoned_temporary_files_are_deleted(shard):
    directory = Path(shard.workspace.get_uri("page_cache", "key"))
    directory.mkdir(parents=True)
    for name in (".abandoned.tmp", ".recent.tmp", "shard.images"):
        (directory / name).touch()
    for name in (".abandoned.tmp", "shard.images"):
        os.utime(directory / name, (0, 0))
    PagePredictionStore(shard.workspace, "model", "id").delete_stale_files([])
    assert sorted(path.name for path in directory.iterdir()) == [".recent.tmp", "shard.images"]
