import bz2
import gzip
import re

import pytest

from broadsheet.ads.formats import blocks, registry, xml
from broadsheet.ads.formats.blocks import LogicalMapEntry
from broadsheet.ads.ingest.page_parser import parse_page
from broadsheet.errors import InvalidFileError
from tests.deliveries import build_alto, build_alto_block, format_position_attributes, parse_boxes, write_files

NAMESPACE = "http://www.loc.gov/standards/alto/ns-v3#"
SMALL_POSITION = format_position_attributes(0, 0, 9, 9)


def get_rectangle(box):
    return box["x"], box["y"], box["width"], box["height"]


def parse_file(directory, file_name, content):
    """Write `content` to a file, and return the boxes that ingest reads from it."""
    write_files(directory, {file_name: content})
    return parse_page({"page_id": "p", "ocr_uri": str(directory / file_name), "image_uri": None}).boxes


def parse_block_text(lines):
    (box,) = parse_boxes(build_alto(f"<TextBlock {SMALL_POSITION}>{lines}</TextBlock>"))
    return box["text"]


@pytest.mark.parametrize("unit", ["pixel", "mm10", "inch1200"])
def test_positions_are_fractions_of_the_page_in_any_unit(unit):
    document = build_alto(build_alto_block(box=("100.0", 100, 400, "200.0")), unit=unit)
    (box,) = parse_boxes(document, scan_size=(300, 300))
    assert get_rectangle(box) == pytest.approx((0.1, 0.05, 0.4, 0.1))


def test_text_block_becomes_an_unlabelled_text_box():
    (box,) = parse_boxes(build_alto())
    assert box["block_id"] == "b1"
    assert box["kind"] == "text"
    assert box["text"] == "Some news"
    assert box["source_label"] is None


@pytest.mark.parametrize(
    ("file_name", "convert"),
    [
        ("p.xml", lambda document: document.replace(NAMESPACE, "http://schema.ccs-gmbh.com/ALTO")),
        ("p.xml", lambda document: document.replace("v3", "v4")),
        ("p.xml", lambda document: document.replace(f' xmlns="{NAMESPACE}"', "")),
        ("p.xml", lambda document: re.sub(r"<(/?)(?=\w)", r"<\1a:", document).replace("xmlns=", "xmlns:a=")),
        ("p.xml", lambda document: document.encode("utf-8-sig")),
        ("p.xml", lambda document: document.replace("UTF-8", "UTF-16").encode("utf-16")),
        ("p.xml", lambda document: document.replace("UTF-8", "ISO-8859-1").encode("latin-1")),
        ("p.xml.gz", lambda document: gzip.compress(document.encode())),
        ("p.xml.bz2", lambda document: bz2.compress(document.encode())),
        ("p.xml", lambda document: f"\n{document}"),
        ("p.alto", str),
    ],
)
def test_dialects_and_encodings_give_the_same_box(tmp_path, file_name, convert):
    (box,) = parse_file(tmp_path, file_name, convert(build_alto(build_alto_block(text="Café öppet"))))
    assert box["text"] == "Café öppet"
    assert box["x"] == 0.1
    assert registry.detect_format(xml.read_head(str(tmp_path / file_name))) == "ALTO"


def test_block_in_nested_groups_is_read_once():
    groups = f"<ComposedBlock><ComposedBlock>{build_alto_block()}</ComposedBlock></ComposedBlock>"
    assert len(parse_boxes(build_alto(groups))) == 1


def test_subs_content_replaces_both_parts_of_a_hyphenated_word():
    lines = (
        '<TextLine><String CONTENT="news" SUBS_TYPE="HypPart1" SUBS_CONTENT="newspaper"/></TextLine>'
        '<TextLine><String CONTENT="paper" SUBS_TYPE="HypPart2" SUBS_CONTENT="newspaper"/></TextLine>'
    )
    assert parse_block_text(lines) == "newspaper"


