import pytest

from tests.deliveries import build_alto, build_hocr, build_page_region, build_page_xml, parse_boxes


def build_alto_with_confidences(first, second):
    return build_alto().replace('"Some"', f'"Some" WC="{first}"').replace('"news"', f'"news" WC="{second}"')


def build_page_xml_line(word_attributes):
    text_equiv = "<TextEquiv {}><Unicode>news</Unicode></TextEquiv>"
    word = f"<Word>{text_equiv.format(word_attributes)}</Word>"
    line = f"<TextLine>{word}{text_equiv.format('conf="0.5"')}</TextLine>"
    return build_page_xml(build_page_region(lines=(), children=line))


@pytest.mark.parametrize(
    ("document", "expected"),
    [
        pytest.param(build_alto_with_confidences("0.9", "0,6"), 0.75, id="ALTO"),
        pytest.param(build_alto_with_confidences("0", ""), 0, id="ALTO with an empty value"),
        pytest.param(build_alto_with_confidences("1", "95"), None, id="ALTO on another scale"),
        pytest.param(build_alto(), None, id="ALTO without values"),
        pytest.param(build_hocr().replace("word'", "word' title='bbox 1 1 2 2; x_wconf 93'"), 0.93, id="hOCR"),
        pytest.param(build_page_xml_line('conf="0.8"'), 0.8, id="PAGE word"),
        pytest.param(build_page_xml_line(""), 0.5, id="PAGE line"),
    ],
)
def test_a_box_has_the_mean_confidence_of_its_words(document, expected):
    (box,) = parse_boxes(document)
    assert box["ocr_confidence"] == expected
