"""The layout of checkpoints in a workspace: one directory for each, which is complete once it has its marker file."""

import json
from dataclasses import dataclass
from typing import NamedTuple, TypedDict

from broadsheet import storage

MARKER_FILE = "checkpoint.json"

HeldOutLosses = list[tuple[int, float]]  # The step and the stopping metric of each held-out evaluation.


class _Marker(TypedDict):
    partitions: int
    held_out_losses: HeldOutLosses


class _CheckpointName(NamedTuple):
    step: int
    steps_per_epoch: int


@dataclass(frozen=True)
class CheckpointStore:
    """The checkpoints of one recipe on one training set.

    Attributes:
        uri: The parent directory of the checkpoints.
        partition_count: The number of workers among which ZeRO partitions the optimizer state in this run.
        steps_per_epoch: The value for this run. A stored checkpoint may have another, because the batch size grows if
            the workers outnumber it. Methods return step numbers that are rescaled to this value.
    """

    uri: str
    partition_count: int
    steps_per_epoch: int

    def get_checkpoint_uri(self, step: int) -> str:
        """Return the URI of this run's checkpoint after `step`."""
        return f"{self.uri}/step-{step}-of-{self.steps_per_epoch}"

    def find_latest(self, max_step: int) -> tuple[int, str | None]:
        """Return the step and the URI of the latest complete checkpoint up to `max_step`, or 0 and None."""
        candidates = []
        for entry in storage.list_directory(self.uri):
            if storage.get_version(f"{entry.uri}/{MARKER_FILE}"):
                step = self._convert_step(_parse_checkpoint_name(entry.uri).step, entry.uri)
                if step <= max_step:
                    candidates.append((step, entry.uri))
        return max(candidates, default=(0, None))

    def needs_conversion(self, checkpoint_uri: str | None) -> bool:
        """Return whether `checkpoint_uri` is a checkpoint with a partition count other than this run's."""
        return checkpoint_uri is not None and _read_marker(checkpoint_uri)["partitions"] != self.partition_count

    def read_losses(self, checkpoint_uri: str) -> HeldOutLosses:
        """Return the held-out evaluations up to the checkpoint."""
        losses = _read_marker(checkpoint_uri)["held_out_losses"]
        return [(self._convert_step(step, checkpoint_uri), loss) for step, loss in losses]

    def commit_checkpoint(self, checkpoint_uri: str, losses: HeldOutLosses) -> None:
        """Write the marker file. Call it after all workers have uploaded their files."""
        marker = _Marker(partitions=self.partition_count, held_out_losses=losses)
        storage.write_file(f"{checkpoint_uri}/{MARKER_FILE}", json.dumps(marker).encode())

    def delete_checkpoint(self, checkpoint_uri: str) -> None:
        """Delete a checkpoint, marker first, so that an interrupted deletion leaves none that appears complete."""
        storage.delete_file(f"{checkpoint_uri}/{MARKER_FILE}")
        storage.delete_directory(checkpoint_uri)

    def _convert_step(self, step: int, checkpoint_uri: str) -> int:
        return step * self.steps_per_epoch // _parse_checkpoint_name(checkpoint_uri).steps_per_epoch


def _parse_checkpoint_name(checkpoint_uri: str) -> _CheckpointName:
    _, step, _, steps_per_epoch = storage.get_basename(checkpoint_uri).split("-")
    return _CheckpointName(int(step), int(steps_per_epoch))


def _read_marker(checkpoint_uri: str) -> _Marker:
    return json.loads(storage.read_file(f"{checkpoint_uri}/{MARKER_FILE}"))
