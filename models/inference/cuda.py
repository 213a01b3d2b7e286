"""CUDA graphs and overlapped copies, as in the "CUDA semantics" page of PyTorch's documentation."""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import torch
from torch import Tensor

from models.core.inputs import Inputs
from models.core.network import Batch

WARM_UP_PASS_COUNT = 2  # cuDNN and cuBLAS allocate memory in their first pass, which a capture does not permit.

TensorFunction = Callable[[Tensor], Tensor]


class CapturedGraph(NamedTuple):
    """A recorded call. `replay` reads `static_input` and overwrites `static_output`."""

    replay: Callable[[], None]
    static_input: Tensor
    static_output: Tensor


class GraphedFunction:
    """Runs `function` with one launch instead of hundreds, from one CUDA graph for each input shape.

    `function` must not synchronize with the host. Use an instance in one thread at a time.
    """

    def __init__(self, function: TensorFunction) -> None:
        self._function = function
        self._graphs: dict[torch.Size, CapturedGraph] = {}

    @torch.inference_mode()
    def __call__(self, batch: Tensor) -> Tensor:
        if batch.shape not in self._graphs:
            self._graphs[batch.shape] = capture_graph(self._function, batch.clone())
        graph = self._graphs[batch.shape]
        graph.static_input.copy_(batch)
        graph.replay()
        return graph.static_output.clone()


def capture_graph(function: TensorFunction, static_input: Tensor) -> CapturedGraph:
    """Record `function(static_input)` in a graph that has a memory pool of its own."""
    stream = _get_stream("capture")
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        for _ in range(WARM_UP_PASS_COUNT):
            function(static_input)
    torch.cuda.current_stream().wait_stream(stream)
    graph = torch.cuda.CUDAGraph()
    # "thread_local" permits `copy_to_gpu` in other threads during the capture.
    with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
        static_output = function(static_input)
    return CapturedGraph(graph.replay, static_input, static_output)


def copy_to_gpu(inputs: Inputs, device: torch.device) -> Batch:
    """Return `inputs` on `device`. The copy uses pinned memory and its own stream, so it overlaps with any kernel."""
    stream = _get_stream("copy")
    with torch.cuda.stream(stream):
        pinned_tensors = {name: torch.from_numpy(array).pin_memory() for name, array in inputs.items()}
        batch = {name: tensor.to(device, non_blocking=True) for name, tensor in pinned_tensors.items()}
    stream.synchronize()
    for tensor in batch.values():
        tensor.record_stream(torch.cuda.default_stream(device))  # Delays the reuse of its memory by another copy.
    return batch


@cache
def _get_stream(purpose: str) -> torch.cuda.Stream:
    """Return this process's stream for `purpose`. The allocator keeps separate memory for each stream."""
    return torch.cuda.Stream()
