"""The placeholder batch that the ads networks share."""

import numpy as np

from models.ads.preprocessing import Box, DecodedPage, PagePreprocessor, collate_page_inputs
from models.training.batches import TrainingBatch

BLANK_BOX: Box = {"x": 0, "y": 0, "width": 0, "height": 0, "text": None}


def build_idle_batch(preprocessor: PagePreprocessor, member_count: int, epoch: int) -> TrainingBatch:
    """Return a batch of one box with zero weight, for a worker that has no box in a step.

    That worker must still run the step, because the other workers wait for its gradients.
    """
    inputs = collate_page_inputs([DecodedPage(preprocessor, None, None).build_inputs([BLANK_BOX])])
    return TrainingBatch(inputs, np.zeros(1, np.float32), np.zeros((1, member_count), np.float32), epoch)