@pytest.mark.parametrize(
    ("prefix", "hyphen_element", "suffix", "expected"),
    [
        ("news-", "", "paper", "newspaper"),
        ("news", '<HYP CONTENT="-"/>', "paper", "newspaper"),
        ("Anglo-", "", "Saxon", "Anglo-Saxon"),
        ("pre-", "", "and", "pre- and"),
        ("1914-", "", "18", "1914- 18"),
    ],
)
def test_line_end_hyphen_is_removed_only_inside_an_ordinary_word(prefix, hyphen_element, suffix, expected):
    lines = (
        f'<TextLine><String CONTENT="{prefix}"/>{hyphen_element}</TextLine>'
        f'<TextLine><String CONTENT="{suffix}"/></TextLine>'
    )
    assert parse_block_text(lines) == expected


def test_oversized_block_is_clamped_to_the_page():
    oversized_block = build_alto_block(box=(-50, 1000, 10**9, 10**9))
    oversized_box, _ = parse_boxes(build_alto(oversized_block, build_alto_block("b2")))
    assert get_rectangle(oversized_box) == pytest.approx((0, 0.5, 1, 0.5))


def test_block_without_area_gets_the_bounding_box_of_its_lines():
    lines = (
        f"<TextLine {format_position_attributes(100, 200, 100, 20)}/>"
        f"<TextLine {format_position_attributes(100, 220, 300, 180)}/>"
    )
    (box,) = parse_boxes(build_alto(f"<TextBlock {format_position_attributes(0, 0, 0, 0)}>{lines}</TextBlock>"))
    assert get_rectangle(box) == pytest.approx((0.1, 0.1, 0.3, 0.1))


def test_block_with_only_a_polygon_gets_its_bounding_box():
    illustration = '<Illustration><Shape><Polygon POINTS="100,100 500,100 300,300"/></Shape></Illustration>'
    (box,) = parse_boxes(build_alto(illustration))
    assert get_rectangle(box) == pytest.approx((0.1, 0.05, 0.4, 0.1))


def test_missing_page_size_defaults_to_the_scan_size():
    (box,) = parse_boxes(build_alto(size=("", "")), scan_size=(500, 1000))
    assert box["x"] == 0.2


def test_missing_page_size_defaults_to_the_print_space():
    (box,) = parse_boxes(build_alto(size=("", ""), print_space=format_position_attributes(0, 0, 2000, 2000)))
    assert box["x"] == 0.05


def test_missing_page_size_is_rejected_if_the_unit_is_not_pixels():
    with pytest.raises(InvalidFileError, match="no WIDTH and HEIGHT"):
        parse_boxes(build_alto(size=("", ""), unit="mm10"), scan_size=(500, 1000))


def test_page_size_in_another_unit_than_the_blocks_is_replaced_or_rejected():
    columns = [build_alto_block(box=(400 * index, 4000, 400, 400)) for index in range(10)]
    boxes = parse_boxes(build_alto(*columns, print_space=format_position_attributes(0, 0, 4000, 8000)))
    assert boxes[-1]["x"] == 0.9
    with pytest.raises(InvalidFileError, match="most blocks lie outside the ALTO page: 10 of 10"):
        parse_boxes(build_alto(*columns))


def test_illustration_in_an_ad_is_an_ad_and_ruled_lines_are_skipped():
    ruled_line = f"<GraphicalElement {format_position_attributes(0, 0, 900, 3)}/>"
    illustration = f'<Illustration ID="i" {format_position_attributes(0, 0, 500, 500)}/>'
    ad = f'<ComposedBlock TYPE="Advertisement">{illustration}{ruled_line}</ComposedBlock>'
    (box,) = parse_boxes(build_alto(ad, ruled_line))
    assert box["kind"] == "image"
    assert box["source_label"] == "ad"
    assert box["text"] is None


def test_labels_come_from_tags_and_from_the_mets():
    document = build_alto(
        build_alto_block("a", attributes='TAGREFS="t"'),
        build_alto_block("b"),
        build_alto_block("c"),
        header='<Tags><LayoutTag ID="t" LABEL="freead"/></Tags>',
    )
    boxes = parse_boxes(document, {"b": LogicalMapEntry("editorial")})
    assert [box["source_label"] for box in boxes] == ["ad", "editorial", None]


