"""Selection of the torch device, the floating-point precision and the thread count."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import torch

from broadsheet.errors import BroadsheetError
from models.recipes.schema import Precision

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}


def get_default_device() -> torch.device:
    """Return the GPU if torch can use one, or else the CPU."""
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def get_reserved_device(has_gpu: bool) -> torch.device:
    """Return the device of a worker, for which a GPU is reserved if `has_gpu` is true.

    Raises:
        BroadsheetError: If torch cannot use the reserved GPU. The worker would silently run on one CPU core.
    """
    if has_gpu and not torch.cuda.is_available():
        raise BroadsheetError("torch cannot use a worker's GPU; update its NVIDIA driver, or pass --gpus-per-worker 0")
    return torch.device("cuda" if has_gpu else "cpu")


def resolve_precision(requested: Precision, device: torch.device, *, training: bool) -> Precision:
    """Return `requested`, or for "auto" the fastest precision on `device`.

    Raises:
        BroadsheetError: If fp16 is requested on a CPU.
    """
    if requested == "fp16" and device.type == "cpu":
        raise BroadsheetError("the precision fp16 needs a GPU; on a CPU, use auto, bf16 or fp32")
    if requested != "auto":
        return requested
    if device.type == "cpu":
        capabilities = torch.cpu.get_capabilities()
        return "bf16" if capabilities.get("avx512_bf16") or capabilities.get("amx_bf16") else "fp32"
    # Gradients need the exponent range of bf16, while scores benefit from the three more mantissa bits of fp16.
    return "bf16" if training and torch.cuda.is_bf16_supported(including_emulation=False) else "fp16"


@contextmanager
def create_torch_thread_pool(thread_count: int, intra_op_thread_count: int) -> Iterator[ThreadPoolExecutor]:
    """Yield a pool of `thread_count` threads, in each of which torch uses `intra_op_thread_count` threads."""
    previous_count = torch.get_num_threads()
    try:
        with ThreadPoolExecutor(
            thread_count, initializer=torch.set_num_threads, initargs=(intra_op_thread_count,)
        ) as pool:
            yield pool
    finally:
        torch.set_num_threads(previous_count)  # The initializer has also changed the default for new threads.
