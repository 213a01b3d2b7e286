"""Property tests of the parsers. They are deterministic, except under `make fuzz`, which runs many more examples."""

import os
import re
import uuid
from collections import Counter
from contextlib import suppress
from pathlib import Path
from unittest.mock import patch

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from broadsheet.ads.formats import mets, registry, xml
from broadsheet.ads.formats.blocks import LogicalMapEntry
from broadsheet.ads.imaging import scans
from broadsheet.ads.imaging.geometry import normalize_rectangle, round_to_pixels
from broadsheet.ads.ingest.path_metadata import parse_path
from broadsheet.errors import InvalidFileError
from broadsheet.workspace.parquet import build_table
from broadsheet.workspace.schemas import BOXES_SCHEMA
from tests.deliveries import (
    build_alto,
    build_alto_block,
    build_container,
    build_hocr,
    build_mets,
    build_mets_division,
    build_page_region,
    build_page_xml,
    discover_pages,
    format_position_attributes,
    parse_boxes,
    write_files,
)

FUZZ_EXAMPLE_COUNT = int(os.environ.get("BROADSHEET_FUZZ", 0))
fuzz_settings = settings(
    max_examples=FUZZ_EXAMPLE_COUNT or 60,
    derandomize=not FUZZ_EXAMPLE_COUNT,
    deadline=5000 if FUZZ_EXAMPLE_COUNT else None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
MAX_MEMORY_GROWTH_BYTES = 1 << 30
MIN_ACCEPTED_FRACTION = 0.2  # Of mutated documents. Below it, the assertions on accepted ones would hardly run.
CLEAR_REFS_PATH = Path("/proc/self/clear_refs")

HYPHENATED_LINES = (
    '<TextLine><String CONTENT="a-" SUBS_TYPE="HypPart1"/><HYP CONTENT="-"/></TextLine>'
    '<TextLine><String CONTENT="b"/></TextLine>'
)
AD_BLOCK = f'<TextBlock ID="c" {format_position_attributes(1, 2, 3, 4)}>{HYPHENATED_LINES}</TextBlock>'
SEED_DOCUMENTS = {
    "ALTO": build_alto(
        build_alto_block(),
        f'<ComposedBlock TYPE="Ad">{AD_BLOCK}</ComposedBlock>',
        print_space=format_position_attributes(0, 0, 9, 9),
    ),
    "PAGE": build_page_xml(
        build_page_region(lines=["a-", "b"]),
        build_page_region("a", [], region_type="Advert"),
        build_page_region("t", region_type="Table", children=build_page_region("n")),
    ),
    "hOCR": build_hocr("a- b"),
    "METS": build_mets(
        [["1.xml", "1.jpg"], ["2.xml"]],
        f'<div ID="l" TYPE="issue">{build_mets_division("Ad", "b1")}</div>',
        trailer='<structLink><smLink x:from="l" x:to="p1"/></structLink>',
    ),
}
EDGE_CASE_VALUES = [
    *("", " ", "-", "&#10;", "%00", "b1", "Ad", "0000-00-00"),
    *("0", "-1", "1e308", "1e-320", "nan", "inf", "1,5", "²", "9" * 5000),
    *("0,0 1e308,5 -7,1e308", "bbox 9 9 0 0", "bbox 0 0 1e-320 1e308"),
    *("../..", "http://[", "a.zip!/x.xml"),
]
ATTRIBUTE_VALUE = re.compile(r"""(?<==["'])[^"']*""")
ATTRIBUTE = re.compile(r"""\s\w+=["'][^"']*["']""")
ELEMENT = re.compile(r"<(\w+)\b[^>]*?(/>|>.*?</\1>)")


@st.composite
def mutate_document(draw, document):
    """Replace attribute values, and delete, duplicate or copy attributes and elements of `document`."""
    root_offset = re.search(r"<\w", document).start()  # Nearly any change to the XML declaration is a syntax error.
    for _ in range(draw(st.integers(1, 5))):
        pattern = draw(st.sampled_from([ATTRIBUTE_VALUE, ATTRIBUTE, ELEMENT]))
        candidates = (pattern.search(document, offset) for offset in range(root_offset, len(document), 40))
        matches = [match for match in candidates if match]
        if not matches:
            continue
        target = draw(st.sampled_from(matches))
        if pattern is ATTRIBUTE_VALUE:
            replacement = draw(st.sampled_from(EDGE_CASE_VALUES))
        else:
            other_match = draw(st.sampled_from(matches))
            replacement = draw(st.sampled_from(["", other_match[0], target[0] * 2]))
        document = document[: target.start()] + replacement + document[target.end() :]
    return document


@st.composite
def mutate_bytes(draw, data):
    """Replace a few short byte ranges of `data` by arbitrary bytes."""
    buffer = bytearray(data)
    for _ in range(draw(st.integers(1, 4))):
        start = draw(st.integers(0, min(len(buffer), 3000)))
        end = start + draw(st.integers(0, 4))
        buffer[start:end] = draw(st.binary(max_size=4))
    return bytes(buffer)


def reset_peak_memory():
    """Set the process's peak resident size to its current one. `ru_maxrss` would keep the peak of an earlier test."""
    CLEAR_REFS_PATH.write_text("5")


def read_peak_memory():
    """Return the peak resident size in bytes. Unlike tracemalloc, it includes the allocations of libxml2 and Pillow."""
    kibibytes = re.search(r"VmHWM:\s+(\d+) kB", Path("/proc/self/status").read_text())[1]
    return int(kibibytes) << 10


@pytest.fixture(autouse=True)
def check_memory_growth():
    """Fail a test whose resident size grows by `MAX_MEMORY_GROWTH_BYTES` at any time. Only Linux can measure this."""
    if not CLEAR_REFS_PATH.exists():
        yield
        return
    reset_peak_memory()
    initial_bytes = read_peak_memory()
    yield
    assert read_peak_memory() - initial_bytes < MAX_MEMORY_GROWTH_BYTES


@pytest.mark.skipif(not CLEAR_REFS_PATH.exists(), reason="requires /proc")
def test_peak_memory_shows_a_temporary_allocation_after_a_larger_one():
    for size in (128 << 20, 64 << 20):
        reset_peak_memory()
        initial_bytes = read_peak_memory()
        allocation = b"x" * size
        del allocation
        assert read_peak_memory() - initial_bytes > size / 2


def parse_and_check(data, has_scan):
    """Parse `data`, check the invariants of the result, and return the number of its boxes or METS pages.

    Raises:
        InvalidFileError: If the parser rejects `data`.
    """
    if registry.detect_format(data) == registry.METS:
        pages = mets.read_issue(xml.parse_xml(data)).pages
        assert all(page.ocr_hrefs or page.scan_hrefs for page in pages)
        return len(pages)
    logical_map = {"b1": LogicalMapEntry("ad", "a", "c")}
    with patch.object(scans, "read_scan_size", return_value=(9, 9)):
        boxes = registry.read_page(data, logical_map, "scan.jp2" if has_scan else None).boxes
    for box in build_table(boxes, BOXES_SCHEMA).to_pylist():
        assert 0 <= box["x"] <= box["x"] + box["width"] <= 1 + 1e-9
        assert 0 <= box["y"] <= box["y"] + box["height"] <= 1 + 1e-9
    return len(boxes)


@pytest.mark.parametrize(("format_name", "expected_count"), [("ALTO", 2), ("PAGE", 3), ("hOCR", 1), ("METS", 2)])
def test_seed_document_is_accepted(format_name, expected_count):
    assert parse_and_check(SEED_DOCUMENTS[format_name].encode(), has_scan=False) == expected_count


@pytest.mark.parametrize("format_name", SEED_DOCUMENTS)
def test_mutated_document_is_valid_or_rejected_and_many_are_accepted(format_name):
    outcomes = Counter()

    @fuzz_settings
    @given(mutate_document(SEED_DOCUMENTS[format_name]), st.booleans())
    def check_document(document, has_scan):
        try:
            item_count = parse_and_check(document.encode(), has_scan)
        except InvalidFileError:
            outcomes["rejected"] += 1
        else:
            outcomes["accepted" if item_count else "empty"] += 1

    check_document()
    assert outcomes["accepted"] >= MIN_ACCEPTED_FRACTION * outcomes.total()


@fuzz_settings
@given(
    st.sampled_from([document.encode() for document in SEED_DOCUMENTS.values()]).flatmap(mutate_bytes), st.booleans()
)
def test_corrupted_file_is_valid_or_rejected(data, has_scan):
    with suppress(InvalidFileError):  # Most corruptions make the XML malformed. Any other exception fails the test.
        parse_and_check(data, has_scan)


@fuzz_settings
@given(
    data=st.data(),
    extension=st.sampled_from(["zip", "tar", "tar.gz", "tar.bz2"]),
    mets_document=mutate_document(SEED_DOCUMENTS["METS"]),
    is_corrupted=st.booleans(),
)
def test_container_gives_pages_or_rejects_inside_the_source(tmp_path, data, extension, mets_document, is_corrupted):
    container = build_container({"m.xml": mets_document, "1.xml": build_alto()}, extension)
    if is_corrupted:
        container = data.draw(mutate_bytes(container))
    source_uri = write_files(tmp_path / uuid.uuid4().hex, {f"a.{extension}": container})
    pages, rejects = discover_pages(source_uri)
    assert pages or rejects
    if not is_corrupted:  # No mutation of the METS may cause the loss of the valid OCR file.
        assert "c/a/1" in pages
    for page in pages.values():
        assert page["ocr_uri"].startswith(source_uri)
        assert "/../" not in page["ocr_uri"]


@fuzz_settings
@given(st.lists(st.text("abcé&<", min_size=1), min_size=1), st.lists(st.integers(0, 499), min_size=4, max_size=4))
def test_all_formats_give_the_same_box(words, rectangle):
    x, y, width, height = rectangle
    escaped_text = " ".join(words).replace("&", "&amp;").replace("<", "&lt;")
    points = f"{x},{y} {x + width},{y + height}"
    expected_boxes = parse_boxes(build_alto(build_alto_block(text=escaped_text, box=rectangle)))
    assert [box["text"] for box in expected_boxes] == [" ".join(words)]
    assert parse_boxes(build_page_xml(build_page_region(lines=[escaped_text], points=points))) == expected_boxes
    assert parse_boxes(build_hocr(escaped_text).replace("100 100 500 300", points.replace(",", " "))) == expected_boxes


@fuzz_settings
@given(st.lists(st.floats(-1e12, 1e12), min_size=4, max_size=4), st.floats(1e-300, 1e12), st.integers(1, 20_000))
def test_any_rectangle_maps_to_pixels_inside_the_scan(rectangle, page_side, scan_side):
    x, y, width, height = round_to_pixels(normalize_rectangle(rectangle, page_side, page_side), (scan_side, scan_side))
    assert 0 <= x < x + width <= scan_side
    assert 0 <= y < y + height <= scan_side


@fuzz_settings
@given(st.text("ap/._-01923²٣ ", min_size=1), st.dates().filter(lambda issue_date: 1600 <= issue_date.year < 2100))
def test_dated_directory_gives_the_date_under_any_parent_path(parent_path, issue_date):
    metadata = parse_path("/source", f"{parent_path}/x/{issue_date}/page-7.xml")
    assert metadata.issue_date == issue_date
    assert metadata.page_number == 7
