import csv
import io

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from broadsheet.errors import BroadsheetError, InvalidFileError
from broadsheet.tabular import csv_records
from broadsheet.tabular.column_mapping import ColumnSpec, ReadOptions
from broadsheet.tabular.reader import TableFile

COLUMN_SPEC = ColumnSpec({"id": "", "title": "", "body": ""}, required_groups=[["title"]])


def read_csv(directory, content, **options):
    """Return the rows as tuples, and the reasons of the rejects."""
    path = directory / "table.csv"
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    file = TableFile(str(path), COLUMN_SPEC, ReadOptions(**options))
    rows = []
    for batch in file:
        columns = [batch.get_text_column(name).to_pylist() for name in COLUMN_SPEC.aliases if batch.has_column(name)]
        rows += zip(*columns, strict=True)
    return rows, [reject["reason"] for reject in file.rejects.to_records()]


def read_valid_csv(directory, content, **options):
    """Return the rows as tuples, and assert that none was rejected."""
    rows, reasons = read_csv(directory, content, **options)
    assert reasons == []
    return rows


def test_one_column_file_has_no_delimiter(tmp_path):
    titles = ["Bridge reopens | Argus", "Rain, then sun | Herald", "Vote; count"]
    assert read_valid_csv(tmp_path, "title\n" + "\n".join(titles)) == [(title,) for title in titles]


def test_delimiter_option_selects_any_character(tmp_path):
    assert read_valid_csv(tmp_path, "id^title\n1^a,b\n", delimiter="^") == [("1", "a,b")]


def test_header_with_two_possible_delimiters_stops_the_job(tmp_path):
    with pytest.raises(BroadsheetError, match="pass --delimiter"):
        read_csv(tmp_path, "title,x;title\na,b;c\n")


def test_value_that_resembles_a_column_name_is_not_the_header(tmp_path):
    with pytest.raises(BroadsheetError, match="Its columns are: 'kop', 'kind'"):
        read_csv(tmp_path, "kop,kind\na,photo\nb,title\nc,photo\n")


def test_caption_that_resembles_a_column_name_is_not_the_header(tmp_path):
    assert read_valid_csv(tmp_path, "Title\n\ntitle,author\na,b\n") == [("a",)]


def test_invalid_bytes_outside_the_selected_columns_do_not_reject_the_file(tmp_path):
    rows, reasons = read_csv(tmp_path, b"title,agent\na,\xe9\nb,\xe9,x\n")
    assert rows == [("a",)]
    assert reasons == ["row 2: it has 3 fields, and the header has 2"]


def test_file_with_only_an_end_of_file_mark_has_no_columns(tmp_path):
    with pytest.raises(BroadsheetError, match="has no column"):
        read_csv(tmp_path, b"\x1a")


def test_legacy_encoding_is_not_guessed(tmp_path):
    with pytest.raises(InvalidFileError, match=r"line 3 is not valid utf-8; .*--encoding"):
        read_csv(tmp_path, "title\na\nŁódź\n".encode("cp1250"))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_encoding_option_does_not_apply_to_a_unicode_file(tmp_path, encoding):
    assert read_valid_csv(tmp_path, "title\nŁódź\n".encode(encoding), encoding="cp1250") == [("Łódź",)]


@pytest.mark.parametrize(
    ("field", "expected"),
    [
        (r'"One\nTwo"', r"One\nTwo"),
        (r'"C:\news\"', "C:\\news\\"),
        (r'"Said \"no\", then\nleft"', r"Said \"no\", then\nleft"),
        (r'"Said \"no\", then left"', 'Said "no", then left'),
        ('"Never" says mayor', '"Never" says mayor'),
        ('A 5" nail', 'A 5" nail'),
    ],
)
def test_backslashes_and_stray_quotes_are_kept(tmp_path, field, expected):
    assert read_valid_csv(tmp_path, f"id,title,body\n1,{field},x\n") == [("1", expected, "x")]


@pytest.mark.parametrize("later_body", ["z", '"z"', '5 inch"'])
@pytest.mark.parametrize("block_bytes", [16, 1 << 20])
def test_unclosed_quote_rejects_only_its_row(tmp_path, monkeypatch, later_body, block_bytes):
    monkeypatch.setattr(csv_records, "BLOCK_BYTES", block_bytes)
    rows, reasons = read_csv(tmp_path, f'id,title,body\n1,a,x\n2,b,"open\n3,c,y\n4,d,{later_body}\n5,e,w\n')
    assert [row[0] for row in rows] == ["1", "3", "4", "5"]
    assert reasons == ["row 2: it has an unclosed quotation mark"]


@pytest.mark.parametrize("line", ["Rain, wind, hail", '"Yes," he said. "No," she said', "Of 2,000 ships 1,500 left"])
def test_prose_with_as_many_commas_as_a_row_stays_one_value(tmp_path, line):
    escaped = line.replace('"', '""')
    assert read_valid_csv(tmp_path, f'id,title,body\n1,a,"Intro\n{escaped}"\n') == [("1", "a", f"Intro\n{line}")]


