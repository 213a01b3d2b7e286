from datetime import datetime

import pyarrow as pa
import pytest

from broadsheet.errors import BroadsheetError
from broadsheet.tabular.timestamps import TimestampParser


def parse_times(*texts, date_format=None, parser=None):
    column = pa.array(texts).dictionary_encode()
    parser = parser or TimestampParser("table.csv", date_format)
    return parser.parse_text(column).take(column.indices).to_pylist()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Tue, 02 Jul 2024 22:30:00 EDT", "2024-07-03 02:30"),
        ("Tue, 02 Jul 2024 22:30:00 CEST", "2024-07-02 20:30"),
        ("March 5, 2024 10:30 PM GMT+1", "2024-03-05 21:30"),
        ("5 March 2024 22:30 UTC+2", "2024-03-05 20:30"),
        ("March 5th, 2024 at 12:30 a.m. ET", "2024-03-05 05:30"),
        ("March 5, 2024 10 PM", "2024-03-05 22:00"),
        ("Tue Mar 05 22:30:00 -0330 2024", "2024-03-06 02:00"),
        ("Tue Mar 05 2024 22:30:00 GMT+0100 (Central European Standard Time)", "2024-03-05 21:30"),
        ("05/Mar/2024:22:30:00 +0100", "2024-03-05 21:30"),
        ("2024-03-05 22:30:00.25 UTC", "2024-03-05 22:30:00.25"),
        ("2024-07-05 22:30 Europe/Berlin", "2024-07-05 20:30"),
        ("20240305T101500Z", "2024-03-05 10:15"),
        ("5. März 2024, 10:15 Uhr", "2024-03-05 10:15"),
        ("5.3.2024 10.15", "2024-03-05 10:15"),
        ("2024年1月5日 10:15", "2024-01-05 10:15"),
    ],
)
def test_times_are_converted_to_utc(text, expected):
    assert parse_times(text) == [datetime.fromisoformat(expected)]


@pytest.mark.parametrize("text", ["unknown", "2024", "March 2024", "31/31/2024", "5 March 2024 22:30 IST", "10:30:00"])
def test_invalid_time_is_null_and_does_not_affect_others(text):
    assert parse_times(text, "2024013123") == [None, datetime(2024, 1, 31, 23)]


def test_offset_does_not_carry_over_to_the_next_value():
    assert parse_times("2024-03-05T10:00+09:00", "2024-03-05T10:00")[1] == datetime(2024, 3, 5, 10)


@pytest.mark.parametrize(
    "texts",
    [
        ["25.01.2024", "03/04/2024"],
        ["03/04/2024", "03/05/2024", "25/03/2024"],
        ["03/04/2024", "03/04/2024", "25/03/2024"],
        ["03/04/2024", "03/25/2024", "03/26/2024", "27/03/2024"],
        ["13/04/24"],
        ["05-Mar-24"],
    ],
)
def test_ambiguous_dates_stop_the_job(texts):
    with pytest.raises(BroadsheetError, match="--date-format"):
        parse_times(*texts)


def test_order_of_one_format_does_not_decide_another():
    assert parse_times("01/25/2024", "03.04.2024") == [datetime(2024, 1, 25), datetime(2024, 4, 3)]


def test_later_batch_can_contradict_the_order():
    parser = TimestampParser("table.csv", None)
    parse_times("25/03/2024", "03/04/2024", parser=parser)
    with pytest.raises(BroadsheetError, match="both orders"):
        parse_times("03/26/2024", parser=parser)


def test_date_format_leaves_unambiguous_formats_readable():
    times = parse_times("03/04/2024 10:00", "2024-01-05", "01/25/2024", date_format="%d/%m/%Y")
    assert times == [datetime(2024, 4, 3, 10), datetime(2024, 1, 5), None]


def test_spreadsheet_serial_numbers_stop_the_job():
    with pytest.raises(BroadsheetError, match="serial numbers"):
        parse_times("45356", "45357.5")


@pytest.mark.parametrize(
    ("text", "date_format"), [("05/03/24", "%d/%m/%y"), ("3/5/24", "%m/%d/%y %H:%M"), ("05-Mar-24", "%d-%b-%y")]
)
def test_format_with_a_two_digit_year_reads_dates_with_and_without_a_time(text, date_format):
    times = parse_times(text, f"{text} 10:30 PM", date_format=date_format)
    assert times == [datetime(2024, 3, 5), datetime(2024, 3, 5, 22, 30)]
