"""Inference: runs a trained network with optimized towers."""

import logging
from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from typing import NamedTuple, cast

import numpy as np
import torch
from torch import Tensor

from broadsheet.errors import BroadsheetError, format_single_line
from models.core.inputs import NO_TOKEN, Inputs
from models.core.network import Batch, Network, OptimizedTower, OptimizedTowers, to_batch
from models.core.towers import ImageTower, Tower
from models.devices import resolve_precision
from models.inference.cuda import GraphedFunction, TensorFunction, copy_to_gpu
from models.inference.predictions import MAX_RELATIVE_ERROR, Predictions, compute_relative_error
from models.inference.runtimes import (
    Runtime,
    create_cuda_graph_runtime,
    create_openvino_runtime,
    create_torch_runtime,
    run_with_oom_splitting,
    run_with_padded_batch,
)
from models.recipes.schema import Precision

CUDA_GRAPHS = "cuda-graphs"  # The runtime for image towers on a GPU. The shapes of texts vary too much for it.
# The size limits of one forward pass, by runtime and device type. A chunk always has at least one image or text.
MAX_PIXELS_PER_CHUNK = {
    ("openvino", "cpu"): 1,
    ("torch", "cpu"): 550_000,
    ("torch", "cuda"): 17_500_000,
    (CUDA_GRAPHS, "cuda"): 17_500_000,
}
MAX_TOKENS_PER_CHUNK = {("openvino", "cpu"): 256, ("torch", "cpu"): 512, ("torch", "cuda"): 32_768}

logger = logging.getLogger(__name__)


class Backend(NamedTuple):
    """The runtime ("openvino", "cuda-graphs" or "torch") and the precision in which a tower runs."""

    runtime: str
    precision: Precision

    def __str__(self) -> str:
        return f"{self.runtime} {self.precision}"


REFERENCE_BACKEND = Backend("torch", "fp32")  # Runs any tower, and needs no verification.


class LoadedParts(list[Inputs]):
    """Parts whose collated `batch` is already on the scorer's device. A slice is a plain list."""

    def __init__(self, parts: Sequence[Inputs], batch: Batch) -> None:
        super().__init__(parts)
        self.batch = batch


