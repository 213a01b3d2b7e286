"""Decodes the detector's dense output into one candidate region for each cell and category."""

import torch
from torch import Tensor

from models.ads.detector.losses import MAX_OFFSET
from models.ads.detector.tower import DetectorOutput


def compute_candidates(output: DetectorOutput) -> Tensor:
    """Return the input of `select_regions`, [pages, categories * cells, 10].

    A row has the category's index, the score, the left, top, right and bottom edge as fractions of the page, and the
    weight of each edge, which is the score divided by the edge's predicted variance.
    """
    scores = output.score_logits.sigmoid()[..., None]
    categories = torch.arange(scores.shape[1], device=scores.device)[:, None, None].expand_as(scores).to(scores)
    offsets = output.offsets.clamp(-MAX_OFFSET, MAX_OFFSET)
    left, top, right, bottom = offsets.sinh().unbind(-1)
    x, y = output.centres.unbind(-1)
    columns, rows = output.grid_size
    edges = torch.stack([(x - left) / columns, (y - top) / rows, (x + right) / columns, (y + bottom) / rows], dim=-1)
    errors = output.log_errors.clamp(-8, 8).exp() * offsets.cosh()
    return torch.cat([categories, scores, edges, scores / errors.square()], dim=-1).flatten(1, 2)
