"""Ingests of a delivery that changes. tests/broadsheet/ads/identity tests the logic of each step without Spark."""

import pytest

from broadsheet import storage
from broadsheet.ads.ground_truth import areas
from broadsheet.ads.identity import scan_fingerprints
from broadsheet.ads.ingest.sources import resolve_sources
from broadsheet.ads.shards import PageShard
from broadsheet.annotation import selections
from broadsheet.errors import BroadsheetError
from broadsheet.workspace.schemas import PAGES_TABLE
from broadsheet.workspace.workspace import Workspace
from spark_etl.ads import ingest_pages as ingest_job
from tests.deliveries import (
    build_alto,
    build_alto_block,
    build_container,
    encode_image,
    get_modification_times,
    read_table_rows,
    write_files,
)
from tests.page_contents import AD_ANNOTATION, build_ocr, build_scan
from tests.servers import serve_directory


@pytest.fixture
def root(tmp_path):
    """The path of a workspace that does not exist yet."""
    return tmp_path / "workspace"


@pytest.fixture
def source(tmp_path):
    """The path of a source that does not exist yet."""
    return tmp_path / "post"


def annotate_page(root, page_id):
    """Give the page an advertisement area and an audit selection."""
    (page,) = (page for page in read_table_rows(root, "pages") if page["page_id"] == page_id)
    shard = PageShard(Workspace(str(root)), page["shard"])
    areas.save_annotation(shard, page_id, None, AD_ANNOTATION)
    selections.add_selections(shard.workspace, "ads", selections.AUDIT, [{"id": page_id, "shard": shard.name}])


def open_only_shard(root):
    workspace = Workspace.open(str(root))
    (shard_name,) = workspace.list_file_names(PAGES_TABLE)
    return PageShard(workspace, shard_name)


def read_values(root, table, column):
    """Return the distinct values of `column` in `table`."""
    return {row[column] for row in read_table_rows(root, table)}


def read_page_ids(root, table="pages"):
    return read_values(root, table, "page_id")


def ingest_with_options(root, source, collection=None, **option_values):
    workspace = Workspace.open(str(root))
    options = ingest_job.IngestOptions(**option_values)
    sources = resolve_sources(workspace, [str(source)], collection, allow_absent=options.confirm_withdrawal)
    return ingest_job.ingest_pages(workspace, sources, options=options)


def test_a_corrected_directory_date_moves_the_issue_with_its_areas(root, source, ingest_pages):
    ingest_pages(root, write_files(source, {"1901-02-03/1.xml": build_ocr(1), "1901-02-03/2.xml": build_ocr(2)}))
    annotate_page(root, "post/1901-02-03/1")
    (source / "1901-02-03").rename(source / "1902-02-03")

    summary = ingest_pages(root, source)

    assert summary.withdrawn_pages == 2
    assert summary.restored_area_pages == 1
    assert read_page_ids(root) == {"post/1902-02-03/1", "post/1902-02-03/2"}
    assert read_page_ids(root, "boxes") == read_page_ids(root)
    assert read_page_ids(root, "areas") == {"post/1902-02-03/1"}
    assert read_values(root, "areas", "finished") == {True}
    assert [selection["id"] for selection in read_table_rows(root, "picks")] == ["post/1902-02-03/1"]
    assert read_page_ids(root, "withdrawn/pages") == {"post/1901-02-03/1", "post/1901-02-03/2"}


@pytest.mark.long
def test_a_large_withdrawal_needs_confirmation_and_is_undone_when_the_files_return(
    tmp_path, root, source, ingest_pages
):
    mounted_files = {f"mount/{seed}.xml": build_ocr(seed) for seed in range(21)}
    ingest_pages(root, write_files(source, {**mounted_files, "kept.xml": build_ocr(99)}))
    annotate_page(root, "post/mount/3")
    original_areas = read_table_rows(root, "areas")
    (source / "mount").rename(tmp_path / "unmounted")
    times_before = get_modification_times(root)

    with pytest.raises(BroadsheetError, match=r"21 of the 22 pages .* --confirm-withdrawal"):
        ingest_pages(root, source)
    changed_entries = get_modification_times(root).items() ^ times_before.items()
    assert {path.parent.name for path, _ in changed_entries} <= {"locks"}

    assert ingest_with_options(root, source, confirm_withdrawal=True).withdrawn_pages == 21
    assert read_page_ids(root) == {"post/kept"}
    assert not read_table_rows(root, "areas")

    (tmp_path / "unmounted").rename(source / "mount")
    assert ingest_pages(root, source).returned_pages == 21
    assert read_table_rows(root, "areas") == original_areas
    assert not read_table_rows(root, "withdrawn")


