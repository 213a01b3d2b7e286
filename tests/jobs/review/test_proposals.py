"""Detected regions, the contact sheet and search in the review app, in Chromium."""

from urllib.parse import urlencode

import numpy as np
import pytest

from broadsheet.ads.items import PageItemStore
from broadsheet.annotation import selections
from broadsheet.workspace.schemas import REGION_CATEGORIES
from tests.browsers import build_approximate_areas
from tests.page_shards import create_workspace, write_issues
from tests.scores import write_scores

pytestmark = pytest.mark.long

GAZETTE_SHARD = "gazette-1921-03-07"
GAZETTE_PAGE_IDS = ["gazette/1921-03-07/page-1", "gazette/1921-03-07/page-2"]
SCAN_SHARD = "scans-1921-03-07"
SCAN_PAGE_IDS = ["scans/1921-03-07/page-1", "scans/1921-03-07/page-2"]
DETECTED_ADS = ((0, 0.5, 0.5, 0.2), (0.5, 0.5, 0.5, 0.2))  # Together they cover the third box.
UNCOVERED_AD_BOX = (0, 0.75, 1, 0.2)
DETECTIONS = np.array(
    [
        *((REGION_CATEGORIES.index("advertisement"), *area, 0.9) for area in DETECTED_ADS),
        (REGION_CATEGORIES.index("advertisement"), 0, 0, 0.3, 0.1, 0.2),
        (REGION_CATEGORIES.index("advertisement"), 0.1, 0.55, 0.2, 0.1, 0.95),  # A part of the first one.
        (REGION_CATEGORIES.index("photograph"), 0, 0.25, 1, 0.2, 0.8),
    ]
)


@pytest.fixture(scope="module")
def scored_workspace(tmp_path_factory):
    """The Gazette has OCR. "Scans" has none, and its second page is not scored."""
    directory = tmp_path_factory.mktemp("review")
    workspace = create_workspace(directory / "work")
    shards = [
        write_issues(workspace, directory, "Gazette", issue_count=2),
        write_issues(workspace, directory, "Scans", issue_count=1, ocr_uri=None),
    ]
    store = write_scores(workspace, "ads-base", lambda box: 0.7 if box["y"] >= 0.5 else 0.3)
    for shard, page_ids in zip(shards, (GAZETTE_PAGE_IDS, SCAN_PAGE_IDS[:1]), strict=True):
        regions = [store.build_region_rows(page_id, DETECTIONS) for page_id in page_ids]
        store.write_regions(shard.get_prediction_file_name(shard.read_pages()), regions)
    return workspace


def read_annotations(workspace, shard=GAZETTE_SHARD):
    return PageItemStore(workspace).read_annotations(shard)


def add_audit_page(workspace, page_id):
    selections.add_selections(workspace, "ads", selections.AUDIT, [{"id": page_id, "shard": GAZETTE_SHARD}])


def test_one_key_accepts_each_detected_ad_and_the_ad_boxes_outside_them(tab, workspace):
    assert tab.count_elements(".overlay .proposed") == 3
    tab.press_keys("p")
    annotation = read_annotations(workspace)[GAZETTE_PAGE_IDS[0]]
    assert annotation.finished
    assert annotation.ads == build_approximate_areas(*DETECTED_ADS, UNCOVERED_AD_BOX)
    assert "page 2" in tab.get_text("#heading")


def test_the_threshold_changes_the_proposal_that_is_accepted(tab, workspace):
    tab.page.fill("#threshold", "0.8")
    tab.press_keys("p")
    assert read_annotations(workspace)[GAZETTE_PAGE_IDS[0]].ads == build_approximate_areas(*DETECTED_ADS)


def test_a_proposal_does_not_replace_a_label(tab, workspace):
    tab.press_keys("e", "ArrowLeft", "p")
    assert read_annotations(workspace)[GAZETTE_PAGE_IDS[0]].state == "editorial"


def test_a_hidden_proposal_is_not_accepted(tab, workspace):
    tab.press_keys("h", "p")
    assert read_annotations(workspace) == {}


