import numpy as np
import pytest
import torch

from models.ads.detector.decoding import compute_candidates
from models.ads.detector.losses import compute_detection_loss, compute_mask_loss
from models.ads.detector.suppression import select_regions
from models.ads.detector.tower import CATEGORY_COUNT, FEATURE_CHANNELS, HEAD_CHANNELS, DetectorOutput

# A large advertisement, a photograph inside it, and a headline that is thinner than a cell.
REGIONS = [(0.1, 0.3, 0.8, 0.9, 0), (0.2, 0.4, 0.5, 0.6, 1), (0.1, 0.09, 0.9, 0.12, 6)]


def create_maps():
    return torch.zeros(1, FEATURE_CHANNELS + sum(HEAD_CHANNELS), 14, 10, requires_grad=True)


def optimize_output(compute_loss):
    """Optimize the output maps themselves, and return them as a `DetectorOutput`."""
    maps = create_maps()
    optimizer = torch.optim.Adam([maps], lr=0.2)
    for _ in range(200):
        optimizer.zero_grad()
        compute_loss(DetectorOutput.from_maps(maps)).sum().backward()
        optimizer.step()
        optimizer.param_groups[0]["lr"] *= 0.98
    return DetectorOutput.from_maps(maps.detach())


def test_minimum_of_detection_loss_decodes_to_the_annotated_regions():
    padded_regions = torch.tensor([[*REGIONS, (0, 0, 0, 0, 0)]])
    is_annotated = torch.ones(1, CATEGORY_COUNT, dtype=torch.bool)
    output = optimize_output(lambda output: compute_detection_loss(output, padded_regions, is_annotated))
    (regions,) = select_regions(compute_candidates(output).numpy(), np)
    confident_regions = sorted(regions[regions[:, 5] > 0.5, :5].tolist())
    expected = [(category, left, top, right - left, bottom - top) for left, top, right, bottom, category in REGIONS]
    assert np.array(confident_regions) == pytest.approx(np.array(expected), abs=0.005)


def test_categories_that_a_page_was_not_annotated_for_get_no_gradient():
    maps = create_maps()
    only_advertisements = torch.arange(CATEGORY_COUNT)[None] == 0
    compute_detection_loss(DetectorOutput.from_maps(maps), torch.tensor([REGIONS[:1]]), only_advertisements).backward()
    gradients = DetectorOutput.from_maps(maps.grad).score_logits[0]
    assert gradients[0].abs().min() > 0
    assert gradients[1:].abs().max() == 0


def test_mask_learns_labelled_rectangles_and_ignores_other_cells():
    rectangles = torch.tensor([[(0, 0, 1, 0.5, 0), (0, 0, 0.5, 0.5, 1)]])
    mask = optimize_output(lambda output: compute_mask_loss(output, rectangles)).mask_logits[0].sigmoid()
    assert mask[:14, :10].min() > 0.9
    assert mask[:14, 10:].max() < 0.1
    assert mask[14:].numpy() == pytest.approx(0.5)
