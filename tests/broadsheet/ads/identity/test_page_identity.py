"""Replacement, withdrawal and restoration of the pages of one shard, without Spark."""

import itertools
import os
import shutil
from functools import partial

import pytest
from PIL import ImageOps

from broadsheet import storage
from broadsheet.ads.ground_truth import areas
from broadsheet.ads.identity import content_hashes, scan_fingerprints, withdrawn
from broadsheet.ads.identity.replacement import ReplacementGuard
from broadsheet.ads.identity.restoration import Candidate, restore_annotations
from broadsheet.ads.ingest.shard_writer import write_pages
from broadsheet.ads.predictions import PagePredictionStore
from broadsheet.ads.shards import PageShard
from broadsheet.annotation import selections
from broadsheet.workspace import hashing, parquet
from broadsheet.workspace.schemas import AREAS_TABLE, BOX_GROUND_TRUTH_TABLE, BOX_PREDICTIONS_TABLE, REGIONS_TABLE
from broadsheet.workspace.workspace import Workspace
from tests.deliveries import build_container, discover_pages, encode_image, read_table_rows, write_files
from tests.page_contents import AD_ANNOTATION, build_discovered_page, build_ocr, build_scan

SCAN = build_scan(1)


@pytest.fixture
def shard(tmp_path):
    return PageShard(Workspace(str(tmp_path / "workspace")), "first")


def write_page(shard, page):
    """Write the discovered `page` to `shard`, and return the reason for its reject, if any."""
    (outcome,) = write_pages(shard, [page], shard.workspace.issue_fencing_token(), ReplacementGuard(shard))
    return outcome.get("reason")


def ingest_page(shard, page_id, ocr, scan=None, source="post"):
    """Create the files of a page in the directory `source`, and return the result of `write_page`."""
    directory = f"{os.path.dirname(shard.workspace.root)}/{source}"
    page = build_discovered_page(page_id, source=directory)
    files = {}
    if ocr:
        files[f"{page_id}.xml"] = ocr
        page["ocr_uri"] = f"{directory}/{page_id}.xml"
    if scan:
        files[f"{page_id}.jpg"] = encode_image(scan)
        page["image_uri"] = f"{directory}/{page_id}.jpg"
    write_files(directory, files)
    page["version"] = hashing.compute_digest(directory, files)
    return write_page(shard, page)


def annotate_page(shard, page_id):
    """Give the page a scan fingerprint, an advertisement area, a map region and ground truth."""
    scan_fingerprints.record_fingerprints(shard, {page_id})
    areas.save_annotation(shard, page_id, None, AD_ANNOTATION)
    area_rows = shard.read(AREAS_TABLE).to_pylist()
    area_rows.append(area_rows[0] | {"category": "map", "width": 0.5})
    area_rows[0]["annotated_categories"] = ["map"]
    shard.write(AREAS_TABLE, parquet.build_table(area_rows, AREAS_TABLE.schema))
    boxes = shard.read_boxes_by_page().get(page_id)
    ground_truth = [box | {"label": 1, "origin": "areas"} for box in boxes.to_pylist()] if boxes else []
    shard.write(BOX_GROUND_TRUTH_TABLE, parquet.build_table(ground_truth, BOX_GROUND_TRUTH_TABLE.schema))


def restore_into(old_shard, new_shard):
    """Restore the records of `old_shard`, with every page of `new_shard` as a candidate."""
    candidates = [
        Candidate(record, page) for record in withdrawn.read_records(old_shard) for page in new_shard.read_pages()
    ]
    return restore_annotations(old_shard.workspace, candidates)


def simulate_rescan(image):
    cropped_image = image.crop((6, 12, image.width, image.height)).rotate(0.5, fillcolor=255)
    return ImageOps.autocontrast(cropped_image.resize((500, 1000)))


@pytest.mark.parametrize(
    ("old_files", "new_files", "is_finished"),
    [
        pytest.param((build_ocr(1), None), (build_ocr(1, 0.15), None), True, id="new OCR run"),
        pytest.param((build_ocr(1), SCAN), (build_ocr(1), simulate_rescan(SCAN)), True, id="rescan"),
        pytest.param((build_ocr(1), None), (build_ocr(1), SCAN), True, id="late scan"),
        pytest.param((build_ocr(1, 1), SCAN), (build_ocr(1), SCAN), True, id="unreadable OCR corrected"),
        pytest.param((None, SCAN), (None, simulate_rescan(SCAN)), True, id="rescan without OCR"),
        pytest.param((None, SCAN), (build_ocr(1), SCAN), True, id="late OCR"),
        pytest.param((build_ocr(1), None), (build_ocr(2), None), False, id="other OCR"),
        pytest.param((build_ocr(1), SCAN), (build_ocr(2), build_scan(2)), False, id="other OCR and scan"),
        pytest.param((build_ocr(1), SCAN), (build_ocr(1), build_scan(2)), False, id="other scan"),
        pytest.param((None, SCAN), (None, build_scan(2)), False, id="other scan without OCR"),
    ],
)
def test_areas_stay_finished_only_on_the_same_content(shard, old_files, new_files, is_finished):
    ingest_page(shard, "a", *old_files)
    annotate_page(shard, "a")
    expected = [row | {"finished": is_finished} for row in read_table_rows(shard.workspace.root, "areas")]
    ingest_page(shard, "a", *new_files)
    assert read_table_rows(shard.workspace.root, "areas") == expected


