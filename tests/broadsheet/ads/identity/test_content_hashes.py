"""The comparison of scans on a web server, which `ingest pages --refetch` makes."""

import numpy as np
import pytest

from broadsheet.ads.identity.content_hashes import find_changed_remote_pages
from broadsheet.ads.ingest.shard_writer import write_pages
from broadsheet.ads.page_cache import ShardCache
from broadsheet.ads.shards import PageShard
from broadsheet.workspace.workspace import Workspace
from tests.deliveries import encode_image, write_files
from tests.page_contents import build_discovered_page, build_ocr, build_scan
from tests.page_shards import list_cache_files
from tests.servers import serve_directory


def write_scan(directory, seed):
    write_files(directory, {"page.png": encode_image(build_scan(seed), "PNG")})


def write_page(shard, **fields):
    write_pages(shard, [build_discovered_page("page", **fields)], shard.workspace.issue_fencing_token())


def refetch_page(shard):
    """Store the page's new version as an ingest does, and return whether it has one."""
    (page,) = shard.read_pages()
    new_versions = find_changed_remote_pages(shard, ["page"])
    if new_versions:
        write_page(shard, ocr_uri=page["ocr_uri"], image_uri=page["image_uri"], version=new_versions["page"])
    return bool(new_versions)


@pytest.fixture(params=["local OCR", "remote OCR"])
def shard(tmp_path, request):
    """A shard of one page whose scan is on a server."""
    write_files(tmp_path, {"page.xml": build_ocr(1)})
    write_scan(tmp_path, 1)
    shard = PageShard(Workspace(str(tmp_path / "workspace")), "shard")
    shard.workspace.create()
    with serve_directory(tmp_path) as url:
        ocr_directory = url if request.param == "remote OCR" else tmp_path
        write_page(shard, ocr_uri=f"{ocr_directory}/page.xml", image_uri=f"{url}/page.png")
        yield shard


def test_unchanged_scan_counts_as_changed_only_until_it_has_a_hash(shard):
    assert [refetch_page(shard), refetch_page(shard)] == [True, False]


def test_changed_scan_loses_its_cached_image(shard, tmp_path):
    refetch_page(shard)
    cache = ShardCache(shard, "key")
    cache.add_image(shard.read_pages()[0]["version"], np.zeros((1, 2, 2, 1), np.uint8))
    cache.save()
    assert list_cache_files(shard.workspace) == [cache.uri]
    write_scan(tmp_path, 2)
    assert refetch_page(shard)
    assert list_cache_files(shard.workspace) == []


def test_scan_that_the_server_refuses_is_unchanged(shard, tmp_path):
    refetch_page(shard)
    (tmp_path / "page.png").unlink()
    assert not refetch_page(shard)