def test_literal_quote_far_into_a_tsv_file_keeps_every_row(tmp_path):
    titles = ["plain"] * 5000 + ['"Open', "between", 'closed"', '"Quoted" start']
    rows, _ = read_csv(tmp_path, "id\ttitle\n" + "".join(f"1\t{title}\n" for title in titles))
    assert [title for _, title in rows] == titles


@pytest.mark.long
def test_a_40_mb_row_is_read(tmp_path):
    body = "word " * 4_000_000 + "\n" + "word " * 4_000_000
    rows, _ = read_csv(tmp_path, f'id,title,body\n1,a,x\n2,b,"{body}"\n3,c,y\n')
    assert [len(row[2]) for row in rows] == [1, 40_000_000, 1]


def test_header_over_32_kb_is_read(tmp_path):
    names = ",".join(f"feature_{index}" for index in range(4000))
    assert read_valid_csv(tmp_path, f"{names},title\n{',' * 4000}a\n") == [("a",)]


def test_row_numbers_count_blank_and_invalid_rows(tmp_path):
    _, reasons = read_csv(tmp_path, 'id,title\n1,"a\nb"\n\n3\n,\nid,title\n6,c,d\n')
    assert sorted(reason.partition(":")[0] for reason in reasons) == ["row 3", "row 5", "row 6"]


CELL_VALUES = st.text('ab ,;\t"\\\né', max_size=8).map(lambda text: f"x{text}x".replace("\n", "\n-\n-\n"))


@settings(max_examples=60, deadline=None, derandomize=True)
@given(
    rows=st.lists(st.tuples(CELL_VALUES, CELL_VALUES, CELL_VALUES), min_size=1, max_size=5),
    delimiter=st.sampled_from(",;\t"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    block_bytes=st.sampled_from([24, 1 << 20]),
)
def test_valid_csv_round_trips(tmp_path_factory, rows, delimiter, quoting, block_bytes):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, quoting=quoting).writerows([tuple(COLUMN_SPEC.aliases), *rows])
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(csv_records, "BLOCK_BYTES", block_bytes)
        assert read_valid_csv(tmp_path_factory.getbasetemp(), text.getvalue()) == rows


@settings(max_examples=80, deadline=None, derandomize=True)
@given(st.lists(st.text('a,, "\\', max_size=8), max_size=6))
def test_any_quoting_gives_rows_or_rejects(tmp_path_factory, lines):
    rows, reasons = read_csv(tmp_path_factory.getbasetemp(), "id,title,body\n" + "\n".join([*lines, "1,last,row"]))
    assert rows[-1] == ("1", "last", "row")
    assert len(rows) + len(reasons) <= len(lines) + 1


@pytest.mark.parametrize(
    ("delimiter", "row"),
    [
        (",", ("a1", "Preise", "Erster Absatz.\nDer Preis stieg von 1,5 auf 2,5 Prozent.")),
        (",", ("1", "Scores", "Results\nSmith,12,3\nJones,4,5")),
        (",", ("1", "人口", "本日\n人口は1,234人から2,345人に増えた")),
        ("\t", ("a1", "Indented", "First\n\t\tSecond")),
    ],
)
def test_valid_multiline_value_with_the_field_count_of_a_row_stays_one_value(tmp_path, delimiter, row):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter).writerows([tuple(COLUMN_SPEC.aliases), row])
    assert read_valid_csv(tmp_path, text.getvalue()) == [row]


def test_valid_csv_with_multiline_values_has_no_stray_quotes(tmp_path):
    rows, _ = read_csv(tmp_path, 'id,title,body\n1,a,"Results\n7,Smith,3"\n2,b,"One\nTwo"\n')
    assert rows == [("1", "a", "Results\n7,Smith,3"), ("2", "b", "One\nTwo")]


@pytest.mark.parametrize("content", ["id,title\n1,a,\n2,b,\n", "id,title,,\n1,a\n2,b\n"])
def test_trailing_delimiters_in_only_the_rows_or_the_header_are_ignored(tmp_path, content):
    assert read_valid_csv(tmp_path, content) == [("1", "a"), ("2", "b")]


def test_one_row_with_an_extra_empty_field_is_rejected(tmp_path):
    _, reasons = read_csv(tmp_path, "id,title,body\n1,Rain, then sun,\n2,b,\n")
    assert reasons == ["row 1: it has 4 fields, and the header has 3"]


@pytest.mark.parametrize("encoding", ["cp1250", "cp932", "iso2022_jp", "utf-16-le"])
def test_encoding_option_applies_to_a_file_that_is_not_utf8(tmp_path, encoding):
    assert read_valid_csv(tmp_path, "title\n5°\n".encode(encoding), encoding=encoding) == [("5°",)]


def test_seven_bit_encoding_is_not_read_as_ascii(tmp_path):
    with pytest.raises(InvalidFileError, match="--encoding iso2022_jp"):
        read_csv(tmp_path, "title\n本日\n".encode("iso2022_jp"))
