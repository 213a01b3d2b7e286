"""The text, geometry and warnings that `read_page` gives across OCR formats."""

import pytest

from broadsheet.ads.formats import page_warnings, registry
from broadsheet.ads.formats.blocks import LogicalMapEntry
from broadsheet.errors import InvalidFileError
from tests.deliveries import (
    build_alto,
    build_alto_block,
    build_hocr,
    build_page_region,
    build_page_xml,
    create_test_image,
    encode_image,
    format_position_attributes,
    parse_boxes,
    write_files,
)

ESCAPED_TEXT = "Café &amp; öl"
NON_ALTO_DOCUMENTS = [
    pytest.param(build_page_xml(build_page_region(lines=[ESCAPED_TEXT])), id="PAGE"),
    pytest.param(build_hocr(ESCAPED_TEXT), id="hOCR"),
]
HEBREW_WORDS = ("\u05e9\u05dc\u05d5\u05dd", "\u05e2\u05d5\u05dc\u05dd")
OVERFLOWING_BLOCK = build_alto_block("b", box=(0, 1900, 100, 500))


def read_page(document, logical_map=None, image_uri=None):
    return registry.read_page(document.encode(), logical_map or {}, image_uri)


def build_alto_from_lines(*lines):
    content = "".join(f"<TextLine>{line}</TextLine>" for line in lines)
    return build_alto(f"<TextBlock {format_position_attributes(0, 0, 9, 9)}>{content}</TextBlock>")


def build_strings(words, separator=""):
    return separator.join(f'<String CONTENT="{word}"/>' for word in words)


def build_hebrew_line(format_name, positions):
    """Return a document with one line of `HEBREW_WORDS`, whose x coordinates are `positions`."""
    words = list(zip(HEBREW_WORDS, positions, strict=True))
    if format_name == "ALTO":
        return build_alto_from_lines("".join(f'<String CONTENT="{word}" HPOS="{x}"/>' for word, x in words))
    if format_name == "PAGE":
        elements = "".join(
            f'<Word><Coords points="{x},0"/><TextEquiv><Unicode>{word}</Unicode></TextEquiv></Word>'
            for word, x in words
        )
        return build_page_xml(build_page_region(lines=[], children=f"<TextLine>{elements}</TextLine>"))
    spans = "".join(f"<span class='ocrx_word' title='bbox {x} 0 {x + 9} 9'>{word}</span>" for word, x in words)
    return build_hocr("").replace("</span>", f"{spans}</span>")


@pytest.mark.parametrize("document", NON_ALTO_DOCUMENTS)
def test_every_format_gives_the_same_boxes_as_alto(document):
    assert parse_boxes(document) == parse_boxes(build_alto(build_alto_block(text=ESCAPED_TEXT)))


@pytest.mark.parametrize("document", NON_ALTO_DOCUMENTS)
def test_truncated_file_is_rejected(document):
    with pytest.raises(InvalidFileError, match=r"damaged|truncated"):
        parse_boxes(document[:-25])


@pytest.mark.parametrize(
    ("document", "expected"),
    [
        (build_alto_from_lines(build_strings("東京の"), build_strings("天気。")), "東京の天気。"),
        (build_alto_from_lines(build_strings(["昭和", "3", "年"], "<SP/>")), "昭和3年"),
        (build_alto_from_lines(build_strings("東京") + "<SP/>" + build_strings("大阪")), "東京 大阪"),
        (build_alto_from_lines(build_strings(["新", "Ford", "Motor"], "<SP/>")), "新 Ford Motor"),
        (build_alto_from_lines(build_strings(["大韓", "民國은", "오늘"], "<SP/>")), "大韓 民國은 오늘"),
        (build_page_xml(build_page_region(lines=["東京 の天", "気"])), "東京 の天気"),
        (build_page_xml(build_page_region(lines=["ภาษา", "ไทย"])), "ภาษาไทย"),
        (build_hocr("東京 の 天気"), "東京の天気"),
    ],
)
def test_no_spaces_are_added_in_unspaced_scripts(document, expected):
    (box,) = parse_boxes(document)
    assert box["text"] == expected


