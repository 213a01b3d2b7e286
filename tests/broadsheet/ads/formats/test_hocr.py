import pytest

from broadsheet.ads.formats import registry
from broadsheet.errors import InvalidFileError
from tests.deliveries import build_hocr, parse_boxes


def build_hocr_paragraphs(*words):
    """Return an hOCR document with one paragraph for each of `words`, which are not escaped."""
    paragraphs = "".join(
        f"<p class='ocr_par' title='bbox 0 0 9 9'><span class='ocrx_word'>{word}</span></p>" for word in words
    )
    return f"<html><body><div class='ocr_page' title='bbox 0 0 99 99'>{paragraphs}</div></body></html>"


def parse_texts(document):
    return [box["text"] for box in parse_boxes(document)]


def test_file_without_paragraph_or_word_elements_keeps_its_lines_and_images():
    line = "<span class='ocr_line' title='bbox 0 0 500 20'>one&nbsp;two</span>"
    photo = "<div class='ocr_photo' title='bbox 0 50 9 99'></div>"
    document = f"<html><body><div class=ocr_page>{line}<br>{photo}</div></body></html>"
    boxes = parse_boxes(document, scan_size=(1000, 100))
    assert [box["text"] for box in boxes] == ["one two", None]
    assert [box["y"] for box in boxes] == [0, 0.5]


@pytest.mark.parametrize(
    "line_content",
    [
        "one<br>two",
        "one t<span class='alternatives'>\n <ins class='alt'>w</ins>\n <del class='alt'>vv</del>\n</span>o",
        "<span class='ocrx_word'>one</span><span class='ocrx_word'>two\n <span class='ocrx_cinfo' id='lstm_choices_1'>"
        "<span class='ocrx_cinfo' id='choice_1'>t</span><span class='ocrx_cinfo' id='choice_2'>f</span></span></span>",
    ],
    ids=["line-break", "alternatives", "choices"],
)
def test_words_are_separated_and_only_the_best_reading_is_kept(line_content):
    assert parse_texts(build_hocr("").replace("</span>", f"{line_content}</span>")) == ["one two"]


def test_title_properties_may_be_on_separate_lines():
    assert parse_boxes(build_hocr().replace("; bbox", ";\n        bbox")) == parse_boxes(build_hocr())


@pytest.mark.parametrize("word", ["a<!--b", "<!--", "a<b", "<script", "<![CDATA[", "<?", "a<b<c", "<"])
def test_unescaped_bracket_is_read_as_text(word):
    assert parse_texts(build_hocr_paragraphs(word, "next", "-->")) == [word, "next", "-->"]


@pytest.mark.parametrize("word", ["<script>", "<textarea>", "<!-- a", "<!--a>"])
def test_text_that_hides_later_markup_is_rejected(word):
    with pytest.raises(InvalidFileError, match="unescaped '<'"):
        parse_boxes(build_hocr_paragraphs(word, "next"))


def test_comment_is_skipped():
    document = build_hocr_paragraphs("first").replace("</div>", "<!-- <p class='ocr_par'>old</p> --></div>")
    assert parse_texts(document) == ["first"]


def test_unmatched_end_tag_keeps_later_blocks():
    document = build_hocr_paragraphs("first", "second").replace("</p>", "</p></div>", 1)
    assert parse_texts(document) == ["first", "second"]


def test_utf16_is_decoded():
    (box,) = registry.read_page(build_hocr("Café").encode("utf-16"), {}, None).boxes
    assert box["text"] == "Café"
