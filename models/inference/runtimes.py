"""Optimized runtimes for a trained tower: OpenVINO on a CPU, CUDA graphs on a GPU, and torch on any device."""

import copy
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import torch
from torch import Tensor

from models.core.towers import ImageTower, Tower
from models.devices import DTYPES
from models.inference.batch_norm_folding import fold_batch_norms
from models.inference.conversion import convert_module
from models.inference.cuda import GraphedFunction, TensorFunction
from models.inference.openvino_runner import OpenVinoRunner

# Takes chunks of a tower's input, and returns the fp32 features of all their rows, in order.
Runtime = Callable[[Sequence[Tensor]], Tensor]


def create_torch_runtime(tower: Tower, precision: str) -> Runtime:
    """Return a runtime that runs a copy of `tower` in `precision`, on the tower's device."""
    module = _copy_for_inference(tower, precision)
    needs_padding = isinstance(tower, ImageTower) and tower.mean.is_cuda
    return partial(_run_chunks, partial(run_with_padded_batch, module) if needs_padding else module)


def create_cuda_graph_runtime(tower: Tower, precision: str) -> Runtime:
    """Return a runtime that replays CUDA graphs of a copy of the image tower `tower` in `precision`."""
    graphed_tower = GraphedFunction(_copy_for_inference(tower, precision))
    return partial(_run_chunks, partial(run_with_padded_batch, graphed_tower))


def _copy_for_inference(tower: Tower, precision: str) -> Tower:
    device = tower.create_example_input().device
    module = fold_batch_norms(tower) if isinstance(tower, ImageTower) else copy.deepcopy(tower)
    return module.to(device, DTYPES[precision], memory_format=torch.channels_last)  # type: ignore[call-overload]


def _run_chunks(run_chunk: TensorFunction, chunks: Sequence[Tensor]) -> Tensor:
    return torch.cat([run_with_oom_splitting(run_chunk, chunk) for chunk in chunks]).float()


def run_with_padded_batch(function: TensorFunction, batch: Tensor) -> Tensor:
    """Pad the batch size to a power of two, because each new shape needs a cuDNN plan and a CUDA graph."""
    padded_count = 1 << (len(batch) - 1).bit_length()
    padding = batch.new_zeros(padded_count - len(batch), *batch.shape[1:])
    return function(torch.cat([batch, padding]))[: len(batch)]


def run_with_oom_splitting[T](
    function: Callable[[Any], T], batch: Any, concatenate: Callable[[list[Any]], Any] = torch.cat
) -> T:
    """Return `function(batch)`. If the GPU runs out of memory, halve `batch` and `concatenate` the two results."""
    if len(batch) == 1:
        return function(batch)
    # The retry is outside the handler, because the exception's traceback references the failed pass's tensors.
    with suppress(torch.OutOfMemoryError):
        return function(batch)
    middle = len(batch) // 2
    halves = batch[:middle], batch[middle:]
    return concatenate([run_with_oom_splitting(function, half, concatenate) for half in halves])


def create_openvino_runtime(tower: Tower, precision: str, low_latency: bool = False) -> Runtime:
    """Return a runtime that runs `tower` in an `OpenVinoRunner`. An image tower accepts chunks of exactly one image."""
    dynamic_axes = () if isinstance(tower, ImageTower) else (0, 1)
    converted_model = convert_module(tower, [tower.create_example_input()], [dynamic_axes])
    runner = OpenVinoRunner(converted_model, precision, torch.get_num_threads(), low_latency)

    def run_chunks(chunks: Sequence[Tensor]) -> Tensor:
        outputs = runner([[chunk.contiguous().numpy()] for chunk in chunks])
        return torch.cat([torch.from_numpy(output) for output in outputs])

    return run_chunks
