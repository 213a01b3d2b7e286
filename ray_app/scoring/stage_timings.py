"""Sums the time that a scoring job spends in each stage: decoding, the model, and writing."""

from dataclasses import dataclass, field, fields

MIN_BOTTLENECK_UTILIZATION = 0.8  # A stage with a lower utilization is waiting for another stage.


@dataclass
class StageDurations:
    """The wall-clock time of each stage, and the CPU time of the first two."""

    decoding_seconds: float = 0
    decoding_cpu_seconds: float = 0
    model_seconds: float = 0
    model_cpu_seconds: float = 0
    writing_seconds: float = 0


@dataclass
class ShardTimings(StageDurations):
    """The durations of one shard."""

    actor_ready_at: float = 0  # The timestamp at which the shard's actor had loaded the model.
    finished_at: float = 0


@dataclass
class StageTimings(StageDurations):
    """The durations of all shards of a job."""

    uses_gpus: bool = False
    shards_per_actor: int = 1  # The number of shards that an actor decodes and writes concurrently.
    # For each actor, the timestamp of its last result, keyed by the timestamp at which it had loaded the model.
    actor_intervals: dict[float, float] = field(default_factory=dict)

    def add_shard(self, timings: ShardTimings) -> None:
        """Add the durations of one shard."""
        for duration in fields(StageDurations):
            setattr(self, duration.name, getattr(self, duration.name) + getattr(timings, duration.name))
        previous_finished_at = self.actor_intervals.get(timings.actor_ready_at, 0)
        self.actor_intervals[timings.actor_ready_at] = max(previous_finished_at, timings.finished_at)

    def _sum_actor_seconds(self) -> float:
        return max(sum(finished_at - ready_at for ready_at, finished_at in self.actor_intervals.items()), 1e-9)

    def compute_model_utilization(self) -> float:
        """Return the fraction of the actors' time that they spent scoring."""
        return min(self.model_seconds / self._sum_actor_seconds(), 1)

    def find_bottleneck(self) -> str:
        """Return the stage that limited the job: decoding, model or writing."""
        if self.writing_seconds > max(self.decoding_seconds, self.model_seconds * self.shards_per_actor):
            return "writing"
        if self.uses_gpus:
            return "decoding" if self.compute_model_utilization() < MIN_BOTTLENECK_UTILIZATION else "model"
        return "decoding" if self.decoding_seconds > self.model_seconds else "model"

    def estimate_duration(self, cpu_count: int, actor_count: int) -> float:
        """Return the seconds that the measured work would take with these resources, if the stages fully overlap."""
        return max(
            (self.decoding_cpu_seconds + self.model_cpu_seconds) / cpu_count,
            self.decoding_seconds / (actor_count * self.shards_per_actor),
            self.model_seconds / actor_count,
        )
