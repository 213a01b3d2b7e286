"""A workspace and models that release 0.6.0 wrote, with `stored/write_release.py`."""

import json
import os
import shutil
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from broadsheet import Archive, Model, storage
from broadsheet.ads.ground_truth.area_imports import AreaImport
from broadsheet.ads.ground_truth.area_reader import read_areas
from broadsheet.ads.ground_truth.areas import PageAnnotation, build_page_annotations
from broadsheet.ads.ingest.dry_run import preview_sources
from broadsheet.ads.ingest.sources import resolve_sources
from broadsheet.ads.shards import PageShard
from broadsheet.progress import discard_progress
from broadsheet.workspace import hashing, schemas
from broadsheet.workspace.status import get_status
from broadsheet.workspace.workspace import Workspace
from models.ads.training_task import AdsTrainingTask
from models.recipes.loader import load_recipe
from models.training.task import TrainRequest
from ray_app.training.driver import _compute_checkpoint_key
from tests.deliveries import read_table_rows

STORED_DIRECTORY = Path(__file__).parent / "stored/0.6.0"
STORED_ROOT = "/tmp/broadsheet-0.6.0"
MODIFICATION_TIME = 1_700_000_000
PAGE_SOURCES = "gazette", "post", "reel/pages.csv"
# The logical maps that 0.6.0 derived from a METS. They are part of a page's version, and are not stored.
LOGICAL_MAPS = {"post/issue/1": '{"a": ["ad", "div-1", null], "b": ["editorial", "div-2", null]}'}
# They give the recipe `ads` the values that it has in 0.6.0.
ADS_RECIPE_OVERRIDES = "network.page=mobilenetv3_large_100.ra_in1k", "network.image_size=1024", "training.views=4"
CORRECTED_PAGE = "gazette/1921-03-07/page-1"
CORRECTION = PageAnnotation(True, ((0.0, 0.5, 1.0, 0.5),))


def compute_page_version(page, root):
    """Return the version that 0.6.0 gives `page`, whose files are now under `root`. It depends on their paths."""
    columns = "page_id", "collection", "source", "title", "issue_date", "page_number", "ocr_uri", "image_uri"
    values = [*(str(page[column]) for column in columns), LOGICAL_MAPS.get(page["page_id"], "{}")]
    uris = page["ocr_uri"], page["image_uri"]
    return hashing.compute_digest(
        *values, *(uri and storage.get_version(uri.replace(STORED_ROOT, root)) for uri in uris)
    )


def relocate_rows(path, root):
    table = pq.read_table(path)
    relocated_rows = [
        {name: value.replace(STORED_ROOT, root) if isinstance(value, str) else value for name, value in row.items()}
        for row in table.to_pylist()
    ]
    return relocated_rows, table.schema


def relocate_shard(shard, root):
    path = shard.workspace.get_file_uri(schemas.PAGES_TABLE, shard.name)
    stored_pages = shard.read_pages()
    assert all(compute_page_version(page, root) == page["version"] for page in stored_pages)
    pages, schema = relocate_rows(path, root)
    pages = [page | {"version": compute_page_version(page, root)} for page in pages]
    pq.write_table(pa.Table.from_pylist(pages, schema), path)
    stored_file_name = shard.get_prediction_file_name(stored_pages)
    for prediction_path in Path(shard.workspace.get_uri("labels")).rglob(f"{stored_file_name}.parquet"):
        prediction_path.rename(prediction_path.with_stem(shard.get_prediction_file_name(pages)))


@pytest.fixture
def sources(tmp_path):
    directory = shutil.copytree(STORED_DIRECTORY / "sources", tmp_path / "sources")
    for path in directory.rglob("*"):
        os.utime(path, (MODIFICATION_TIME, MODIFICATION_TIME))
    return directory


@pytest.fixture
def workspace(tmp_path, sources):
    """The stored workspace, as 0.6.0 would have written it in `tmp_path`."""
    root = str(tmp_path)
    directory = shutil.copytree(STORED_DIRECTORY / "workspace", tmp_path / "workspace")
    workspace = Workspace.open(str(directory))
    for name in workspace.list_file_names(schemas.PAGES_TABLE):
        relocate_shard(PageShard(workspace, name), root)
    for path in directory.glob("collections/*.json"):
        path.write_text(path.read_text().replace(STORED_ROOT, root))
    for path in list(directory.glob("click_logs/*.parquet")):
        days, schema = relocate_rows(path, root)
        path.unlink()
        pq.write_table(pa.Table.from_pylist(days, schema), path.with_stem(hashing.compute_digest(days[0]["uri"])))
    return workspace


def read_tables(workspace, *names):
    """Return the sorted rows of each table, without the null columns that a later release may add."""
    return {
        name: sorted(
            json.dumps({key: value for key, value in row.items() if value is not None}, default=str, sort_keys=True)
            for path in Path(workspace.get_uri(name)).rglob("*.parquet")
            for row in pq.read_table(path).to_pylist()
        )
        for name in names
    }


