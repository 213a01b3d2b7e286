"""Exports the editorial boxes of an issue as whole articles."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from broadsheet.ads.export.pages import ClassifiedBox, ScoredPage
from broadsheet.ads.export.text import join_texts
from broadsheet.ads.ground_truth.areas import get_rectangle
from broadsheet.ads.grouping.articles import HEADLINE_THRESHOLD, infer_articles
from broadsheet.ads.grouping.detections import select_detections
from broadsheet.export.exporter import OutputRow
from broadsheet.workspace.schemas import AD, PAGES_TABLE

SCHEMA = pa.schema(
    [
        ("article_id", pa.string()),
        *PAGES_TABLE.select("title", "issue_date").schema,
        ("page_numbers", pa.list_(pa.int32())),
        ("headline", pa.string()),
        ("inferred", pa.bool_()),
        ("box_ids", pa.list_(pa.string())),
        ("text", pa.string()),
    ]
)
DESCRIPTION = (
    "Articles are those of the delivery's logical map, without their advertisement boxes. Boxes outside that map are "
    "grouped under the detected headlines of their page, if there are any, and those articles are marked as inferred."
)


@dataclass
class _Article:
    article_id: str
    headline: str | None
    is_inferred: bool
    boxes: list[ClassifiedBox] = field(default_factory=list)


def export_issue(pages: Sequence[ScoredPage]) -> Iterator[OutputRow]:
    """Yield the articles of the issue that consists of `pages`. Each editorial box is in exactly one."""
    record_by_id = {page.record["page_id"]: page.record for page in pages}
    for article in _list_articles(pages):
        page_numbers = dict.fromkeys(record_by_id[box["page_id"]]["page_number"] for box in article.boxes)
        yield {
            **pages[0].record,
            "article_id": article.article_id,
            "page_numbers": [number for number in page_numbers if number is not None],
            "headline": article.headline,
            "inferred": article.is_inferred,
            "box_ids": [box["box_id"] for box in article.boxes],
            "text": join_texts([box["text"] for box in article.boxes if box["kind"] == "text"]),
        }


def _list_articles(pages: Sequence[ScoredPage]) -> list[_Article]:
    """Return the articles that have an editorial box, in the order of their first page."""
    articles: dict[tuple[str | None, str], _Article] = {}
    for page in pages:
        unassigned_boxes = []
        for box in page.list_boxes():
            if box["article"]:
                # The id of a ComposedBlock is unique only within its page.
                scope = box["mets_id"] or (box["page_id"] if box["source_label"] == AD else None)
                # The id is taken before the labels are applied, so that it does not depend on the model.
                new_article = _Article(f"{box['page_id']}#{box['article']}", box["headline"], is_inferred=False)
                article = articles.setdefault((scope, box["article"]), new_article)
                if not box["label"]:
                    article.boxes.append(box)
            elif not box["label"]:
                unassigned_boxes.append(box)
        articles |= {(article.article_id, ""): article for article in _infer_articles(page, unassigned_boxes)}
    for article in articles.values():
        if all(box["mets_order"] is not None for box in article.boxes):  # It may continue on an earlier page.
            article.boxes.sort(key=lambda box: box["mets_order"] or 0)
    return [article for article in articles.values() if article.boxes]


def _infer_articles(page: ScoredPage, boxes: list[ClassifiedBox]) -> Iterator[_Article]:
    """Yield the articles that `boxes` of `page` form. Each has the id of its first box."""
    rectangles = np.array([get_rectangle(box) for box in boxes]).reshape(-1, 4)
    headlines = select_detections(page.regions, "headline", HEADLINE_THRESHOLD)
    for box_indices, headline_indices in infer_articles(rectangles, headlines):
        headline = " ".join(filter(None, (boxes[index]["text"] for index in headline_indices)))
        article_boxes = [boxes[index] for index in box_indices]
        yield _Article(article_boxes[0]["box_id"], headline or None, is_inferred=True, boxes=article_boxes)
