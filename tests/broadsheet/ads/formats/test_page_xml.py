import pytest

from broadsheet.errors import InvalidFileError
from tests.deliveries import build_page_region, build_page_xml, parse_boxes

REGION_TEXT = "<TextEquiv><Unicode>Whole</Unicode></TextEquiv>"


def test_regions_follow_the_reading_order_and_separators_are_skipped():
    references = '<RegionRefIndexed index="10" regionRef="a"/><RegionRefIndexed index="9" regionRef="b"/>'
    document = build_page_xml(
        build_page_region("a", ["news¬", "paper"]),
        build_page_region("rule", [], region_type="Separator"),
        build_page_region("b", [], region_type="Image"),
        reading_order=f"<ReadingOrder><OrderedGroup>{references}</OrderedGroup></ReadingOrder>",
    )
    boxes = parse_boxes(document)
    assert [box["block_id"] for box in boxes] == ["b", "a"]
    assert [box["text"] for box in boxes] == [None, "newspaper"]
    assert [box["source_label"] for box in boxes] == [None, None]


def test_advert_region_labels_the_regions_in_its_polygon_and_is_a_box_if_empty():
    l_shaped_polygon = "0,0 1000,0 1000,400 200,400 200,1000 0,1000"
    nested_region = build_page_region("nested", points="0,1200 90,1290")
    document = build_page_xml(
        build_page_region("l-shaped", [], l_shaped_polygon, "Advert"),
        build_page_region("inside"),
        build_page_region("outside", points="400,600 900,600 900,900"),
        build_page_region("parent", [], "0,1200 500,1200 500,1500", "Advert", children=nested_region),
        build_page_region("empty", [], "600,1200 900,1200 900,1500 600,1500", "Advert"),
        build_page_region("typed", points="0,1800 99,1900", attributes='custom="structure {type:advertisement;}"'),
    )
    labels = {box["block_id"]: box["source_label"] for box in parse_boxes(document)}
    assert labels == {"inside": "ad", "outside": "editorial", "nested": "ad", "empty": "ad", "typed": "ad"}


def test_region_without_coords_gets_the_bounding_box_of_its_lines():
    line = '<TextLine><Coords><Point x="100" y="200"/><Point x="300" y="400"/></Coords></TextLine>'
    (box,) = parse_boxes(build_page_xml(f'<TextRegion id="a">{line}{line}{REGION_TEXT}</TextRegion>'))
    assert box["x"] == 0.1
    assert box["height"] == 0.1
    assert box["text"] == "Whole"


def test_lines_are_sorted_by_index():
    document = build_page_xml(build_page_region(lines=["two", "one"]))
    for index in (1, 0):
        document = document.replace("<TextLine>", f'<TextLine index="{index}">', 1)
    (box,) = parse_boxes(document)
    assert box["text"] == "one two"


@pytest.mark.parametrize(
    ("child_type", "child_lines", "expected_texts"), [("Graphic", [], ["Whole", None]), ("Text", ["Part"], ["Part"])]
)
def test_region_keeps_its_text_unless_it_has_a_nested_text_region(child_type, child_lines, expected_texts):
    children = build_page_region("inner", child_lines, region_type=child_type) + REGION_TEXT
    boxes = parse_boxes(build_page_xml(build_page_region(lines=[], children=children)))
    assert [box["text"] for box in boxes] == expected_texts


def test_file_with_two_pages_is_rejected():
    with pytest.raises(InvalidFileError, match="contains 2 pages"):
        parse_boxes(build_page_xml().replace("</PcGts>", "<Page/></PcGts>"))
