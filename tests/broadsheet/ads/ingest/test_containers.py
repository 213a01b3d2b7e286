"""Discovery of pages inside ZIP and TAR files."""

import os
import tarfile

import pytest

from broadsheet import storage
from broadsheet.ads.imaging import scans
from broadsheet.storage import container_readers
from broadsheet.storage.s3 import S3Store
from tests.deliveries import build_alto, build_container, build_mets, discover_pages, encode_image, write_files

EXTENSIONS = ["zip", "tar", "tar.gz", "tar.bz2", "tar.xz"]
BAGIT_FILES = {
    "bagit.txt": "BagIt-Version: 1.0",
    "data/mets.xml": build_mets([["alto/1.xml", "scans/é 1.jpg"]]),
    "data/alto/1.xml": build_alto(),
    "data/scans/é 1.jpg": encode_image(),
    "__MACOSX/data/._1.xml": "?",
}


@pytest.mark.parametrize("extension", EXTENSIONS)
def test_container_gives_the_same_page_as_a_directory(tmp_path, extension):
    members = {f"./{name}": content for name, content in BAGIT_FILES.items()}
    write_files(tmp_path, {f"bag.{extension}": build_container(members, extension)})
    pages, rejects = discover_pages(tmp_path / f"bag.{extension}")
    directory_pages, _ = discover_pages(write_files(tmp_path / "bag", BAGIT_FILES))
    assert list(pages) == ["c/data/alto/1"]
    assert rejects == {}
    page = pages["c/data/alto/1"]
    for key in ("title", "issue_date", "boxes"):
        assert page[key] == directory_pages["c/data/alto/1"][key]
    assert storage.read_file(page["image_uri"]) == encode_image()


@pytest.mark.parametrize("extension", ["zip", "tar"])
def test_scan_is_read_from_s3_without_downloading_its_container(bucket, extension, monkeypatch):
    members = {"a.tif": os.urandom(3 << 20), "b.jpg": encode_image(), "c.tif": os.urandom(3 << 20)}
    storage.write_file(f"{bucket}/a.{extension}", build_container(members, extension))
    read_sizes = []
    read_file = S3Store.read_file

    def record_read(*arguments, **options):
        data = read_file(*arguments, **options)
        read_sizes.append(len(data))
        return data

    monkeypatch.setattr(S3Store, "read_file", record_read)
    assert scans.load_scan(f"{bucket}/a.{extension}!/b.jpg", 400).size == (200, 400)
    assert 0 < sum(read_sizes) < 300_000


@pytest.mark.parametrize("extension", EXTENSIONS)
def test_truncated_container_is_rejected_and_other_files_are_read(tmp_path, extension):
    data = build_container({"1.xml": build_alto(), "noise.txt": os.urandom(50_000), "2.xml": build_alto()}, extension)
    pages, rejects = discover_pages(write_files(tmp_path, {f"a.{extension}": data[:30_000], "3.xml": build_alto()}))
    assert "c/3" in pages
    assert "c/a/2" not in pages
    assert "file is damaged" in rejects[f"a.{extension}"]


@pytest.mark.parametrize("field_offset", [28, 30, 32], ids=["name", "extra", "comment"])
def test_zip_whose_corrupt_length_field_hides_a_member_is_rejected(tmp_path, field_offset):
    data = bytearray(build_container({"1.xml": build_alto(), "2.xml": build_alto()}, "zip"))
    entry_offset = data.index(container_readers.ZIP_DIRECTORY_ENTRY_SIGNATURE)
    data[entry_offset + field_offset + 1] = 1  # Adds 256 to the little-endian length.
    _, rejects = discover_pages(write_files(tmp_path, {"a.zip": bytes(data)}))
    assert "file is damaged" in rejects["a.zip"]


@pytest.mark.parametrize("extension", ["zip", "tar.gz"])
def test_escaping_nested_and_oversized_members_are_rejected(tmp_path, extension, monkeypatch):
    monkeypatch.setattr(container_readers, "EXPANSION_ALLOWANCE_BYTES", 1000)
    members = {
        "1.xml": build_alto(),
        "../2.xml": build_alto(),
        "inner.zip": "PK",
        "3.xml": build_alto() + " " * 5_000_000,
    }
    pages, rejects = discover_pages(write_files(tmp_path, {f"a.{extension}": build_container(members, extension)}))
    assert list(pages) == ["c/a/1"]
    assert "leads out" in rejects["2.xml"]
    assert "inside a container" in rejects["inner.zip"]
    assert "past the limit" in rejects["3.xml"]


def test_symbolic_link_is_rejected(tmp_path):
    write_files(tmp_path, {"2.xml": build_alto()})
    link = tarfile.TarInfo("1.xml")
    link.type = tarfile.SYMTYPE
    link.linkname = f"{tmp_path}/2.xml"
    with tarfile.open(tmp_path / "a.tar", "w") as archive:
        archive.addfile(link)
    pages, rejects = discover_pages(tmp_path / "a.tar")
    assert pages == {}
    assert rejects == {"1.xml": "the member is a link or not a regular file"}