@pytest.mark.long
def test_a_damaged_container_or_a_sample_withdraws_nothing(root, source, ingest_pages):
    files = {"a.zip": build_container({"1.xml": build_ocr(1)}, "zip"), "2.xml": build_ocr(2), "3.xml": build_ocr(3)}
    ingest_pages(root, write_files(source, files))

    summary = ingest_pages(root, write_files(source, {"a.zip": "truncated", "3.xml": "<alto"}))
    assert summary.withdrawn_pages == 0
    assert summary.stale_pages == 1

    (source / "3.xml").unlink()
    assert ingest_pages(root, source, sample=1).withdrawn_pages == 0


@pytest.mark.long
def test_a_renamed_source_does_not_duplicate_its_pages(tmp_path, root, ingest_pages):
    old_source = tmp_path / "post/1901-02-03"
    ingest_pages(root, write_files(old_source, {"1.xml": build_ocr(1), "2.xml": build_ocr(2)}))
    annotate_page(root, "1901-02-03/1")
    new_source = old_source.rename(tmp_path / "post/1901-02-04")
    (new_source / "2.xml").unlink()

    assert ingest_pages(root, new_source).pages_of_absent_sources == 1
    assert read_page_ids(root) == {"1901-02-04/1", "1901-02-03/2"}
    assert read_page_ids(root, "areas") == {"1901-02-04/1"}

    with pytest.raises(BroadsheetError, match="--confirm-withdrawal"):
        ingest_pages(root, old_source)
    ingest_with_options(root, old_source, confirm_withdrawal=True)
    assert read_page_ids(root) == {"1901-02-04/1"}


@pytest.mark.long
def test_swapped_files_requeue_their_areas_until_they_are_swapped_back(root, source, ingest_pages):
    original_files = {"1.xml": build_ocr(1), "2.xml": build_ocr(2)}
    swapped_files = {"1.xml": build_ocr(2), "2.xml": build_ocr(1)}
    ingest_pages(root, write_files(source, original_files))
    annotate_page(root, "post/1")
    annotate_page(root, "post/2")

    assert ingest_pages(root, write_files(source, swapped_files)).requeued_pages == 2
    assert read_values(root, "areas", "finished") == {False}

    assert ingest_pages(root, write_files(source, original_files)).restored_area_pages == 2
    assert read_values(root, "areas", "finished") == {True}


@pytest.mark.long
def test_a_second_reel_with_the_same_paths_replaces_pages_only_with_replace_conflicts(tmp_path, root, ingest_pages):
    stored_reel = write_files(tmp_path / "reel-2", {"0001.xml": build_ocr(2)})
    new_reel = write_files(tmp_path / "reel-1", {"0001.xml": build_ocr(1)})
    ingest_pages(root, stored_reel, collection="post")

    for sources in ([new_reel], [stored_reel, new_reel]):
        summary = ingest_pages(root, *sources, collection="post")
        assert summary.rejected == 1
        assert "another --collection" in summary.first_reject
        assert [page["source"] for page in read_table_rows(root, "pages")] == [stored_reel]

    ingest_with_options(root, new_reel, "post", replace_conflicts=True)
    assert [page["source"] for page in read_table_rows(root, "pages")] == [new_reel]


@pytest.mark.long
def test_a_scan_without_ocr_keeps_its_id_and_areas_when_its_ocr_arrives(root, source, ingest_pages):
    scan = build_scan(1)
    files = {"jpg/1.jpg": encode_image(scan), "jpg/1.tif": encode_image(scan, "TIFF"), "jpg/2.jpg": "damaged"}
    summary = ingest_pages(root, write_files(source, files), ocr="none")
    assert summary.pages_without_ocr == 1
    assert summary.files == {"scans": 1, "unused_scans": 1, "rejected": 1}
    (page,) = read_table_rows(root, "pages")
    assert page["ocr_uri"] is None
    assert page["box_count"] == 0
    assert ingest_pages(root, source).unchanged_pages == 1
    annotate_page(root, "post/jpg/1")

    for error_rate in (0, 0.1):
        write_files(source, {"alto/1.xml": build_ocr(1, error_rate)})
        assert ingest_pages(root, source).replaced_pages == 1
        assert read_page_ids(root) == {"post/jpg/1"}
        assert read_values(root, "areas", "finished") == {True}


