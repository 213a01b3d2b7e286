import pytest

from broadsheet.ads.split import split_pages
from broadsheet.errors import BroadsheetError
from broadsheet.progress import discard_progress
from models.ads.kblab.ablation import FeatureCache, run_ablation
from models.recipes.loader import load_recipe


def test_ablation_trains_twelve_variants_on_cached_features(workspace, monkeypatch):
    recipe = load_recipe("ads-tiny", ["training.holdout=0.25"])
    split = split_pages(workspace, None)
    page = split.validation[0]
    invalid_page = {**page, "image_uri": page["ocr_uri"], "version": "invalid"}
    split.validation.insert(0, invalid_page)

    summary = run_ablation(workspace, recipe, split, discard_progress)
    assert [entry.partition(": ")[0] for entry in summary.unusable_scans] == [invalid_page["image_uri"]]
    accuracies = {(variant.name, variant.position): variant.validation.accuracy for variant in summary.variants}
    assert len(accuracies) == 12
    # With only the page tower and no position, all boxes of a page have the same input.
    assert accuracies["full", True] > accuracies["global", False] + 0.1

    split.validation.remove(invalid_page)
    monkeypatch.delattr(FeatureCache, "_compute_features")
    assert run_ablation(workspace, recipe, split, discard_progress).variants == summary.variants


def test_ablation_rejects_a_recipe_without_the_kblab_network(workspace):
    with pytest.raises(BroadsheetError, match="a recipe like ads-kblab"):
        run_ablation(workspace, load_recipe("ads"), split_pages(workspace, None), discard_progress)
