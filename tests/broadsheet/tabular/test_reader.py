import bz2
import csv
import gzip
import json
from datetime import UTC, date, datetime

import pandas as pd
import pyarrow as pa
import pytest

from broadsheet.errors import BroadsheetError, InvalidFileError
from broadsheet.local_news.ingest.articles import COLUMN_SPEC
from broadsheet.tabular.column_mapping import ReadOptions
from broadsheet.tabular.reader import TableFile, find_files
from tests.news import read_article_file, write_parquet_file

STANDARD_CSV = "id,title,date,label\n1,Bäckerei öffnet in Köln,2024-01-13,1\n2,Señor’s plan,2024-02-01,0\n"  # noqa: RUF001
RECORDS = list(csv.DictReader(STANDARD_CSV.splitlines()))
CONTENT_BY_FILE_NAME = {
    "semicolons.csv": STANDARD_CSV.replace(",", ";").replace("\n", ";\r\n"),
    "tabs.txt": STANDARD_CSV.replace(",", "\t").encode("utf-16"),
    "declared.csv": "sep=;\r\n" + STANDARD_CSV.replace(",", ";"),
    "bars.csv": STANDARD_CSV.replace(",", "|"),
    "carriage-returns.csv": STANDARD_CSV.replace("\n", "\r"),
    "padded-quotes.csv": STANDARD_CSV.replace(",Bäckerei öffnet in Köln,", ', "Bäckerei öffnet in Köln" ,'),
    "array.json": json.dumps(RECORDS, indent=1),
    "response.json": json.dumps({"response": {"total": 2, "docs": RECORDS}}),
    "feed.json": json.dumps({"title": "The feed", "items": RECORDS}, indent=1),
    "lists.json": json.dumps(pd.DataFrame(RECORDS).to_dict("list")),
    "columns.json": pd.DataFrame(RECORDS).to_json(),
    "index.json": pd.DataFrame(RECORDS).to_json(orient="index"),
    "related.jsonl": "\n".join(json.dumps(record | {"items": [{"title": "Related"}]}) for record in RECORDS),
    "pages.jsonl": "\n".join(json.dumps({"title": "The feed", "items": [record]}) for record in RECORDS),
    "byte-order-mark.csv": STANDARD_CSV.encode("utf-8-sig"),
    "caption.csv": "Export of 3 March\n\n" + STANDARD_CSV.replace("\n2", "\n\n,,,\n2"),
    "headings.csv": STANDARD_CSV.replace("id,title,date,label", " Article ID ,HEADLINE,Published At,Label"),
    "dotted.csv": STANDARD_CSV.replace("2024-01-13", "13.01.2024").replace("2024-02-01", "01.02.2024"),
    "american.csv": STANDARD_CSV.replace("2024-01-13", "1/13/2024").replace("2024-02-01", "2/1/2024"),
    "mixed-tokens.csv": STANDARD_CSV.replace("2024-01-13,1", "13 Jan 2024,Yes").replace("2024-02-01,0", "20240201,no"),
    "seconds.csv": STANDARD_CSV.replace("2024-01-13", "1705104000").replace("2024-02-01", "2024-02-01T09:00:00+09:00"),
    "hours.csv": STANDARD_CSV.replace("2024-01-13", "2024011300").replace("2024-02-01", "2024020100"),
    "month-name.csv": STANDARD_CSV.replace("2024-01-13", '"January 13, 2024 12:00 AM"'),
    "decimals.csv": STANDARD_CSV.replace("\n1,", "\n1.0,").replace(",1\n", ",1.0\n"),
    "compressed.csv.gz": gzip.compress(STANDARD_CSV.encode()),
    "compressed.jsonl.bz2": bz2.compress("\n".join(map(json.dumps, RECORDS)).encode()),
}


@pytest.mark.parametrize("name", CONTENT_BY_FILE_NAME)
def test_each_format_variant_gives_the_same_rows_as_the_standard_csv(tmp_path, name):
    expected_rows, _ = read_article_file(tmp_path / "standard.csv", STANDARD_CSV)
    expected_times = [datetime(2024, 1, 13, tzinfo=UTC), datetime(2024, 2, 1, tzinfo=UTC)]
    assert [row["published"] for row in expected_rows] == expected_times
    assert [row["label"] for row in expected_rows] == [1, 0]
    rows, reasons = read_article_file(tmp_path / name, CONTENT_BY_FILE_NAME[name])
    assert rows == expected_rows
    assert reasons == []


