import pytest

from broadsheet.ads.export.alto import tag_alto
from broadsheet.ads.formats import xml
from broadsheet.ads.formats.blocks import LogicalMapEntry
from tests.deliveries import build_alto, build_alto_block, format_position_attributes, parse_boxes


def tag_first_box_as_ad(document, logical_map=None):
    """Return the tagged copy of `document` in which only the first box in reading order is an advertisement."""
    boxes = [box | {"label": int(index == 0)} for index, box in enumerate(parse_boxes(document, logical_map))]
    return tag_alto(xml.parse_xml(document.encode(), keep_indentation=True), boxes, "A model").decode()


def build_block_without_id(text, y):
    """Return a TextBlock that has no ID, and whose line has `text` as its ID."""
    block = build_alto_block(text=text, box=(0, y, 9, 9))
    return block.replace('ID="b1"', "").replace("<TextLine", f'<TextLine ID="{text}"')


def test_comment_among_the_tags_is_preserved():
    tagged_document = tag_first_box_as_ad(build_alto(header="<Tags><!-- A library's comment --></Tags>"))
    assert "A library's comment" in tagged_document
    assert parse_boxes(tagged_document)[0]["source_label"] == "ad"


@pytest.mark.parametrize("version", ["v2", "v3"])
def test_ruled_line_without_id_is_not_tagged_instead_of_an_illustration(version):
    ruled_line = f"<GraphicalElement {format_position_attributes(0, 0, 900, 2)}/>"
    illustration = f"<Illustration {format_position_attributes(0, 1000, 500, 500)}/>"
    (box,) = parse_boxes(tag_first_box_as_ad(build_alto(ruled_line, illustration).replace("v3", version)))
    assert box["y"] == 0.5
    assert box["source_label"] == "ad"


@pytest.mark.parametrize("second_y", [100, 1000])
def test_reordered_blocks_without_ids_keep_their_labels(second_y):
    document = build_alto(build_block_without_id("news", 100), build_block_without_id("soap", second_y))
    logical_map = {"soap": LogicalMapEntry("editorial"), "news": LogicalMapEntry("editorial")}
    boxes = parse_boxes(tag_first_box_as_ad(document, logical_map))
    assert {box["text"]: box["source_label"] for box in boxes} == {"news": "editorial", "soap": "ad"}
