from datetime import date

import pytest

from broadsheet.ads.formats import page_warnings
from broadsheet.ads.ingest.path_metadata import PageMetadata, parse_path

ISSUE_DATE = date(1901, 2, 3)


@pytest.mark.parametrize(
    ("source", "path", "expected"),
    [
        ("/data/scans", "herald/1901-02-03/page-04.alto.xml.gz", ("herald", ISSUE_DATE, 4)),
        ("/data/scans", "herald/1901/02/03/alto/0004.xml", ("herald", ISSUE_DATE, 4)),
        ("/data/scans", "herald/19010203_01/ALTO/00004.xml", ("herald", ISSUE_DATE, 4)),
        ("/data/scans", "Herald_19010203_0004.xml", ("Herald", ISSUE_DATE, 4)),
        ("/data/herald/1901", "02/03/p4.xml", ("herald", ISSUE_DATE, 4)),
        ("s3://bucket/herald", "03.02.1901/4.xml", ("herald", ISSUE_DATE, 4)),
        ("/backup-2020-01-01/herald", "front.xml", ("herald", None, None)),
        ("/data/dump.tar.bz2!", "sn830/1901/02/03/ed-1/seq-4/ocr.xml", ("sn830", ISSUE_DATE, 4)),
        ("/data/herald.zip!", "data/1901-02-03/4.hocr", ("herald", ISSUE_DATE, 4)),
        ("/data/herald", "1901/February/1901-02-03/ocr_20240115/0004.jp2.xml", ("herald", ISSUE_DATE, 4)),
        ("/data", "0002647/1901/0203/0002647_19010203_0004.xml", ("0002647", ISSUE_DATE, 4)),
        ("/data/herald", "1901/12/4.xml", ("herald", None, 4)),
        ("/data/herald", "19010101-19011231/4.xml", ("herald", None, 4)),
        ("/data/herald", "03-02-1901/p4.xml", ("herald", None, 4)),
    ],
)
def test_path_gives_title_date_and_page_number(source, path, expected):
    metadata = parse_path(source, path)
    assert metadata == PageMetadata(*expected, date_warning=metadata.date_warning)


@pytest.mark.parametrize(
    "path",
    [
        "1990-01-01_2005-12-31/2003-04-05/p1.xml",
        "1850-01-01_2005-12-31/2003-04-05/p1.xml",
        "19900101_to_20051231/post_20030405_1.xml",
        "batch_19990101/2003-04-05/p1.xml",
        "batch_19900101/post_20030405_1.xml",
        "2003-04-05/ocr_20240115/p1.xml",
        "scanned-2024-01-15/2003-04-05/p1.xml",
    ],
)
def test_ranges_and_batch_dates_are_skipped(path):
    assert parse_path("/data/post", path) == PageMetadata("post", date(2003, 4, 5), 1, date_warning=None)


@pytest.mark.parametrize(
    ("path", "expected_date", "expected_warning"),
    [
        ("box_19990101/2003-04-05/p1.xml", date(2003, 4, 5), None),
        ("19010203_20240115/p1.xml", ISSUE_DATE, None),
        ("2024-01-15/scan_19010203/p1.xml", ISSUE_DATE, None),
        ("19010101_19011231/p1.xml", None, None),
        ("13.02.1901/p1.xml", date(1901, 2, 13), None),
        ("03.02.1901/p1.xml", ISSUE_DATE, page_warnings.DAY_FIRST_DATE),
        ("02-03-1901/p1.xml", None, page_warnings.AMBIGUOUS_DATE_ORDER),
        ("02.13.1901/p1.xml", None, page_warnings.AMBIGUOUS_DATE_ORDER),
        ("1999-01-01/2003-04-05/p1.xml", None, page_warnings.CONFLICTING_DATES),
        ("batch_20030405/p1.xml", date(2003, 4, 5), page_warnings.PROCESSING_DATE),
    ],
)
def test_assumed_or_ambiguous_date_warns(path, expected_date, expected_warning):
    metadata = parse_path("/data/post", path)
    assert metadata.issue_date == expected_date
    assert metadata.date_warning == expected_warning