@pytest.mark.parametrize("format_name", registry.READERS)
@pytest.mark.parametrize(("positions", "expected"), [((10, 50), [page_warnings.VISUAL_WORD_ORDER]), ((50, 10), [])])
def test_right_to_left_words_at_ascending_positions_warn(format_name, positions, expected):
    page = read_page(build_hebrew_line(format_name, positions))
    assert page.warnings == expected
    assert page.boxes[0]["text"] == " ".join(HEBREW_WORDS)


@pytest.mark.parametrize(
    ("other_text", "expected"),
    [("Well-known, too", "well-known"), ("other", "wellknown"), ("well-known wellknown", "wellknown")],
)
def test_line_end_hyphen_follows_the_spelling_elsewhere_on_the_page(other_text, expected):
    document = build_page_xml(build_page_region("a", ["well-", "known"]), build_page_region("b", [other_text]))
    hyphenated_box, _ = parse_boxes(document)
    assert hyphenated_box["text"] == expected


def test_scan_size_replaces_a_page_size_that_is_too_small(tmp_path):
    write_files(tmp_path, {"1.png": encode_image(create_test_image((200, 400)), "PNG")})
    document = build_alto(
        build_alto_block("a", box=(10, 10, 80, 100)),
        build_alto_block("b", box=(10, 320, 80, 60)),
        build_alto_block("c", box=(100, 10, 90, 90)),
        size=(150, 300),
        unit="mm10",
        print_space=format_position_attributes(10, 10, 180, 370),
    )
    page = read_page(document, image_uri=f"{tmp_path}/1.png")
    assert page.boxes[1]["y"] == pytest.approx(0.8)
    assert page.boxes[1]["height"] == pytest.approx(0.15)
    assert page.warnings == [page_warnings.PAGE_SIZE_REPLACED]


@pytest.mark.parametrize(
    "document",
    [
        build_alto(build_alto_block("a"), OVERFLOWING_BLOCK),
        build_alto(build_alto_block("a"), OVERFLOWING_BLOCK, print_space=format_position_attributes(0, 0, 990, 2400)),
        build_page_xml(build_page_region(points="0,1900 100,2400")),
        build_hocr().replace("500 300", "500 2400"),
    ],
    ids=["ALTO", "ALTO-with-print-space", "PAGE", "hOCR"],
)
def test_clamped_block_warns(document):
    assert read_page(document).warnings == [page_warnings.BLOCKS_CLAMPED]


@pytest.mark.parametrize(
    "document",
    [
        build_alto(build_alto_block("a"), build_alto_block("b", box=("n/a", 0, 9, 9))),
        build_page_xml(build_page_region("a"), build_page_region("b", points="")),
        build_hocr().replace("<p ", "<p class='ocr_par' title='bbox '><span class='ocrx_word'>Some news</span></p><p "),
    ],
    ids=["ALTO", "PAGE", "hOCR"],
)
def test_block_without_coordinates_is_kept_with_a_warning(document):
    page = read_page(document)
    assert [box["text"] for box in page.boxes] == ["Some news", "Some news"]
    assert page.warnings == [page_warnings.MISSING_COORDINATES]


def test_page_without_any_coordinates_is_rejected():
    with pytest.raises(InvalidFileError, match="no coordinates"):
        read_page(build_alto(build_alto_block(box=("", "", "", ""))))


@pytest.mark.parametrize(
    ("document", "expected"),
    [
        (build_alto(build_alto_block(), "<Advert/>"), "ALTO element <Advert>"),
        (
            build_page_xml(build_page_region(), build_page_region("b", [], region_type="Custom")),
            "PAGE element <CustomRegion>",
        ),
        (build_alto(build_alto_block().replace("CONTENT", "content")), "no CONTENT attribute"),
    ],
)
def test_skipped_element_warns(document, expected):
    (warning,) = read_page(document).warnings
    assert expected in warning


def test_ad_id_that_matches_no_block_warns():
    assert read_page(build_alto(), {"missing": LogicalMapEntry("ad")}).warnings == [page_warnings.UNMATCHED_AD_IDS]
