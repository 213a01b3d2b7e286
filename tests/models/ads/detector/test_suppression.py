import numpy as np
import pytest
import torch
from torchvision.ops import batched_nms

from models.ads.detector import suppression
from models.ads.detector.suppression import select_regions


def create_candidates(page_count, candidate_count):
    generator = torch.Generator().manual_seed(0)
    candidates = torch.rand(page_count, candidate_count, 10, generator=generator)
    candidates[..., 0] = (3 * candidates[..., 0]).floor()
    candidates[..., 2:4] /= 2
    candidates[..., 4:6] = candidates[..., 2:4] + 0.1 + 0.4 * candidates[..., 4:6]
    return candidates


@pytest.mark.parametrize("xp", [np, torch], ids=["numpy", "torch"])
@pytest.mark.parametrize("candidate_count", [20, 1000])
def test_selection_equals_that_of_torchvision(xp, candidate_count):
    candidates = create_candidates(2, candidate_count)
    padded_regions = select_regions(xp.asarray(candidates), xp)
    for page_candidates, regions in zip(candidates, np.asarray(padded_regions), strict=True):
        confident = page_candidates[page_candidates[:, 1] >= suppression.MIN_SCORE]
        indices = batched_nms(confident[:, 2:6], confident[:, 1], confident[:, 0], suppression.SUPPRESSION_IOU)
        expected = confident[indices[: suppression.MAX_REGIONS], :2]
        assert regions[regions[:, 5] > 0][:, [0, 5]].tolist() == expected.tolist()


def test_edges_are_the_weighted_mean_of_confident_candidates_of_the_same_region():
    candidates = [
        (0, 0.9, 0.1, 0.1, 0.5, 0.5, 1, 1, 1, 1),
        (0, 0.8, 0.1, 0.1, 0.54, 0.5, 1, 1, 3, 1),
        (0, 0.01, 0.1, 0.1, 0.5, 0.55, 9, 9, 9, 9),
        (1, 0.7, 0.1, 0.1, 0.5, 0.55, 9, 9, 9, 9),
    ]
    (regions,) = select_regions(np.array([candidates], np.float32), np)
    assert regions[0] == pytest.approx([0, 0.1, 0.1, 0.43, 0.4, 0.9])


def test_candidate_without_area_is_no_region():
    candidates = [(0, 0.9, 0.5, 0.5, 0.1, 0.1, 1, 1, 1, 1), (0, 0.5, 0.1, 0.1, 0.5, 0.5, 1, 1, 1, 1)]
    (regions,) = select_regions(np.array([candidates], np.float32), np)
    assert regions[:, 5].nonzero()[0].tolist() == [1]