def test_typed_parquet_columns_give_the_same_rows_as_text(tmp_path):
    columns = {
        "id": [1.0, 2.0],
        "date": [date(2024, 1, 13), date(2024, 2, 1)],
        "label": [True, False],
        "title": [record["title"] for record in RECORDS],
    }
    write_parquet_file(tmp_path / "a", pa.table(columns))
    assert read_article_file(tmp_path / "a") == read_article_file(tmp_path / "standard.csv", STANDARD_CSV)


def test_ambiguous_date_requires_a_date_format(tmp_path):
    with pytest.raises(BroadsheetError, match="01/02/2024 could start with the day or the month"):
        read_article_file(tmp_path / "a.csv", "title,date\nx,01/02/2024\n")
    (row,), _ = read_article_file(tmp_path / "a.csv", date_format="%d/%m/%Y")
    assert row["published"].month == 2


def test_reject_reasons_contain_row_numbers_and_no_cell_values(tmp_path):
    content = "title,date,label\na,,\nb,soon,\nc,,maybe\nsecret,1\n,2024-01-01,\ne,n/a,NA \n"
    rows, reasons = read_article_file(tmp_path / "a.csv", content)
    assert [row["title"] for row in rows] == ["a", "b", "c", "e"]
    assert sorted(reason.partition(":")[0] for reason in reasons) == ["row 4", "row 5"]
    assert "secret" not in str(reasons)


def test_valid_utf8_is_not_decoded_as_another_encoding(tmp_path):
    (row,), _ = read_article_file(tmp_path / "a.csv", "id,title\n1,Reë Bômâ-Biçbümä\0\n")
    assert row["title"] == "Reë Bômâ-Biçbümä"


def test_invalid_utf8_in_a_parquet_column_is_reported_as_an_encoding_error(tmp_path):
    write_parquet_file(tmp_path / "a.parquet", pa.table({"title": ["Köln".encode("cp1252")]}))
    with pytest.raises(InvalidFileError, match="a binary column is not valid utf-8"):
        read_article_file(tmp_path / "a.parquet")


def test_row_with_an_unclosed_quote_is_rejected(tmp_path):
    rows, reasons = read_article_file(tmp_path / "a.csv", 'id,title\n0,a\n1,"b\n2,c\n3,d\n4,e\n')
    assert len(rows) == 4
    assert "quotation mark" in reasons[0]


def test_long_id_in_a_float_column_is_read_without_an_exponent(tmp_path):
    write_parquet_file(tmp_path / "a", [{"id": 12345678901.0, "title": "x", "source": {"name": "y"}}])
    (row,), _ = read_article_file(tmp_path / "a")
    assert row["article_id"] == "12345678901"


def test_nested_json_values_are_read(tmp_path):
    (row,), _ = read_article_file(tmp_path / "a", '{"body": ["a", "b"], "source": {"name": "Post"}}')
    assert row["body"] == "a\nb"
    assert row["publisher"] == "post"


def test_json_lines_may_have_different_keys_and_invalid_lines(tmp_path):
    lines = '{"id": 1, "title": "cut \\ud83d"}\n{broken\n\n[1]\n{"id": "b", "headline": "x", "label": true}\n'
    rows, reasons = read_article_file(tmp_path / "a.jsonl", lines)
    assert [row["article_id"] for row in rows] == ["1", "b"]
    assert [row["title"] for row in rows] == ["cut", "x"]
    assert [row["label"] for row in rows] == [None, 1]
    assert len(reasons) == 2


def test_missing_column_error_lists_the_files_columns(tmp_path):
    with pytest.raises(BroadsheetError, match=r"--column title=NAME\. Its columns are: 'kop', 'label'"):
        read_article_file(tmp_path / "a.csv", "kop,label\nx,1\n")


