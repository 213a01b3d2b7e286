"""Runs a model in OpenVINO on the CPU. This module does not import torch."""

import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from models.inference.predictions import MAX_RELATIVE_ERROR, compute_relative_error

OPENVINO_PRECISIONS = {"fp32": "f32", "bf16": "bf16"}


class OpenVinoRunner:
    """Compiles `model`, which has one output. Use an instance in one thread at a time.

    Args:
        model: An `openvino.Model`.
        precision: "fp32" or "bf16".
        thread_count: The number of CPUs to use.
        low_latency: If true, all threads work on one request. Otherwise each thread runs a separate request, which
            then stays in that core's cache.
    """

    def __init__(self, model: Any, precision: str, thread_count: int, low_latency: bool = False) -> None:
        openvino = import_openvino()
        settings = {
            "PERFORMANCE_HINT": "THROUGHPUT",
            "INFERENCE_PRECISION_HINT": OPENVINO_PRECISIONS[precision],
            "INFERENCE_NUM_THREADS": thread_count,
            "NUM_STREAMS": 1 if low_latency else thread_count,
            "ENABLE_CPU_PINNING": False,  # Decoding tasks share the cores.
        }
        self._queue = openvino.AsyncInferQueue(openvino.Core().compile_model(model, "CPU", settings), thread_count + 1)
        self._queue.set_callback(_store_output)

    def __call__(self, requests: Sequence[Sequence[np.ndarray]]) -> list[np.ndarray]:
        """Return the output for each of `requests`, which has the model's inputs in order."""
        outputs: list[Any] = [None] * len(requests)
        for index, inputs in enumerate(requests):
            self._queue.start_async(list(inputs), (outputs, index))
        self._queue.wait_all()
        return outputs


class ConvertedGraph(NamedTuple):
    """A part of a network in OpenVINO's file format, with inputs and the output that torch computes for them."""

    xml: bytes
    weights: bytes
    verification_inputs: list[np.ndarray]
    expected_output: np.ndarray

    def create_runner(self, precision: str, thread_count: int) -> OpenVinoRunner:
        """Compile the graph for this CPU, and raise `ValueError` unless it reproduces `expected_output`."""
        runner = OpenVinoRunner(import_openvino().Core().read_model(self.xml, self.weights), precision, thread_count)
        (output,) = runner([self.verification_inputs])
        relative_error = compute_relative_error(output, self.expected_output)
        if not relative_error <= MAX_RELATIVE_ERROR[precision]:  # NaN fails too.
            raise ValueError(f"the graph's output has a relative error of {relative_error:.2f} in {precision}")
        return runner


def _store_output(request: Any, destination: tuple[list[Any], int]) -> None:
    outputs, index = destination
    outputs[index] = request.get_output_tensor(0).data.copy()


def import_openvino() -> Any:
    """Return the `openvino` module, which sends usage telemetry unless the import of that package fails."""
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
    import openvino

    return openvino