@pytest.mark.long
def test_pages_are_withdrawn_and_restored_on_s3(tmp_path, run_command, bucket):
    workspace_uri = f"{bucket}/workspace"
    source_uri = f"{bucket}/post"
    # The command runs in a subprocess, whose JVM starts with the server's credentials.
    arguments = ("ingest", "pages", source_uri, "-w", workspace_uri, "--json")
    for seed in (1, 2):
        storage.write_file(f"{source_uri}/{seed}.xml", build_ocr(seed).encode())
    run_command(*arguments)
    areas.save_annotation(open_only_shard(workspace_uri), "post/1", None, AD_ANNOTATION)

    storage.delete_file(f"{source_uri}/1.xml")
    assert run_command(*arguments)["withdrawn_pages"] == 1

    storage.write_file(f"{source_uri}/1.xml", build_ocr(1).encode())
    assert run_command(*arguments)["restored_area_pages"] == 1
    storage.download_directory(workspace_uri, tmp_path / "copy")
    assert read_page_ids(tmp_path / "copy", "areas") == {"post/1"}


@pytest.mark.long
def test_a_preferred_rendition_in_another_directory_does_not_duplicate_a_page_without_ocr(root, source, ingest_pages):
    ingest_pages(root, write_files(source, {"tif/1.tif": encode_image(build_scan(1), "TIFF")}), ocr="none")
    annotate_page(root, "post/tif/1")
    scan_fingerprints.record_fingerprints(open_only_shard(root), {"post/tif/1"})

    ingest_pages(root, write_files(source, {"jpg/1.jpg": encode_image(build_scan(1))}))

    (page,) = read_table_rows(root, "pages")
    assert page["page_id"] == "post/tif/1"
    assert page["image_uri"] == f"{source}/jpg/1.jpg"
    assert read_values(root, "areas", "finished") == {True}


@pytest.mark.long
def test_refetch_replaces_the_pages_whose_ocr_on_a_server_has_changed(tmp_path, root, source, ingest_pages):
    served_directory = write_files(tmp_path / "served", {"1.xml": build_ocr(1), "2.xml": build_ocr(2)})
    with serve_directory(served_directory) as url:
        write_files(source, {"pages.csv": f"ocr\n{url}/1.xml\n{url}/2.xml\n"})
        manifest = source / "pages.csv"
        ingest_pages(root, manifest)
        write_files(served_directory, {"2.xml": build_alto(build_alto_block(text="Corrected text"))})

        summary = ingest_with_options(root, manifest, refetch=True)

        assert summary.replaced_pages == 1
        assert summary.unchanged_pages == 1
        assert summary.unfetched_pages == 0
        assert "Corrected text" in read_values(root, "boxes", "text")
        assert ingest_with_options(root, manifest, refetch=True).unchanged_pages == 2
        assert ingest_pages(root, manifest).unfetched_pages == 2


@pytest.mark.long
def test_refetch_replaces_the_pages_whose_scan_on_a_server_has_changed(tmp_path, root, source, ingest_pages):
    served_directory = write_files(tmp_path / "served", {"1.png": encode_image(build_scan(1), "PNG")})
    with serve_directory(served_directory) as url:
        write_files(source, {"1.xml": build_ocr(1), "2.xml": build_ocr(2)})
        write_files(source, {"pages.csv": f"ocr,image\n1.xml,{url}/1.png\n2.xml,\n"})
        manifest = source / "pages.csv"
        ingest_pages(root, manifest)
        ingest_with_options(root, manifest, refetch=True)
        write_files(served_directory, {"1.png": encode_image(build_scan(2), "PNG")})
        assert ingest_pages(root, manifest).unfetched_pages == 1
        assert ingest_with_options(root, manifest, refetch=True).replaced_pages == 1
