from broadsheet.ads.ingest import precedence
from spark_etl.ads import discovery
from spark_etl.dataframes import create_dataframe
from tests.page_contents import build_discovered_page


def build_reject(uri, reason):
    return {"source": "/post", "ocr_uri": uri, "page_id": None, "reason": reason}


def get_record_keys(records):
    return sorted((record["ocr_uri"], record.get("reason") or record["version"]) for record in records)


def test_spark_and_the_dry_run_keep_the_same_records(spark):
    records = [
        # Two METS files list one page. The one with more metadata is kept.
        build_discovered_page("a", ocr_uri="a.xml", version="sparse", metadata_count=1),
        build_discovered_page("a", ocr_uri="a.xml", version="complete", metadata_count=3),
        # With equal metadata, the version decides.
        build_discovered_page("b", ocr_uri="b.xml", version="2"),
        build_discovered_page("b", ocr_uri="b.xml", version="1"),
        # A reject overrides a page of the same file.
        build_discovered_page("c", ocr_uri="c.xml"),
        build_reject("c.xml", "damaged"),
        # The scans of a page are not reported as unpaired.
        build_discovered_page("d", ocr_uri="d.xml", image_uri="d.tif#frame=2", alternate_scan_uris=["d.jpg"]),
        build_reject("d.tif", "unpaired"),
        build_reject("d.jpg", "unpaired"),
        build_discovered_page("e", ocr_uri="e.jpg", image_uri="e.jpg", alternate_scan_uris=["e.tif"]),
        build_discovered_page("e-tif", ocr_uri="e.tif", image_uri="e.tif"),
        # Of two pages that share an OCR file, the one with more metadata is kept.
        build_discovered_page("f-alto", ocr_uri="f.alto", alternate_ocr_uris=["f.hocr"]),
        build_discovered_page("f-hocr", ocr_uri="f.hocr", metadata_count=2),
        # Two files have one page id.
        build_discovered_page("g", ocr_uri="g/1.xml"),
        build_discovered_page("g", ocr_uri="g/2.xml"),
    ]
    expected_keys = [
        ("a.xml", "complete"),
        ("b.xml", "1"),
        ("c.xml", "damaged"),
        ("d.xml", "d"),
        ("e.jpg", "e"),
        ("f.hocr", "f-hocr"),
        ("g/1.xml", "g"),
        ("g/2.xml", "its id belongs to another file: g/1.xml; if they are different pages, rename one of the two"),
    ]

    spark_rows = discovery.deduplicate_records(create_dataframe(spark, records, discovery.PAIRING_SCHEMA)).collect()

    assert get_record_keys(row.asDict() for row in spark_rows) == expected_keys
    assert get_record_keys(precedence.deduplicate_records(records)) == expected_keys