def test_mapped_source_column_is_not_also_read_under_its_own_name(tmp_path):
    column_map = {"title": "kop", "raw_label": "label"}
    (row,), _ = read_article_file(tmp_path / "a.csv", "kop,label\nx,1\n", columns=column_map)
    assert row["title"] == "x"
    assert row["raw_label"] == 1
    assert row["label"] is None


@pytest.mark.parametrize(
    "data",
    [b"", b'[{"title": "x"}', b"PK\x03\x04", b"PAR1 cut", ("title\n" + "Пожарные в центре Москвы").encode("cp1251")],
)
def test_file_that_is_not_a_readable_table_is_rejected(tmp_path, data):
    with pytest.raises(InvalidFileError):
        read_article_file(tmp_path / "a.csv", data)


def test_relative_url_is_resolved_against_the_site_of_the_other_rows(tmp_path):
    rows, _ = read_article_file(tmp_path / "a.csv", "title,url\na,https://www.post.example/1?utm_source=x\nb,/2/\n")
    assert [row["publisher"] for row in rows] == ["post.example", "post.example"]
    assert [row["canonical_url"] for row in rows] == ["post.example/1", "post.example/2"]


def test_directory_expands_to_its_visible_table_files(tmp_path):
    for name in ("day=1/a.csv.gz", "b.PARQUET", "_SUCCESS", "_temporary/c.parquet", "notes.md"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    assert find_files([str(tmp_path)]) == [str(tmp_path / "b.PARQUET"), str(tmp_path / "day=1/a.csv.gz")]


@pytest.mark.parametrize(
    ("name", "row_count", "site", "title_word"),
    [
        ("BuegergeldSZ", 208, "sueddeutsche.de", "berät"),
        ("BuergergeldBild", 62, "bild.de", "Plänen"),
        ("telemadrid_noticias", 134, "telemadrid.es", "España"),  # Only this file is not in UTF-8.
    ],
)
def test_real_exports_are_read_without_rejects(real_data_directory, name, row_count, site, title_word):
    rows, reasons = read_article_file(real_data_directory / f"news/raw/{name}.csv", encoding="cp1252")
    assert len(rows) == row_count
    assert reasons == []
    assert all(row["canonical_url"].startswith(f"{site}/") for row in rows)
    assert {row["publisher"] for row in rows} == {site}
    assert all(row["published"] for row in rows)
    assert any(title_word in row["title"] for row in rows)


def test_rows_market_takes_precedence_over_the_default_language(tmp_path):
    content = "title,language,market\nA,fr,de-AT\nB,,de-AT\nC,,\n"
    rows, _ = read_article_file(tmp_path / "a.csv", content, defaults={"language": "en", "market": "es-ES"})
    assert [row["language"] for row in rows] == ["fr", "de", "en"]


def test_keys_beside_a_list_of_records_are_reported_as_unread(tmp_path):
    (tmp_path / "a.json").write_text(json.dumps({"publisher": "Post", "articles": RECORDS}))
    file = TableFile(str(tmp_path / "a.json"), COLUMN_SPEC, ReadOptions())
    list(file)
    assert file.unread_columns == ["$.publisher"]


@pytest.mark.parametrize("name", ["a.csv", "a.jsonl", "a.parquet"])
def test_partition_directories_give_the_columns_that_a_file_lacks(tmp_path, name):
    directory = tmp_path / "outlet=The%20Post/label=1/market=__HIVE_DEFAULT_PARTITION__/lang=en"
    directory.mkdir(parents=True)
    record = {"title": "Pier", "language": "de"}
    (directory / "a.csv").write_text("title,language\nPier,de\n")
    (directory / "a.jsonl").write_text(json.dumps(record))
    write_parquet_file(directory / "a.parquet", [record])
    (row,), _ = read_article_file(directory / name)
    assert row["publisher"] == "the post"
    assert row["label"] == 1
    assert row["market"] is None
    assert row["language"] == "de"


def test_unknown_partition_column_is_reported_as_unread(tmp_path):
    (tmp_path / "desk=metro").mkdir()
    file = TableFile(write_parquet_file(tmp_path / "desk=metro/a.parquet", RECORDS), COLUMN_SPEC, ReadOptions())
    list(file)
    assert file.unread_columns == ["desk/"]
