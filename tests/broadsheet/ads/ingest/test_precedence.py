from itertools import permutations

import pytest

from broadsheet.ads.ingest.precedence import deduplicate_records


def build_page(ocr_uri, **fields):
    defaults = {
        "page_id": f"c/{ocr_uri}",
        "image_uri": None,
        "version": "v1",
        "alternate_ocr_uris": [],
        "alternate_scan_uris": [],
        "metadata_count": 0,
    }
    return {"ocr_uri": ocr_uri} | defaults | fields


def build_reject(uri):
    return {"ocr_uri": uri, "page_id": None, "reason": "rejected"}


@pytest.mark.parametrize(
    ("expected", "duplicate"),
    [
        pytest.param(build_reject("1.xml"), build_page("1.xml", metadata_count=3), id="reject"),
        pytest.param(build_page("1.xml", metadata_count=3, version="v2"), build_page("1.xml"), id="more-metadata"),
        pytest.param(build_page("1.xml"), build_page("1.xml", version="v2"), id="lower-version"),
        pytest.param(
            build_page("2.xml", metadata_count=3, alternate_ocr_uris=["1.xml"]), build_page("1.xml"), id="shared-ocr"
        ),
        pytest.param(build_page("1.xml", image_uri="a.tif#frame=2"), build_reject("a.tif"), id="paired-scan"),
        pytest.param(
            build_page("1.xml", image_uri="1.jp2", alternate_scan_uris=["a.tif"]),
            build_reject("a.tif"),
            id="alternate-scan",
        ),
    ],
)
def test_preferred_record_is_kept_in_either_input_order(expected, duplicate):
    for records in permutations([expected, duplicate]):
        assert deduplicate_records(records) == [expected]


def test_unrelated_records_keep_their_order():
    records = [build_page("2.xml"), build_reject("3.xml"), build_page("1.jpg", image_uri="1.jpg", metadata_count=3)]
    assert deduplicate_records(records) == records
