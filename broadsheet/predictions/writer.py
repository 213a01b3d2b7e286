"""Collects the results of one shard on the worker that scores it, and writes them together."""

from collections.abc import Sequence

import pyarrow as pa

from broadsheet.errors import BroadsheetError
from broadsheet.predictions.store import PredictionStore, ShardScoringTask
from broadsheet.workspace.fencing import FencingToken
from broadsheet.workspace.records import RejectRecord


class PredictionWriter:
    """Buffers the results of `shard_task` until `commit`.

    Attributes:
        completed_count: The number of results so far, in the unit of `ShardScoringTask.pending_count`.
    """

    def __init__(self, store: PredictionStore, shard_task: ShardScoringTask) -> None:
        self.completed_count = 0
        self._store = store
        self._shard_task = shard_task
        self._part_keys: set[str] = set()  # The first id of each part.
        self._predictions: list[pa.Table] = []
        self._regions: list[pa.Table] = []
        self._rejects: list[RejectRecord] = []

    def add_result(self, ids: Sequence[str], result: pa.Table | RejectRecord, regions: pa.Table | None = None) -> bool:
        """Record the result of one part. Return False if it is a duplicate, which a retried decoding task can cause.

        Args:
            ids: The scored boxes or articles, or the id of a page that has no boxes.
            result: Their predictions, or the reject of their page.
            regions: The page's detected regions.
        """
        if ids[0] in self._part_keys:
            return False
        self._part_keys.add(ids[0])
        if isinstance(result, pa.Table):
            self._predictions.append(result)
        else:
            self._rejects.append(result)
        if regions is not None:
            self._regions.append(regions)
        self.completed_count += len(ids)
        return True

    def commit(self, fencing_token: FencingToken) -> None:
        """Write the shard's regions and then its predictions. Repeating the commit stores the same rows.

        Raises:
            BroadsheetError: If results are missing, or the job has ended or lost its lease. Nothing is written.
        """
        shard_task = self._shard_task
        if self.completed_count != shard_task.pending_count:
            raise BroadsheetError(
                f"the shard {shard_task.shard} has {self.completed_count:,} of {shard_task.pending_count:,} expected "
                "results; run the command again"
            )
        fencing_token.check_current()
        if not self._store.is_current(shard_task.file_name):
            return
        if self._regions:
            self._store.write_regions(shard_task.file_name, self._regions)
        self._store.write_file(shard_task.file_name, self._predictions, self._rejects)
