"""Prevents writes by tasks that outlive their job's lease."""

from dataclasses import dataclass

from broadsheet import storage
from broadsheet.errors import BroadsheetError, MissingFileError


@dataclass(frozen=True)
class FencingToken:
    """Identifies the job that holds the lease `lease_name`, so that tasks of an earlier job cannot commit."""

    uri: str
    value: bytes
    lease_name: str = "tables"

    def check_current(self) -> None:
        """Raise `BroadsheetError` unless the file at `uri` still contains `value`. Tasks call it before they write."""
        try:
            stored_value = storage.read_file(self.uri)
        except MissingFileError:  # The job has ended.
            stored_value = None
        if stored_value != self.value:
            raise BroadsheetError(
                f"the fencing token in {self.uri} was replaced: this job lost the {self.lease_name!r} lease and "
                "another took over; run the command again after that job has finished"
            )
