import numpy as np
import pytest

from broadsheet.ads.grouping.articles import infer_articles
from broadsheet.ads.grouping.detections import Detection


def build_column(x, *tops):
    return [(x, top, 0.4, 0.09) for top in tops]


def infer(boxes, headlines):
    return infer_articles(np.array(boxes).reshape(-1, 4), [Detection(rectangle, 0.9) for rectangle in headlines])


@pytest.mark.parametrize(
    ("boxes", "headline_indices", "expected_groups"),
    [
        pytest.param([], [], [], id="no boxes"),
        pytest.param(build_column(0, 0, 0.1) + build_column(0.5, 0), [], [[0, 1, 2]], id="no headline"),
        pytest.param(build_column(0, 0, 0.1, 0.2, 0.3), [0, 2], [[0, 1], [2, 3]], id="one column"),
        pytest.param(build_column(0, 0, 0.1, 0.2), [0, 1], [[0, 1, 2]], id="subheading"),
        pytest.param(
            build_column(0, 0, 0.1, 0.2) + build_column(0.5, 0), [1], [[0], [1, 2, 3]], id="continued in next column"
        ),
    ],
)
def test_boxes_are_grouped_under_their_headlines(boxes, headline_indices, expected_groups):
    articles = infer(boxes, [boxes[index] for index in headline_indices])
    assert [article.box_indices for article in articles] == expected_groups


def test_box_that_contains_a_headline_starts_an_article_without_a_headline():
    assert infer(build_column(0, 0, 0.1, 0.2), [(0, 0.1, 0.4, 0.02)]) == [([0], []), ([1, 2], [])]


def test_boxes_of_one_headline_stay_together_across_columns():
    boxes = build_column(0, 0, 0.1, 0.2, 0.3) + build_column(0.5, 0, 0.1)
    assert infer(boxes, [(0, 0, 0.9, 0.09), boxes[2]]) == [([0, 1, 4, 5], [0, 4]), ([2, 3], [2])]
