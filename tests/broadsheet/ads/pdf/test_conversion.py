import numpy as np
import pytest

from broadsheet.ads.imaging import scans
from broadsheet.ads.ingest.page_parser import parse_page
from broadsheet.ads.pdf.reading_order import sort_in_columns
from tests.pdfs import build_pdf, draw_image, draw_lines, draw_text

COLUMN_LEFTS = (60, 190, 320)  # A line of 20 characters leaves a gutter of 10 points.


@pytest.fixture
def parse_pdf(tmp_path):
    """A function that writes a PDF file of one page to page.pdf, and returns its boxes."""

    def parse(content, **options):
        path = tmp_path / "page.pdf"
        path.write_bytes(build_pdf(content, **options))
        return parse_page({"page_id": "page", "ocr_uri": str(path), "image_uri": str(path)}).boxes

    return parse


def get_rectangle(box):
    return box["x"], box["y"], box["width"], box["height"]


def build_line(column, row):
    return f"column {column} has row {row:03}"


@pytest.mark.parametrize("stream_order", ["by column", "by row", "reversed"])
def test_three_columns_are_read_in_order_whatever_the_order_of_drawing(parse_pdf, stream_order):
    """All columns have a paragraph break at the same height, where a plain XY-cut would split the page."""
    cells = [(column, row) for column in range(3) for row in (0, 1, 2, 3, 5, 6, 7)]
    if stream_order == "by row":
        cells.sort(key=lambda cell: cell[1])
    if stream_order == "reversed":
        cells.reverse()
    body = "".join(draw_text(build_line(column, row), COLUMN_LEFTS[column], 130 + 12 * row) for column, row in cells)
    footer = draw_text("A footer that runs below all the three columns of the page", 60, 240)

    boxes = parse_pdf(footer + body + draw_text("Harbour bridge opens today", 60, 112, font_size=24))

    paragraphs = [
        " ".join(build_line(column, row) for row in rows) for column in range(3) for rows in (range(4), range(5, 8))
    ]
    expected = ["Harbour bridge opens today", *paragraphs, "A footer that runs below all the three columns of the page"]
    assert [box["text"] for box in boxes] == expected


def test_an_indent_starts_a_paragraph_and_a_hyphenated_word_is_joined(parse_pdf):
    lines = ["The council met yes-", "terday & adjourned."]
    content = draw_lines(lines, 60, 100) + draw_text("A <café> opened on", 72, 124) + draw_text("the quay.", 60, 136)
    expected = ["The council met yesterday & adjourned.", "A <café> opened on the quay."]
    assert [box["text"] for box in parse_pdf(content)] == expected


def test_the_markers_of_a_list_are_not_a_column(parse_pdf):
    rows = [draw_text("*", 60, y) + draw_text("Room to let", 78, y) for y in (100, 112, 124)]
    assert [box["text"] for box in parse_pdf("".join(rows))] == [" ".join(["* Room to let"] * 3)]


def test_a_picture_is_an_image_box_between_the_paragraphs_around_it(parse_pdf):
    content = draw_text("Caption", 60, 420) + draw_text("Title", 60, 180) + draw_image(60, 200, 300, 200)
    title, image_box, caption = parse_pdf(content + draw_image(60, 500, 300, 1))
    assert (title["text"], caption["text"]) == ("Title", "Caption")
    assert image_box["kind"] == "image"
    assert get_rectangle(image_box) == pytest.approx((0.1, 0.25, 0.5, 0.25), abs=0.001)


def test_a_picture_in_a_form_object_has_its_transformed_position(parse_pdf):
    content = draw_text("Title", 60, 100) + "q 0.5 0 0 0.5 300 0 cm /G Do Q"
    _, image_box = parse_pdf(content, form_content=draw_image(0, 0, 600, 400))
    assert get_rectangle(image_box) == pytest.approx((0.5, 0.5, 0.5, 0.25), abs=0.001)


def test_the_strips_of_a_scan_under_an_ocr_layer_are_not_boxes(parse_pdf):
    strips = draw_image(0, 0, 600, 400) + draw_image(0, 400, 600, 400)
    assert [box["kind"] for box in parse_pdf(strips + draw_text("News", 60, 100, render_mode=3))] == ["text"]


def test_text_outside_the_crop_box_is_dropped(parse_pdf):
    content = draw_text("Printer mark", 60, 20) + draw_text("News", 60, 200)
    assert [box["text"] for box in parse_pdf(content, page_attributes="/CropBox [0 0 600 700]")] == ["News"]


@pytest.mark.parametrize(("matrix", "rotation"), [("0 1 -1 0", 0), ("0 -1 1 0", 0), ("0 1 -1 0", 90), ("1 0 0 1", 90)])
def test_rotated_lines_form_one_paragraph(parse_pdf, matrix, rotation):
    content = f"BT /F 10 Tf {matrix} 400 300 Tm (Photo by the) Tj 0 -12 Td (evening staff) Tj ET"
    boxes = parse_pdf(content, page_attributes=f"/Rotate {rotation}")
    assert [box["text"] for box in boxes] == ["Photo by the evening staff"]


@pytest.mark.parametrize("rotation", [0, 90, 180, 270])
def test_boxes_match_the_rendering_of_a_cropped_and_rotated_page(parse_pdf, tmp_path, rotation):
    content = draw_image(100, 200, 200, 100) + draw_text("Hidden", 120, 250)
    boxes = parse_pdf(content, page_attributes=f"/Rotate {rotation} /CropBox [50 100 550 700]")
    scan = scans.load_scan(str(tmp_path / "page.pdf"), 300, grey=True)

    left, top, right, bottom = np.divide(scan.point(lambda value: value < 128).getbbox(), scan.size * 2)
    (image_box,) = (box for box in boxes if box["kind"] == "image")
    assert get_rectangle(image_box) == pytest.approx((left, top, right - left, bottom - top), abs=0.01)


def test_a_scanned_page_has_the_size_of_its_image(parse_pdf, tmp_path):
    parse_pdf(draw_image(0, 0, 600, 800) + draw_text("News", 60, 100, render_mode=3), image_size=(3000, 4000))
    assert scans.read_scan_size(str(tmp_path / "page.pdf")) == (3000, 4000)


def test_columns_that_overlap_slightly_are_still_read_one_after_the_other():
    corners = np.array([(98, 0, 200, 50), (0, 0, 100, 60), (98, 55, 200, 100), (0, 65, 100, 100)], float)
    assert sort_in_columns(corners) == [1, 3, 0, 2]
