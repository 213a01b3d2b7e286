"""Nested values, counts, and the input that a summary reports as not read."""

import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from broadsheet.tabular.batch import parse_counts
from broadsheet.tabular.column_mapping import ColumnSpec, ReadOptions
from broadsheet.tabular.reader import TableFile, find_skipped_files
from jobs.common.table_options import format_ignored_input

COLUMN_SPEC = ColumnSpec(
    {"title": "", "body": "", "publisher": "meta_publisher_href", "date": ""}, required_groups=[["title"]]
)
RECORD = {
    "title": "Dues rise",
    "body": ["One.", None, "Two."],
    "meta": {"publisher": {"href": "post.example", "logo": "logo.png"}},
    "images": [{"title": "The harbour"}],
}


def read_table(path):
    file = TableFile(str(path), COLUMN_SPEC, ReadOptions())
    rows = []
    for batch in file:
        columns = {name: batch.get_text_column(name) for name in ("title", "body", "publisher")}
        batch.parse_timestamp_column("date")
        batch.reject_rows(columns["title"].is_null(), "it has no title")
        rows += batch.build_table(columns).to_pylist()
    return file, rows


@pytest.mark.parametrize("name", ["lines.jsonl", "object.json", "array.json", "table.parquet"])
def test_nested_values_give_the_same_columns_in_every_format(tmp_path, name):
    (tmp_path / "lines.jsonl").write_text(json.dumps(RECORD))
    (tmp_path / "object.json").write_text(json.dumps(RECORD, indent=4))
    (tmp_path / "array.json").write_text(json.dumps([RECORD]))
    pq.write_table(pa.Table.from_pylist([RECORD]), tmp_path / "table.parquet")
    file, rows = read_table(tmp_path / name)
    assert rows == [{"title": "Dues rise", "body": "One.\nTwo.", "publisher": "post.example"}]
    assert file.unread_columns == ["meta.publisher.logo", "images[]"]


def test_invalid_optional_values_are_counted_only_in_accepted_rows(tmp_path):
    (tmp_path / "table.csv").write_text("title,date\na,soon\nb,soon\nc,n/a\n,soon\nd,2024-01-05\n")
    file, rows = read_table(tmp_path / "table.csv")
    assert [row["title"] for row in rows] == ["a", "b", "c", "d"]
    assert file.nulled_values == {"date": 2}


def test_row_with_values_only_in_unread_columns_is_rejected(tmp_path):
    (tmp_path / "table.csv").write_text("title,author\na,x\n,y\n,\n")
    file, _ = read_table(tmp_path / "table.csv")
    assert [reject["reason"] for reject in file.rejects.to_records()] == ["row 2: it has no title"]


def test_summary_lists_ignored_input(tmp_path):
    for name in ("a.csv", "b.xlsx", "_SUCCESS"):
        (tmp_path / name).touch()
    assert format_ignored_input(["author"], {"date": 2}, find_skipped_files([str(tmp_path)])) == [
        f"Skipped 1 file without a table's extension, such as {tmp_path}/b.xlsx.",
        "Columns that were not read: 'author'.",
        "Invalid optional values that became null: 2 in date.",
    ]


@pytest.mark.parametrize(
    ("texts", "expected"),
    [
        (["1e+05", "1.5E+03", "\uff11\uff12", "1.5e0"], [100_000, 1500, 12, None]),
        (["12.000", "1.195", "5"], [12_000, 1195, 5]),
        (["12.000", "5.000"], [None, None]),
        (["1.195", "0.5", "7"], [None, None, 7]),
    ],
)
def test_counts_are_parsed_unless_ambiguous(texts, expected):
    assert parse_counts(pa.array(texts)).to_pylist() == expected