def test_a_page_with_another_scan_loses_its_ground_truth(shard):
    ingest_page(shard, "a", build_ocr(1), SCAN)
    annotate_page(shard, "a")
    ingest_page(shard, "a", build_ocr(1), build_scan(2))
    assert not read_table_rows(shard.workspace.root, "truth")


@pytest.mark.parametrize(
    ("old_files", "new_files", "is_rejected"),
    [
        pytest.param((build_ocr(1), None), (build_ocr(2), None), True, id="other OCR"),
        pytest.param((None, SCAN), (None, build_scan(2)), True, id="other scan"),
        pytest.param((build_ocr(1), None), (build_ocr(1, 0.1), None), False, id="new OCR run"),
        pytest.param((None, SCAN), (None, SCAN), False, id="moved scan"),
    ],
)
def test_another_source_replaces_only_the_same_page(shard, tmp_path, old_files, new_files, is_rejected):
    ingest_page(shard, "a", *old_files, source="reel-1")
    shutil.rmtree(tmp_path / "reel-1")
    reject_reason = ingest_page(shard, "a", *new_files, source="reel-2")
    assert bool(reject_reason) == is_rejected


@pytest.mark.parametrize(("seed", "expected_reject_count"), [(1, 0), (2, 1)])
def test_a_container_and_a_directory_share_a_page_only_if_its_text_is_the_same(tmp_path, seed, expected_reject_count):
    files = {"a.zip": build_container({"1.xml": build_ocr(1)}, "zip"), "a/1.xml": build_ocr(seed, 0.05)}
    _, rejects = discover_pages(write_files(tmp_path, files))
    assert len(rejects) == expected_reject_count


@pytest.fixture
def scored_shard(shard):
    """Pages a and b with predictions. Page a has areas, ground truth and an audit selection."""
    for seed, page_id in enumerate("ab"):
        ingest_page(shard, page_id, build_ocr(seed), build_scan(seed))
    annotate_page(shard, "a")
    selections.add_selections(shard.workspace, "ads", selections.AUDIT, [{"id": "a", "shard": shard.name}])
    file_name = shard.get_prediction_file_name(shard.read_pages())
    for table in (BOX_PREDICTIONS_TABLE, REGIONS_TABLE):
        predictions = parquet.build_table([{"page_id": page_id, "score": 1.0} for page_id in "ab"], table.schema)
        shard.workspace.write_table(table.get_subtable("model", "id"), file_name, predictions)
    return shard


class SimulatedCrashError(Exception):
    pass


def run_until_crash(monkeypatch, write_count, function):
    """Call `function`, fail its write or delete after `write_count` others, and return whether it finished."""
    counter = itertools.count()

    def wrap_operation(operation):
        def call_or_crash(*arguments):
            if next(counter) == write_count:
                raise SimulatedCrashError
            return operation(*arguments)

        return call_or_crash

    store_class = type(storage.get_store("/"))
    with monkeypatch.context() as patch:
        for name in ("write_file", "delete_file"):
            patch.setattr(store_class, name, wrap_operation(getattr(store_class, name)))
        try:
            function()
        except SimulatedCrashError:
            return False
    return True


def test_a_withdrawn_page_leaves_every_table_and_the_rest_stay_scored(scored_shard):
    workspace = scored_shard.workspace
    withdrawn.withdraw_pages(scored_shard, {"a"})
    for table in ("pages", "boxes", "labels", "regions"):
        assert {row["page_id"] for row in read_table_rows(workspace.root, table)} == {"b"}
    for table in ("areas", "truth", "picks", "scan_fingerprints"):
        assert not read_table_rows(workspace.root, table)
    store = PagePredictionStore(workspace, "model", "id")
    (scoring_task,) = store.plan_scoring(store.list_shards(workspace))
    assert scoring_task.pending_row_count == 0


