"""The settings for rating publishers as local or non-local.

The workspace stores the latest settings, so that `ingest articles` can rate the publishers again.
"""

from datetime import date, timedelta
from typing import Literal, Self

from pydantic import BaseModel

from broadsheet import storage
from broadsheet.errors import BroadsheetError
from broadsheet.workspace.workspace import Workspace

LOCAL = "local"
NON_LOCAL = "non_local"
AMBIGUOUS = "ambiguous"
VERDICTS = (LOCAL, NON_LOCAL, AMBIGUOUS)
SETTINGS_FILE = "rating.json"


class RatingSettings(BaseModel, frozen=True):
    """The rating options of `ingest clicks`. The field names are the keys of `SETTINGS_FILE`.

    Attributes:
        rule: "share" rates by audience divergence, and "paper" by the number of focus cities.
        gap: A publisher's focus cities are those with a gap ratio below this value.
        local_below: By the paper's rule, a publisher with fewer focus cities is local.
        non_local_above: By the paper's rule, a publisher with more focus cities is non-local.
        since: The first day whose clicks are used.
        until: The last day whose clicks are used.
        last_days: The length of a window that ends on `until`, or else on the last day of the logs.
    """

    rule: Literal["share", "paper"] = "share"
    gap: float = 0.25
    local_below: int = 5
    non_local_above: int = 100
    since: date | None = None
    until: date | None = None
    last_days: int | None = None

    def validate_options(self) -> None:
        """Raise `BroadsheetError` if a value is out of range or conflicts with another."""
        if not 0 < self.gap <= 1:
            raise BroadsheetError(f"--gap must be in (0, 1]; got {self.gap}")
        if self.local_below > self.non_local_above + 1:
            raise BroadsheetError(
                f"--local-below={self.local_below} and --non-local-above={self.non_local_above} overlap: "
                "a publisher could be both local and non-local"
            )
        if self.since and self.last_days:
            raise BroadsheetError("--since cannot be combined with --last-days")
        if self.since and self.until and self.since > self.until:
            raise BroadsheetError(f"--since={self.since} is after --until={self.until}")

    def resolve_window(self, last_log_day: date | None) -> tuple[date | None, date | None]:
        """Return the first and the last day whose clicks are used. None means unbounded.

        Raises:
            BroadsheetError: If `last_days` is set, and both `until` and `last_log_day` are None.
        """
        if not self.last_days:
            return self.since, self.until
        last_day = self.until or last_log_day
        if last_day is None:
            raise BroadsheetError(f"--last-days={self.last_days} requires a click log with a time column")
        day_count = min(self.last_days, last_day.toordinal())  # The window cannot start before `date.min`.
        return last_day - timedelta(days=day_count - 1), last_day

    def save(self, workspace: Workspace) -> None:
        """Store the settings in `workspace`."""
        storage.write_file(workspace.get_uri(SETTINGS_FILE), self.model_dump_json(indent=1).encode())

    @classmethod
    def load(cls, workspace: Workspace) -> Self:
        """Return the settings that are stored in `workspace`, or the defaults if there are none."""
        uri = workspace.get_uri(SETTINGS_FILE)
        if not storage.get_version(uri):
            return cls()
        return cls.model_validate_json(storage.read_file(uri))
