"""The implementation of `models.training.task.ParallelMap` with Ray tasks."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import batched
from typing import Any

import ray

from broadsheet.progress import ProgressCallback


@dataclass(frozen=True)
class RayParallelMap:
    """Runs each chunk of items in a Ray task with one CPU, and reports the completed item count to `progress`.

    NumPy arrays and Arrow tables in the results are views of Ray's object store, which spills to disk.
    """

    progress: ProgressCallback

    def __call__[ResultT](
        self,
        function: Callable[..., ResultT],
        items: Sequence[Any],
        *shared_arguments: object,
        activity: str,
        chunk_size: int = 1,
    ) -> list[ResultT]:
        remote_function = ray.remote(_map_chunk)
        shared_references = [ray.put(argument) for argument in shared_arguments]
        chunk_references = [
            remote_function.remote(function, chunk, *shared_references)
            for chunk in batched(items, chunk_size, strict=False)
        ]
        results: list[ResultT] = []
        for chunk_reference in chunk_references:
            self.progress(activity, len(results), len(items))
            results += ray.get(chunk_reference)
        return results


def _map_chunk[ResultT](
    function: Callable[..., ResultT], chunk: Sequence[Any], *shared_arguments: object
) -> list[ResultT]:
    return [function(item, *shared_arguments) for item in chunk]
