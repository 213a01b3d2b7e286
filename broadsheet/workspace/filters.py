"""The filter by title and date that restricts a job to a part of a workspace."""

from dataclasses import dataclass
from datetime import date, datetime


@dataclass(frozen=True)
class RowFilter:
    """Selects pages or articles. It is falsy if it selects all. The field names are keys in an export's `note.json`.

    Attributes:
        titles: Newspaper titles, or publishers of articles, in any letter case. If empty, all match.
        first: The earliest matching date.
        last: The latest matching date.
    """

    titles: tuple[str, ...] = ()
    first: date | None = None
    last: date | None = None

    @classmethod
    def from_options(cls, titles: list[str] | None, first: datetime | None, last: datetime | None) -> RowFilter:
        """Return the filter for the values of `--title`, `--from` and `--to`."""
        first_date = first.date() if first else None
        last_date = last.date() if last else None
        return cls(tuple(titles or ()), first_date, last_date)

    def __bool__(self) -> bool:
        return bool(self.titles or self.first or self.last)

    def matches(self, title: str | None, row_date: date | None) -> bool:
        """Return whether a row is selected. A row without a date is excluded by any date limit."""
        if self.titles and (title or "").casefold() not in map(str.casefold, self.titles):
            return False
        if row_date is None:
            return self.first is None and self.last is None
        return (self.first or date.min) <= row_date <= (self.last or date.max)

    def matches_year(self, title: str | None, year: int | None) -> bool:
        """Return whether a row with `title` is selected on at least one date of `year`."""
        if not year:
            return self.matches(title, None)
        if self.first and self.first.year == year:
            return self.matches(title, self.first)
        return self.matches(title, date(year, 1, 1))


NO_FILTER = RowFilter()