class Scorer:
    """Scores inputs with `network`, and runs each tower on the fastest backend that reproduces its features.

    A recipe can name any backbone, and some fail in OpenVINO or in half precision. Such a tower falls back to torch,
    and then to fp32. `str(scorer)` names the backends in use.

    Args:
        network: The trained network. It is moved to `device` and set to evaluation mode.
        device: The device to run on.
        precision: The towers' precision. Only "auto" permits the fallback to fp32.
        runtime: The preferred runtime. The default is "openvino" on a CPU and "cuda-graphs" on a GPU. Only the towers
            of "torch" may run in several threads at a time.
        low_latency: Minimize the time of one small call, instead of maximizing the throughput of large ones.
        allow_fallback: Permit the fallback to fp32 for any `precision`.

    Raises:
        BroadsheetError: If a tower cannot run in `precision`, and the fallback to fp32 is not permitted.
    """

    def __init__(
        self,
        network: Network,
        device: torch.device,
        precision: Precision = "auto",
        runtime: str | None = None,
        low_latency: bool = False,
        *,
        allow_fallback: bool = False,
    ) -> None:
        self._network = network.eval().to(device)
        self._device = device
        self._low_latency = low_latency
        resolved_precision = resolve_precision(precision, device, training=False)
        preferred_runtime = runtime or ("openvino" if device.type == "cpu" else CUDA_GRAPHS)
        candidates = [Backend(preferred_runtime, resolved_precision), Backend("torch", resolved_precision)]
        if precision == "auto" or allow_fallback:
            candidates.append(REFERENCE_BACKEND)
        self._candidate_backends = list(dict.fromkeys(candidates))
        self._used_backends: set[Backend] = set()
        self.towers: dict[str, OptimizedTower] = {}
        for name, tower in network.towers.items():
            backend, self.towers[name] = self._select_verified_backend(name, cast(Tower, tower))
            self._used_backends.add(backend)
        self._decode_regions: TensorFunction = network.decode_regions
        if Backend(CUDA_GRAPHS, resolved_precision) in self._used_backends:
            self._decode_regions = partial(run_with_padded_batch, GraphedFunction(network.decode_regions))

    def __str__(self) -> str:
        backends = sorted(self._used_backends) or [REFERENCE_BACKEND]
        return f"{' and '.join(map(str, backends))} on {self._device.type}"

    def __call__(self, parts: Sequence[Inputs]) -> np.ndarray:
        """Return the probability of the positive class for each row of `parts`."""
        return self._predict(parts, with_regions=False).scores

    def compute_logits(self, parts: Sequence[Inputs]) -> np.ndarray:
        """Return the logits of `parts`, [rows, members]."""
        return self._predict(parts, with_regions=False).logits

    def predict(self, parts: Sequence[Inputs]) -> Predictions:
        """Return the logits and the detected regions of `parts`, from one pass of each tower."""
        return self._predict(parts, with_regions=True)

    def load_parts(self, parts: Sequence[Inputs]) -> LoadedParts:
        """Collate `parts` and copy them to the device. It may run while another thread scores earlier parts."""
        copy_to_device = copy_to_gpu if self._device.type == "cuda" else to_batch
        return LoadedParts(parts, copy_to_device(self._network.collate(parts), self._device))

    @torch.inference_mode()
    def _predict(self, parts: Sequence[Inputs], with_regions: bool) -> Predictions:
        predict_batch = partial(self._predict_batch, with_regions=with_regions)
        return run_with_oom_splitting(predict_batch, parts, Predictions.concatenate)

    def _predict_batch(self, parts: Sequence[Inputs], with_regions: bool) -> Predictions:
        batch = (parts if isinstance(parts, LoadedParts) else self.load_parts(parts)).batch
        logits, feature_maps = self._network.predict(batch, self.towers)
        if not logits.isfinite().all():  # Half precision may overflow on a rare input.
            logits, feature_maps = self._network.predict(batch, self._reference_towers)
        regions = None
        if with_regions and feature_maps is not None and len(feature_maps):
            regions = self._decode_regions(feature_maps).cpu().numpy()
        return Predictions.from_outputs(logits.cpu().numpy(), regions)

    @cached_property
    def _reference_towers(self) -> OptimizedTowers:
        towers = self._network.towers
        return {name: self._optimize_tower(cast(Tower, tower), REFERENCE_BACKEND) for name, tower in towers.items()}

    @torch.no_grad()
    def _select_verified_backend(self, name: str, tower: Tower) -> tuple[Backend, OptimizedTower]:
        """Return the first candidate backend that reproduces the features of `tower`, and the tower on it."""
        verification_input = tower.create_verification_input()
        expected = tower(verification_input).cpu().numpy()
        for backend in self._candidate_backends:
            if backend.runtime == CUDA_GRAPHS and not isinstance(tower, ImageTower):
                continue
            if backend == REFERENCE_BACKEND:
                return backend, self._optimize_tower(tower, backend)
            try:
                optimized_tower = self._optimize_tower(tower, backend)
                relative_error = compute_relative_error(optimized_tower(verification_input).cpu().numpy(), expected)
            except Exception as error:  # A converter propagates any exception of the backbone's code.
                failure = format_single_line(error)[:300]
                logger.warning("%s cannot run the %s tower", backend, name, exc_info=True)
                continue
            if relative_error <= MAX_RELATIVE_ERROR[backend.precision]:
                return backend, optimized_tower
            failure = f"its features have a relative error of {relative_error:.2f}"
            logger.warning("%s cannot run the %s tower: %s", backend, name, failure)
        raise BroadsheetError(
            f"the model's {name} tower cannot run with --precision={backend.precision} on {self._device.type} "
            f"({failure}); use --precision=auto or --precision=fp32"
        )

    def _optimize_tower(self, tower: Tower, backend: Backend) -> OptimizedTower:
        if backend.runtime == "openvino":
            runtime = create_openvino_runtime(tower, backend.precision, self._low_latency)
        elif backend.runtime == CUDA_GRAPHS:
            runtime = create_cuda_graph_runtime(tower, backend.precision)
        else:
            runtime = create_torch_runtime(tower, backend.precision)
        if not isinstance(tower, ImageTower):
            return partial(_compute_text_features, runtime, MAX_TOKENS_PER_CHUNK[backend.runtime, self._device.type])
        pixels_per_image = tower.create_example_input()[..., 0].numel()
        max_image_count = max(MAX_PIXELS_PER_CHUNK[backend.runtime, self._device.type] // pixels_per_image, 1)
        chunk_size = 1 << (max_image_count.bit_length() - 1)  # Rounded down to a power of two.
        return partial(_compute_image_features, runtime, chunk_size, tower.get_feature_shape())


def _compute_image_features(
    runtime: Runtime, chunk_size: int, feature_shape: tuple[int, ...], images: Tensor
) -> Tensor:
    if not len(images):
        return torch.zeros(0, *feature_shape, device=images.device)
    return runtime(images.split(chunk_size))


def _compute_text_features(runtime: Runtime, max_tokens_per_chunk: int, tokens: Tensor) -> Tensor:
    """Run each distinct text once, in chunks of similar length, which minimizes padding."""
    unique_texts, text_indices = tokens.unique(dim=0, return_inverse=True)
    lengths, order = (unique_texts != NO_TOKEN).sum(dim=1).sort(descending=True, stable=True)
    chunks = _split_into_chunks(unique_texts[order], lengths.tolist(), max_tokens_per_chunk)
    features = runtime(list(chunks))
    return features[order.argsort()[text_indices]]


def _split_into_chunks(texts: Tensor, lengths: list[int], max_tokens_per_chunk: int) -> Iterator[Tensor]:
    """Yield consecutive rows of `texts`, which is sorted by descending length, trimmed to each chunk's longest text."""
    start = 0
    while start < len(texts):
        text_count = max(max_tokens_per_chunk // lengths[start], 1)
        yield texts[start : start + text_count, : lengths[start]]
        start += text_count