def test_a_crash_at_any_write_of_a_withdrawal_and_restoration_loses_nothing(scored_shard, tmp_path, monkeypatch):
    def withdraw_if_stored(shard):
        if len(shard.read_pages()) == 2:
            withdrawn.withdraw_pages(shard, {"a"})

    expected_areas = scored_shard.read(AREAS_TABLE).to_pylist()
    expected_ground_truth = scored_shard.read(BOX_GROUND_TRUTH_TABLE).to_pylist()
    expected_selections = [{"id": "a", "shard": "second", "reason": selections.AUDIT}]
    for write_count in itertools.count():
        root = shutil.copytree(scored_shard.workspace.root, tmp_path / f"workspace-{write_count}")
        workspace = Workspace(str(root))
        old_shard = PageShard(workspace, scored_shard.name)
        new_shard = PageShard(workspace, "second")

        has_withdrawn = run_until_crash(monkeypatch, write_count, partial(withdraw_if_stored, old_shard))
        withdraw_if_stored(old_shard)
        ingest_page(new_shard, "a", build_ocr(0), build_scan(0))
        has_restored = run_until_crash(monkeypatch, write_count, partial(restore_into, old_shard, new_shard))
        restore_into(old_shard, new_shard)

        assert new_shard.read(AREAS_TABLE).to_pylist() == expected_areas
        assert new_shard.read(BOX_GROUND_TRUTH_TABLE).to_pylist() == expected_ground_truth
        assert selections.read_selections(workspace, "ads") == expected_selections
        assert len(PagePredictionStore(workspace, "model", "id").read_shards([old_shard.name])) == 1
        assert not withdrawn.read_records(old_shard)
        if has_withdrawn and has_restored:
            break
    assert write_count > 0  # Otherwise no write was intercepted.


def test_restoration_keeps_areas_that_were_drawn_after_the_withdrawal(scored_shard):
    withdrawn.withdraw_pages(scored_shard, {"a"})
    new_shard = PageShard(scored_shard.workspace, "second")
    ingest_page(new_shard, "renamed", build_ocr(0))
    new_annotation = areas.PageAnnotation(finished=True)
    areas.save_annotation(new_shard, "renamed", None, new_annotation)
    restore_into(scored_shard, new_shard)
    assert areas.build_page_annotations(new_shard.read(AREAS_TABLE)) == {"renamed": new_annotation}


def test_an_id_that_returns_with_other_content_gets_its_areas_unfinished(scored_shard):
    withdrawn.withdraw_pages(scored_shard, {"a"})
    new_shard = PageShard(scored_shard.workspace, "second")
    ingest_page(new_shard, "a", build_ocr(7))
    restore_into(scored_shard, new_shard)
    assert {row["finished"] for row in read_table_rows(scored_shard.workspace.root, "areas")} == {False}


def write_frames(path, *seeds):
    """Write a TIFF file with one frame for each of `seeds`, and return its URI."""
    first_frame, *other_frames = (build_scan(seed) for seed in seeds)
    first_frame.save(path, save_all=True, append_images=other_frames)
    return str(path)


def test_the_frames_of_one_file_have_different_hashes(tmp_path):
    uri = write_frames(tmp_path / "issue.tif", 1, 2)
    assert content_hashes.hash_scan(uri) != content_hashes.hash_scan(f"{uri}#frame=2")


def test_uncompressed_scans_with_a_wide_margin_have_different_hashes(tmp_path):
    for seed in (1, 2):
        ImageOps.expand(build_scan(seed), 400, 255).save(tmp_path / f"{seed}.tif")
    assert content_hashes.hash_scan(f"{tmp_path}/1.tif") != content_hashes.hash_scan(f"{tmp_path}/2.tif")


def test_a_scan_has_the_same_hash_in_a_container(tmp_path):
    scan = encode_image(build_scan(1), "TIFF")
    write_files(tmp_path, {"1.tif": scan, "a.zip": build_container({"1.tif": scan}, "zip")})
    assert content_hashes.hash_scan(f"{tmp_path}/a.zip!/1.tif") == content_hashes.hash_scan(f"{tmp_path}/1.tif")


def test_swapped_frames_requeue_their_areas(tmp_path, shard):
    uri = write_frames(tmp_path / "issue.tif", 1, 2, 3, 4, 5, 6, 7, 8)
    write_page(shard, build_discovered_page("p", image_uri=f"{uri}#frame=2", version="1"))
    annotate_page(shard, "p")
    write_frames(tmp_path / "issue.tif", 1, 3, 2, 4, 5, 6, 7, 8)
    write_page(shard, build_discovered_page("p", image_uri=f"{uri}#frame=2", version="2"))
    assert areas.read_finished_flags(shard) == {"p": False}


@pytest.mark.parametrize(("frame", "expected"), [(2, False), (3, True)])
def test_a_frame_that_was_removed_has_left_its_source(tmp_path, frame, expected):
    uri = write_frames(tmp_path / "issue.tif", 1, 2)
    assert withdrawn.has_left_source({"ocr_uri": None, "image_uri": f"{uri}#frame={frame}"}) is expected


@pytest.mark.long
def test_a_scan_has_the_same_hash_on_s3(tmp_path, bucket):
    scan = encode_image(build_scan(1), "TIFF")
    write_files(tmp_path, {"1.tif": scan})
    storage.write_file(f"{bucket}/1.tif", scan)
    assert content_hashes.hash_scan(f"{bucket}/1.tif") == content_hashes.hash_scan(f"{tmp_path}/1.tif")
