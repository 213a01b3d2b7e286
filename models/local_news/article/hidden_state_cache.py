"""A disk cache of a frozen encoder's hidden states, so that the encoder runs once per article."""

import copy
import shutil
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch

from models.core.inputs import NO_TOKEN
from models.core.towers import TextTower
from models.devices import DTYPES

MAX_TOKENS_PER_PASS = {"cpu": 1024, "cuda": 32_768}
MAX_FREE_DISK_FRACTION = 0.5
STORAGE_DTYPE = np.dtype(np.float16)


class HiddenStateCache:
    """The hidden states of all `tokens`, [articles, max_tokens], in the file `path`. `width` is the hidden size.

    The workers on one machine share the file. One calls `create`, and each then calls `fill` for different rows.
    """

    def __init__(self, path: Path, tokens: np.ndarray, width: int) -> None:
        self._path = path
        self._tokens = tokens
        self._width = width
        # `tokens` is memory-mapped, and may be too large to compare in one piece.
        self._lengths = np.concatenate([(chunk != NO_TOKEN).sum(axis=1) for chunk in np.array_split(tokens, 100)])
        self._offsets = np.concatenate([[0], self._lengths.cumsum()])
        self._states: np.ndarray | None = None

    def create(self) -> bool:
        """Create the file and return True, or return False if it would exceed `MAX_FREE_DISK_FRACTION`."""
        byte_count = STORAGE_DTYPE.itemsize * self._width * int(self._offsets[-1])
        if byte_count > MAX_FREE_DISK_FRACTION * shutil.disk_usage(self._path.parent).free:
            return False
        with self._path.open("wb") as file:
            file.truncate(byte_count)
        return True

    @torch.inference_mode()
    def fill(
        self,
        tower: TextTower,
        device: torch.device,
        precision: str,
        row_indices: np.ndarray,
        progress: Callable[[int, int], None],
    ) -> None:
        """Open the file, and write the states of `row_indices`. `progress` gets the finished and total token count."""
        encoder = copy.deepcopy(tower).to(device, DTYPES[precision]).eval()
        self._states = np.memmap(self._path, STORAGE_DTYPE, "r+").reshape(-1, self._width)
        pending_indices = row_indices[np.argsort(-self._lengths[row_indices], kind="stable")]
        total_token_count = int(self._lengths[row_indices].sum())
        finished_token_count = 0
        while len(pending_indices):
            max_length = self._lengths[pending_indices[0]]
            batch_size = max(MAX_TOKENS_PER_PASS[device.type] // max_length, 1)
            batch_indices, pending_indices = np.split(pending_indices, [batch_size])
            tokens = torch.from_numpy(self._tokens[batch_indices, :max_length]).to(device, torch.int64)
            batch_states = encoder.compute_hidden_states(tokens).half().cpu().numpy()
            for index, states in zip(batch_indices, batch_states, strict=True):
                self._states[self._offsets[index] : self._offsets[index + 1]] = states[: self._lengths[index]]
            finished_token_count += int(self._lengths[batch_indices].sum())
            progress(finished_token_count, total_token_count)

    def read_states(self, row_indices: np.ndarray) -> np.ndarray:
        """Return the states of `row_indices`, [rows, max length, width], padded with zeros. Call `fill` first."""
        assert self._states is not None
        batch_states = np.zeros((len(row_indices), self._lengths[row_indices].max(), self._width), STORAGE_DTYPE)
        for states, index in zip(batch_states, row_indices, strict=True):
            states[: self._lengths[index]] = self._states[self._offsets[index] : self._offsets[index + 1]]
        return batch_states