def test_logical_map_orders_and_groups_blocks_including_ranges():
    logical_map = {"d": LogicalMapEntry("editorial", "story"), "b": LogicalMapEntry("ad", "notice", end_id="c")}
    boxes = parse_boxes(build_alto(*map(build_alto_block, "abcde")), logical_map)
    assert [box["block_id"] for box in boxes] == ["a", "d", "e", "b", "c"]
    assert [box["article"] for box in boxes] == [None, "story", None, "notice", "notice"]
    assert [box["source_label"] for box in boxes] == [None, "editorial", None, "ad", "ad"]


@pytest.mark.parametrize(
    ("successors", "expected_order"), [({"a": "c", "c": "b"}, "acbd"), ({"a": "b", "b": "a"}, "cdab")]
)
def test_block_is_followed_by_its_idnext(successors, expected_order):
    illustrations = [
        f'<Illustration ID="{block_id}" IDNEXT="{successors.get(block_id, "")}" {SMALL_POSITION}/>'
        for block_id in "abcd"
    ]
    assert [box["block_id"] for box in parse_boxes(build_alto(*illustrations))] == list(expected_order)


def test_box_ids_are_unique_and_change_with_the_ocr(tmp_path):
    old_boxes = parse_file(tmp_path, "p.xml", build_alto(build_alto_block("same"), build_alto_block("same")))
    new_boxes = parse_file(tmp_path, "p.xml", build_alto(build_alto_block("same", "Other words")))
    assert len({box["box_id"] for box in old_boxes + new_boxes}) == 3


def test_external_entity_is_rejected(tmp_path):
    write_files(tmp_path, {"private.txt": "private"})
    document = f'<!DOCTYPE a [<!ENTITY e SYSTEM "file://{tmp_path}/private.txt">]><a>&e;</a>'
    with pytest.raises(InvalidFileError, match="declares entities"):
        xml.parse_xml(document.encode())


@pytest.mark.parametrize(
    ("file_name", "content", "expected_reason"),
    [
        pytest.param("p.xml", build_alto()[:-30], "XML is damaged", id="xml"),
        pytest.param("p.xml.gz", gzip.compress(b"<alto/>", mtime=0)[:-9], "compressed file is damaged", id="gzip"),
    ],
)
def test_truncated_file_is_rejected(tmp_path, file_name, content, expected_reason):
    with pytest.raises(InvalidFileError, match=expected_reason):
        parse_file(tmp_path, file_name, content)


@pytest.mark.parametrize(
    ("element", "count", "expected_reason"),
    [
        pytest.param(build_alto_block(), blocks.MAX_BLOCKS_PER_PAGE + 1, "20,001 > 20,000", id="blocks"),
        pytest.param("<a>" * 300 + "</a>" * 300, 1, "depth", id="depth"),
        pytest.param("<a/>", xml.MAX_NODES, "tags and attributes", id="nodes"),
    ],
)
def test_reject_names_the_exceeded_limit(tmp_path, element, count, expected_reason):
    with pytest.raises(InvalidFileError, match=expected_reason):
        parse_file(tmp_path, "p.xml", build_alto(element * count))


def test_xml_that_decompresses_past_the_limit_is_rejected(tmp_path, monkeypatch):
    monkeypatch.setattr(xml, "MAX_BYTES", 1000)
    with pytest.raises(InvalidFileError, match="larger than the limit"):
        parse_file(tmp_path, "p.xml.gz", gzip.compress(b" " * 100_000))


def test_blocks_of_an_advertisement_group_share_its_id():
    group = f'<ComposedBlock ID="g" TYPE="Advertisement">{build_alto_block("a")}{build_alto_block("b")}</ComposedBlock>'
    boxes = parse_boxes(build_alto(group, build_alto_block("c")))
    assert [box["article"] for box in boxes] == ["g", "g", None]
