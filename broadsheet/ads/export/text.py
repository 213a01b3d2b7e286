"""Exports the text of one class, with one row per box, page or issue."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

import pyarrow as pa

from broadsheet.ads.export.pages import PAGE_COLUMNS, ScoredPage
from broadsheet.ads.formats.dehyphenation import join_hyphenated_word, resolve_hyphens
from broadsheet.export.exporter import OutputRow
from broadsheet.export.request import ExportRequest
from broadsheet.workspace.schemas import AD, BOXES_TABLE, PAGES_TABLE, RECTANGLE_COLUMNS

_TEXT = pa.field("text", pa.string())
_BOX_COUNT = pa.field("boxes", pa.int32())
SCHEMA_BY_UNIT = {  # By the value of --per. The first column identifies a row.
    "box": pa.schema(
        [
            ("box_id", pa.string()),
            *PAGE_COLUMNS,
            *BOXES_TABLE.select("article", *RECTANGLE_COLUMNS).schema,
            ("score", pa.float32()),
            _TEXT,
            *BOXES_TABLE.select("ocr_confidence").schema,
        ]
    ),
    "page": pa.schema([*PAGE_COLUMNS, _BOX_COUNT, _TEXT]),
    "issue": pa.schema(
        [("issue_id", pa.string()), *PAGES_TABLE.select("title", "issue_date").schema, _BOX_COUNT, _TEXT]
    ),
}


def export_pages(request: ExportRequest, pages: Sequence[ScoredPage]) -> Iterator[OutputRow]:
    """Yield the rows for the text boxes of the class `request.keep`. `pages` are one page, or one issue."""
    kept_label = int(request.keep == AD)
    if request.per == "box":
        for page in pages:
            for box in page.list_boxes():
                if box["kind"] == "text" and box["label"] == kept_label:
                    yield {**page.record, **box}
        return
    text_boxes = [box for page in pages for box in page.list_boxes() if box["kind"] == "text"]
    text = join_texts([box["text"] if box["label"] == kept_label else None for box in text_boxes])
    if text:
        kept_count = sum(box["label"] == kept_label for box in text_boxes)
        yield {**pages[0].record, "issue_id": pages[0].issue_id, "boxes": kept_count, "text": text}


def join_texts(texts: Sequence[str | None]) -> str:
    """Return the texts of consecutive boxes as paragraphs, with None for an omitted box.

    Two adjacent boxes become one paragraph if a word is hyphenated between them.
    """
    paragraphs: list[str] = []
    for previous_text, text in pairwise([None, *texts]):
        if not text:
            continue
        first_word, separator, remainder = text.partition(" ")
        joined_word = None
        if previous_text and text[0].islower():
            # The last two characters are the final letter and the possible hyphen.
            joined_word = join_hyphenated_word(previous_text[-2:], first_word)
        if joined_word:
            paragraphs[-1] = paragraphs[-1][:-2] + joined_word + separator + remainder
        else:
            paragraphs.append(text)
    return "\n\n".join(filter(None, resolve_hyphens(paragraphs)))
