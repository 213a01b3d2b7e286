from datetime import date

import pytest

from broadsheet.workspace.filters import NO_FILTER, RowFilter

ROW_FILTER = RowFilter(("Post",), date(1901, 6, 1), date(1902, 2, 1))


@pytest.mark.parametrize(
    ("title", "row_date", "expected"),
    [
        ("POST", date(1901, 6, 1), True),
        ("Post", date(1902, 2, 1), True),
        ("Post", date(1901, 5, 31), False),
        ("Post", date(1902, 2, 2), False),
        ("Post", None, False),
        ("Herald", date(1901, 6, 1), False),
        (None, date(1901, 6, 1), False),
    ],
)
def test_row_matches_by_title_in_any_case_and_inclusive_dates(title, row_date, expected):
    assert ROW_FILTER.matches(title, row_date) is expected


@pytest.mark.parametrize(
    ("year", "expected"), [(1900, False), (1901, True), (1902, True), (1903, False), (None, False)]
)
def test_year_matches_if_any_of_its_dates_does(year, expected):
    assert ROW_FILTER.matches_year("Post", year) is expected


def test_empty_filter_matches_a_row_without_title_and_date():
    assert NO_FILTER.matches(None, None)