def test_a_scan_without_ocr_has_a_proposal_only_if_it_is_scored(tab, workspace):
    tab.select_option("title", "Scans")
    tab.press_keys("p", "p")
    annotations = read_annotations(workspace, SCAN_SHARD)
    assert list(annotations) == SCAN_PAGE_IDS[:1]
    assert annotations[SCAN_PAGE_IDS[0]].ads == build_approximate_areas(*DETECTED_ADS)


def test_the_sample_lists_scans_without_ocr(tab):
    tab.open_queue("Sample")
    assert tab.count_elements("#list button:has-text('Scans')") == 2


def test_other_categories_are_displayed_on_request(tab):
    assert tab.count_elements(".region") == 0
    tab.press_keys("r")
    assert tab.page.locator(".region").all_inner_texts() == ["photograph"]


def test_an_audit_page_has_no_proposal(tab, workspace):
    add_audit_page(workspace, GAZETTE_PAGE_IDS[1])
    tab.press_keys("r", "ArrowRight", "p")
    assert tab.count_elements(".overlay .proposed, .region") == 0
    assert read_annotations(workspace) == {}


def test_the_contact_sheet_shows_the_ads_of_the_issue_except_on_audit_pages(tab, workspace):
    add_audit_page(workspace, GAZETTE_PAGE_IDS[1])
    tab.press_keys("i")
    assert tab.page.locator("#contact-sheet small").all_inner_texts() == ["3 ads proposed", "Not labelled"]
    assert tab.count_elements("#contact-sheet .proposed") == 3


def test_the_contact_sheet_shows_stored_areas_instead_of_the_proposal(tab):
    tab.press_keys("a", "i")
    assert tab.page.locator("#contact-sheet small").all_inner_texts() == ["All ad", "3 ads proposed"]
    assert tab.count_elements("#contact-sheet .area") == 1


def test_the_contact_sheet_ignores_label_keys_and_opens_a_page(tab, workspace):
    tab.press_keys("i", "e")
    assert read_annotations(workspace) == {}
    tab.click_button("Page 2")
    assert tab.page.is_hidden("#contact-sheet")
    assert "page 2" in tab.get_text("#heading")


def search_text(tab, query):
    tab.page.click("#query")
    tab.page.keyboard.type(query)
    tab.press_keys("Enter")


def test_a_search_lists_pages_and_highlights_their_matches_without_labelling(tab, workspace):
    search_text(tab, "today")
    assert tab.page.locator(".snippet").all_inner_texts() == ["Council meets today"] * 4
    assert tab.count_elements(".match") == 2
    assert read_annotations(workspace) == {}


def test_a_search_of_one_class_omits_unfinished_audit_pages(tab, workspace):
    add_audit_page(workspace, GAZETTE_PAGE_IDS[1])
    search_text(tab, "today")
    tab.select_option("keep", "Ads")
    assert tab.page.locator(".snippet").all_inner_texts() == ["Buy soap today"] * 3


@pytest.mark.parametrize(("query", "expected_text"), [("<b>.*", "No text matches"), ('""', "at least one word")])
def test_a_search_without_results_says_why(tab, query, expected_text):
    search_text(tab, query)
    assert expected_text in tab.get_text("#empty-message")


def test_undo_returns_from_a_search_to_the_volume(tab, workspace):
    tab.press_keys("e")
    search_text(tab, "boots")
    tab.press_keys("z")
    assert tab.page.input_value("#query") == ""
    assert tab.count_elements("#list .chip") == 4
    assert read_annotations(workspace) == {}


def test_a_link_highlights_its_box(tab, workspace, server_url):
    box_id = PageItemStore(workspace).read_with_scores(None, GAZETTE_SHARD)["box_id"][-1].as_py()
    route = {"shard": GAZETTE_SHARD, "id": "gazette/1921-03-08/page-2", "box": box_id}
    tab.page.goto(f"{server_url}#{urlencode(route)}")
    tab.page.wait_for_selector(".match")
    assert "8 Mar 1921, page 2" in tab.get_text("#heading")
