"""Writes training curves as TensorBoard event files."""

import tempfile
import time
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from tensorboardX import SummaryWriter

from broadsheet import storage


class _ScalarEvent(NamedTuple):
    tag: str
    value: float
    step: int
    timestamp: float


class TensorBoardLogger:
    """Buffers scalars, and writes a new event file on each flush, because an object store cannot append."""

    def __init__(self, output_uri: str | None) -> None:
        """Log to the directory `output_uri`, or discard all scalars if it is None."""
        self._output_uri = output_uri
        self._events: list[_ScalarEvent] = []

    def add_scalars(self, step: int, scalars: Mapping[str, float]) -> None:
        """Buffer the value of each tag in `scalars` at `step`."""
        if self._output_uri:
            self._events += [_ScalarEvent(tag, value, step, time.time()) for tag, value in scalars.items()]

    def flush(self) -> None:
        """Write the buffered scalars, if there are any. TensorBoard reads the files in the order of their names."""
        if not self._events:
            return
        with tempfile.TemporaryDirectory() as temporary_directory:
            with SummaryWriter(temporary_directory) as writer:
                for event in self._events:
                    writer.add_scalar(event.tag, event.value, event.step, event.timestamp)
            (event_file,) = Path(temporary_directory).iterdir()
            storage.write_file(f"{self._output_uri}/events.out.tfevents.{time.time_ns()}", event_file.read_bytes())
        self._events.clear()
