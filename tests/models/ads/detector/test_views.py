import numpy as np
import pytest
import torch

from broadsheet.ads.ground_truth.areas import WHOLE_PAGE, build_area_row
from broadsheet.ads.ground_truth.region_targets import RegionGroundTruth
from models.ads.detector.augmentation import augment_scans
from models.ads.detector.views import AnnotatedScan, collate_views, draw_window, swap_advertisements

HEIGHT, WIDTH = 200, 100


def create_scan(ad_level, *other_areas):
    """Return a white page with one advertisement of a uniform grey level `ad_level`."""
    pixels = np.full((HEIGHT, WIDTH, 1), 255, np.uint8)
    pixels[60:140, 20:60] = ad_level
    areas = [build_area_row(WHOLE_PAGE, "editorial"), build_area_row((0.2, 0.3, 0.4, 0.4), "ad"), *other_areas]
    return AnnotatedScan(
        pixels, RegionGroundTruth.from_areas([{"category": None, "annotated_categories": None} | row for row in areas])
    )


@pytest.mark.parametrize("seed", range(12))
def test_region_of_a_view_outlines_the_augmented_pixels(seed):
    torch.manual_seed(seed)
    inputs = collate_views([create_scan(0)], [draw_window(np.random.default_rng(seed))])
    view = augment_scans(torch.from_numpy(inputs["scans"]), torch.from_numpy(inputs["windows"]))[0, :, :, 0]
    rows, columns = np.nonzero(view.numpy() < 128)
    outline = columns.min() / WIDTH, rows.min() / HEIGHT, (columns.max() + 1) / WIDTH, (rows.max() + 1) / HEIGHT
    assert inputs["regions"][0, 0, :4] == pytest.approx(outline, abs=0.025)


def test_swapped_advertisement_has_the_donor_pixels_and_loses_the_regions_inside_it(monkeypatch):
    monkeypatch.setattr("models.ads.detector.views.SWAP_PROBABILITY", 1)
    scan = create_scan(0, build_area_row((0.3, 0.4, 0.1, 0.1), "editorial") | {"category": "photograph"})
    swapped = swap_advertisements(scan, create_scan(100), np.random.default_rng(0))
    assert np.array_equal(swapped.pixels, create_scan(100).pixels)
    assert swapped.ground_truth.regions[:, 4].tolist() == [0]
    assert scan.pixels.min() == 0
