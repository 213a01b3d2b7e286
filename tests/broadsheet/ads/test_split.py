from collections import Counter
from datetime import date

import pytest

from broadsheet.ads.split import PageSplit, TrainingPageIndex, attach_boxes, split_pages
from broadsheet.errors import BroadsheetError
from tests.deliveries import read_table_rows


def list_days(pages):
    return [page["issue_date"].day for page in pages]


def get_page_ids(pages):
    return {page["page_id"] for page in pages}


def create_pages(page_count, get_ad_count=lambda index: index % 5):
    """Return labelled pages of nine boxes each, which alternate between two titles."""
    return [
        {
            "page_id": f"p{index}",
            "ocr_hash": f"h{index}",
            "title": f"t{index % 2}",
            "labelled_box_count": 9,
            "ad_box_count": get_ad_count(index),
        }
        for index in range(page_count)
    ]


def test_latest_issue_validates_by_default(workspace):
    split = split_pages(workspace, None)
    assert list_days(split.training) == [7, 7, 8, 8]
    assert list_days(split.validation) == [9, 9]
    assert split.validate_from == date(1921, 3, 9)


def test_only_pages_before_validate_from_train(workspace):
    assert list_days(split_pages(workspace, date(1921, 3, 8)).training) == [7, 7]


@pytest.mark.parametrize(("year", "empty_side"), [(1900, "before"), (1950, "on or after")])
def test_date_that_leaves_one_side_empty_is_an_error(workspace, year, empty_side):
    expected_message = f"dated {empty_side} {year}-01-01; their dates range from 1921-03-07 to 1921-03-09"
    with pytest.raises(BroadsheetError, match=expected_message):
        split_pages(workspace, date(year, 1, 1))


def test_all_pages_of_a_validation_title_validate(workspace):
    split = split_pages(workspace, None, ["The Synthetic Gazette"])
    assert split.training == []
    assert len(split.validation) == 6
    assert split.validate_from is None


def test_training_pages_need_both_classes():
    split = PageSplit(
        training=[{"labelled_box_count": 5, "ad_box_count": 0}],
        validation=[{"labelled_box_count": 5, "ad_box_count": 2}],
        validate_from=None,
    )
    with pytest.raises(BroadsheetError, match=r"only one class \(0 ads, 5 editorial"):
        split.check_classes()


def test_attached_boxes_have_their_labels(workspace):
    label_by_box = {row["box_id"]: row["label"] for row in read_table_rows(workspace.root, "truth/ads")}
    all_boxes = read_table_rows(workspace.root, "boxes")
    for page in attach_boxes(workspace, split_pages(workspace, None).training):
        expected = [
            {"y": box["y"], "text": box["text"], "label": label_by_box[box["box_id"]]}
            for box in all_boxes
            if box["page_id"] == page["page_id"]
        ]
        assert page["boxes"].select(["y", "text", "label"]).to_pylist() == expected


def test_single_member_holds_out_pages_that_no_model_trains_on():
    pages = create_pages(30)
    previously_trained_pages = pages[:10]
    split = PageSplit(pages, [], None).hold_out_pages(0.2, 1, TrainingPageIndex().with_pages(previously_trained_pages))
    held_out_ids = get_page_ids(split.held_out)
    assert get_page_ids(split.training) == get_page_ids(pages) - held_out_ids
    assert held_out_ids.isdisjoint(get_page_ids(previously_trained_pages))
    assert Counter(page["title"] for page in split.held_out) == {"t0": 2, "t1": 2}


def test_ensemble_members_hold_out_different_pages_that_train_the_others():
    split = PageSplit(create_pages(21), [], None).hold_out_pages(0.25, 4, TrainingPageIndex())
    assert Counter(page.get("held_out_by") for page in split.training) == {0: 5, 1: 5, 2: 5, 3: 5, None: 1}
    assert all(page in split.training for page in split.held_out)


@pytest.mark.parametrize("pages", [create_pages(3), create_pages(8, get_ad_count=lambda index: int(index == 7))])
def test_nothing_is_held_out_of_too_few_pages_or_ads(pages):
    split = PageSplit(pages, [], None)
    assert split.hold_out_pages(0.25, 4, TrainingPageIndex()) == split


def test_copy_of_a_held_out_page_does_not_train():
    pages = create_pages(10)
    copies = [{**page, "page_id": f"copy of {page['page_id']}"} for page in pages]
    split = PageSplit(pages + copies, [], None).hold_out_pages(0.2, 1, TrainingPageIndex())
    trained_pages = TrainingPageIndex().with_pages(split.training)
    assert len(split.held_out) == 2
    assert len(split.training) == 16
    assert not any(page in trained_pages for page in split.held_out)