def test_status_finds_every_prediction(workspace):
    box_count = len(read_table_rows(workspace.root, "boxes"))
    models = {model["name"]: (model["labelled"], model["left"]) for model in get_status(workspace).models}
    assert models == {"ads-tiny": (box_count, 0), "context": (box_count, 0), "local-tiny": (7, 0)}


@pytest.mark.parametrize("name", ["ads-tiny", "context"])
def test_an_ads_model_gives_the_same_scores(workspace, name):
    archive = Archive(workspace.root)
    model = Model(workspace.resolve_model_uri(name), "fp32")
    scores = [
        box["score"]
        for page in archive.pages().to_pylist()
        for box in model.score_page(page["ocr_uri"], page["image_uri"], page["issue_date"])
    ]
    assert scores == pytest.approx(archive.boxes(name)["score"].to_pylist(), abs=1e-5)


def test_a_local_news_model_gives_the_same_scores(workspace):
    predictions = Model(workspace.resolve_model_uri("local-tiny"), "fp32").score_articles(
        read_table_rows(workspace.root, "articles")
    )
    expected = {row["article_id"]: row["score"] for row in Archive(workspace.root).articles("local-tiny").to_pylist()}
    assert {row["article_id"]: row["score"] for row in predictions} == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(
    ("recipe_name", "overrides", "expected_key"),
    [
        ("ads", ADS_RECIPE_OVERRIDES, "a770d160a5287d5a"),
        ("ads-kblab", (), "71ab038517095ce2"),
        ("ads-tiny", (), "b2de0b06c14e5aa3"),
    ],
)
def test_training_looks_for_checkpoints_under_the_same_key(recipe_name, overrides, expected_key, tmp_path):
    """The keys are those that 0.6.0 computes for the workspace as it is stored."""
    workspace = Workspace.open(str(shutil.copytree(STORED_DIRECTORY / "workspace", tmp_path / "workspace")))
    task = AdsTrainingTask(workspace, TrainRequest("model", load_recipe(recipe_name, overrides)))
    task.prepare(tmp_path, workspace, parallel_map=lambda *arguments, **options: [], progress=discard_progress)
    assert _compute_checkpoint_key(task) == expected_key


def test_unchanged_sources_give_the_stored_page_versions_and_boxes(workspace, sources):
    named_sources = resolve_sources(workspace, [str(sources / name) for name in PAGE_SOURCES], None)
    pages = preview_sources(named_sources, 100).pages
    assert {page["version"] for page in pages} == {page["version"] for page in read_table_rows(workspace.root, "pages")}
    expected = {box["box_id"]: box["text"] for box in read_table_rows(workspace.root, "boxes")}
    assert {box["box_id"]: box["text"] for page in pages for box in page["boxes"]} == expected


def test_importing_the_same_areas_keeps_the_correction(workspace, sources):
    area_file = read_areas(str(sources / "gazette/areas.json"))
    shard = PageShard(workspace, *workspace.list_file_names(schemas.AREAS_TABLE))
    expected = build_page_annotations(shard.read(schemas.AREAS_TABLE))
    area_import = AreaImport(shard, {f"gazette/{name[:-4]}": areas for name, areas in area_file.areas.items()})
    area_import.store()
    assert area_import.kept_page_ids == {CORRECTED_PAGE}
    assert build_page_annotations(shard.read(schemas.AREAS_TABLE)) == expected
    assert expected[CORRECTED_PAGE] == CORRECTION


@pytest.mark.long
def test_ingesting_and_labelling_unchanged_pages_changes_no_row(workspace, sources, ingest_pages, label_ads):
    names = "pages", "boxes", "areas", "truth/ads", "labels"
    expected = read_tables(workspace, *names)
    summary = ingest_pages(workspace.root, *(sources / name for name in PAGE_SOURCES))
    assert summary.pages == 0
    assert summary.unchanged_pages == 6
    assert summary.rejected == 0
    assert label_ads(workspace.root, sources / "gazette/areas.json").corrected == 1
    assert read_tables(workspace, *names) == expected
    assert {model["left"] for model in get_status(workspace).models} == {0}


@pytest.mark.long
def test_ingesting_unchanged_articles_and_clicks_changes_no_row(workspace, sources, ingest_articles, ingest_clicks):
    names = "articles", "truth/local", "labels", "click_counts", "publishers"
    expected = read_tables(workspace, *names)
    summary = ingest_articles(workspace.root, sources / "articles.csv", sources / "articles.jsonl")
    assert summary.articles == 0
    assert summary.unchanged == 7
    ingest_clicks(workspace.root, sources / "clicks.csv")
    assert read_tables(workspace, *names) == expected
    assert {model["left"] for model in get_status(workspace).models} == {0}
