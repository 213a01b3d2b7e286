"""The use of the page cache by scoring and by training."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from broadsheet.ads.predictions import PagePredictionStore
from broadsheet.workspace.workspace import Workspace
from models.ads.model_directory import create_preprocessor
from models.ads.preprocessing import decode_training_page
from models.ads.scan_check import find_unreadable_scans
from models.ads.scoring_task import AdsScoringTask
from models.recipes.loader import load_recipe
from tests.page_shards import list_cache_files, write_scanned_pages


@pytest.fixture
def source(tmp_path):
    return tmp_path / "source"


@pytest.fixture
def shard(tmp_path, source):
    return write_scanned_pages(Workspace(str(tmp_path / "workspace")), source, {"a": 1, "b": 2})


def load_small_recipe(name="ads-base", image_size=128):
    return load_recipe(name, [f"network.image_size={image_size}"])


def decode_shard(shard, recipe=None, use_cache=True, sample_size=None):
    """Return the headers and the inputs of the parts of `shard`."""
    store = PagePredictionStore(shard.workspace, "model", "id")
    (shard_task,) = store.plan_scoring(store.list_shards(shard.workspace))
    preprocessor = create_preprocessor((recipe or load_small_recipe()).network, tokenizer=None)
    return zip(*AdsScoringTask(store, use_cache).decode_shard(shard_task, preprocessor, sample_size), strict=True)


def list_cache_hits(shard, **options):
    headers, _ = decode_shard(shard, **options)
    return [header["is_cached"] for header in headers]


def check_scans(shard, recipe, use_cache=True):
    def map_serially(function, items, *shared_arguments, **options):
        return [function(item, *shared_arguments) for item in items]

    return find_unreadable_scans(shard.workspace, shard.read_pages(), recipe, use_cache, map_serially)


def test_inputs_are_identical_without_the_cache_and_with_a_cold_or_a_warm_one(shard, source):
    _, uncached_inputs = decode_shard(shard, use_cache=False)
    _, cold_inputs = decode_shard(shard)
    shutil.rmtree(source)
    _, warm_inputs = decode_shard(shard)
    np.testing.assert_equal(cold_inputs, uncached_inputs)
    np.testing.assert_equal(warm_inputs, uncached_inputs)


def test_only_models_with_the_same_preprocessing_share_entries(shard):
    decode_shard(shard)
    assert list_cache_hits(shard, recipe=load_small_recipe("ads")) == [True, True]
    assert list_cache_hits(shard, recipe=load_small_recipe("ads", image_size=256)) == [False, False]


def test_changed_scan_is_decoded_again(shard, source):
    decode_shard(shard)
    write_scanned_pages(shard.workspace, source, {"b": 9})
    headers, inputs = decode_shard(shard)
    _, expected_inputs = decode_shard(shard, use_cache=False)
    assert [header["is_cached"] for header in headers] == [True, False]
    np.testing.assert_equal(inputs, expected_inputs)


def test_damaged_or_deleted_cache_is_rebuilt(shard):
    decode_shard(shard)
    (cache_path,) = map(Path, list_cache_files(shard.workspace))
    cache_path.write_bytes(cache_path.read_bytes()[:-1])
    assert list_cache_hits(shard) == [True, False]
    assert list_cache_hits(shard) == [True, True]
    shutil.rmtree(shard.workspace.get_uri("page_cache"))
    assert list_cache_hits(shard) == [False, False]
    assert list_cache_hits(shard) == [True, True]


def test_disabled_cache_is_not_read(shard):
    decode_shard(shard)
    assert list_cache_hits(shard, use_cache=False) == [False, False]


@pytest.mark.parametrize(
    "options",
    [{"use_cache": False}, {"sample_size": 2}, {"recipe": load_recipe("ads-tiny", [])}],
    ids=["no cache", "dry run", "network with crops"],
)
def test_cache_is_not_written(shard, options):
    assert list_cache_hits(shard, **options) == [False, False]
    assert list_cache_files(shard.workspace) == []


def test_unwritable_cache_is_reported_and_every_page_is_decoded(shard):
    Path(shard.workspace.get_uri("page_cache")).touch()
    headers, _ = decode_shard(shard)
    assert [header["scan_used"] for header in headers] == [True, True]
    assert headers[-1]["cache_error"].startswith("cannot write")


def test_detector_trains_from_the_cache_without_the_scans(shard, source):
    recipe = load_small_recipe()
    preprocessor = create_preprocessor(recipe.network, tokenizer=None)
    expected_images = [decode_training_page(preprocessor, page).page_image for page in shard.read_pages()]
    check_scans(shard, recipe)
    shutil.rmtree(source)
    preprocessor.cache_workspace = shard.workspace
    assert check_scans(shard, recipe) == []
    images = [decode_training_page(preprocessor, page).page_image for page in shard.read_pages()]
    np.testing.assert_equal(images, expected_images)


def test_training_that_augments_scans_rejects_a_damaged_scan_of_a_cached_page(shard, source):
    recipe = load_small_recipe("ads")
    check_scans(shard, recipe)
    (source / "b.png").write_bytes(b"damaged")
    assert [reject["page_id"] for reject in check_scans(shard, recipe)] == ["b"]


def test_scan_check_fills_the_cache_unless_it_is_disabled(shard):
    check_scans(shard, load_small_recipe(), use_cache=False)
    assert list_cache_files(shard.workspace) == []
    check_scans(shard, load_small_recipe())
    assert list_cache_hits(shard) == [True, True]
