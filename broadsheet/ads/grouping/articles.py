"""Infers the articles of a page from its detected headlines, where the delivery has no logical map."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from broadsheet.ads.grouping.detections import Detection

HEADLINE_THRESHOLD = 0.4  # Selected on the Cambridge Chronicle.
_NO_HEADLINE = -1


class InferredArticle(NamedTuple):
    """The indices of an article's boxes, and of those among them that are its headline. Both are ascending."""

    box_indices: list[int]
    headline_indices: list[int]


def infer_articles(boxes: np.ndarray, headlines: Sequence[Detection]) -> list[InferredArticle]:
    """Return a partition of `boxes`, ordered by the first box of each article.

    A headline starts an article, unless it directly follows another headline. Any other box continues the article of
    its predecessor. If the OCR has merged a headline with the text below it, that box starts an article too.

    Args:
        boxes: The rectangles of the page's editorial boxes, in reading order.
        headlines: The detected headlines, best first.
    """
    matched_headlines = np.full(len(boxes), _NO_HEADLINE)
    is_headline = np.zeros(len(boxes), bool)
    for headline_index, headline in enumerate(headlines):
        matched_headlines[headline.find_matching_boxes(boxes) & (matched_headlines == _NO_HEADLINE)] = headline_index
        is_headline |= headline.find_contained_boxes(boxes)
    article = InferredArticle([], [])
    articles = [article]
    article_by_headline: dict[int, InferredArticle] = {}
    for index, headline_index in enumerate(matched_headlines.tolist()):
        if headline_index in article_by_headline:
            article = article_by_headline[headline_index]
        elif headline_index != _NO_HEADLINE:
            if article.box_indices != article.headline_indices:
                article = InferredArticle([], [])
                articles.append(article)
            article_by_headline[headline_index] = article
        article.box_indices.append(index)
        if is_headline[index]:
            article.headline_indices.append(index)
    return [article for article in articles if article.box_indices]
