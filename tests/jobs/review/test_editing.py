"""Undo, failed saves, drawing and navigation in the review app, in Chromium."""

import random

import pytest

from broadsheet.ads.ground_truth.areas import build_page_annotations
from broadsheet.annotation import selections
from broadsheet.workspace.schemas import AREAS_TABLE
from tests.iiif_server import run_iiif_server
from tests.page_shards import create_workspace, write_issues
from tests.scores import write_scores

pytestmark = pytest.mark.long

PAGE_IDS = [f"gazette/1921-03-0{day}/page-{number}" for day in (7, 8, 9) for number in (1, 2)]
BADGES = {
    None: "Not labelled",
    "drawn": "Finished",
    "editorial": "All editorial",
    "ad": "All ad",
    "mixed": "Mixed, not finished",
}


@pytest.fixture(scope="module", params=["disk", "s3_and_iiif"])
def scored_workspace(request, tmp_path_factory):
    """Its model calls the lower half of each page an advertisement, and is unsure of every box.

    It is on a disk with its scans, or in S3 with its scans on a IIIF server.
    """
    directory = tmp_path_factory.mktemp("review")
    with run_iiif_server() as iiif_server:
        if request.param == "disk":
            workspace = create_workspace(directory / "work")
            page_fields = {}
        else:
            request.getfixturevalue("s3").client.create_bucket(Bucket="review-editing")
            workspace = create_workspace("s3://review-editing")
            page_fields = {"image_uri": f"{iiif_server.url}/scan.jp2"}
        write_issues(workspace, directory, "Gazette", issue_count=3, **page_fields)
        write_scores(workspace, "ads-base", lambda box: 0.7 if box["y"] >= 0.5 else 0.3)
        yield workspace


def read_annotations(workspace):
    (shard,) = workspace.list_file_names(AREAS_TABLE) or ["none"]
    return build_page_annotations(workspace.read_table(AREAS_TABLE, shard))


def read_states(workspace):
    annotations = read_annotations(workspace)
    return [annotations[page_id].state if page_id in annotations else None for page_id in PAGE_IDS]


def read_first_page_areas(workspace):
    return read_annotations(workspace)[PAGE_IDS[0]].ads


def fail_saves(tab):
    def handle_request(route):
        if route.request.method == "PUT":
            route.fulfill(status=503, json={"detail": "the storage is down"})
        else:
            route.fallback()

    tab.page.route("**/item?*", handle_request)


def allow_saves(tab):
    tab.page.unroute("**/item?*")


def start_drawing_without_proposal(tab):
    tab.page.fill("#threshold", "1")
    tab.press_keys("d")


def test_undoing_a_change_to_a_proposal_restores_the_proposal(tab, workspace):
    tab.press_keys("d", "Enter")
    proposal = read_first_page_areas(workspace)
    assert proposal
    tab.press_keys("z", "d", "s", "ArrowUp")
    assert read_first_page_areas(workspace) != proposal
    tab.press_keys("z")
    assert read_states(workspace)[0] is None
    tab.press_keys("Enter")
    assert read_first_page_areas(workspace) == proposal


def test_the_delete_button_removes_the_chosen_area_and_not_a_crossed_one(tab, workspace):
    start_drawing_without_proposal(tab)
    tab.drag_mouse((0.1, 0.7), (0.9, 0.9))
    tab.drag_mouse((0.1, 0.1), (0.4, 0.3))
    tab.move_mouse(0.5, 0.8)
    tab.click_button("Delete")
    assert read_first_page_areas(workspace) == (pytest.approx((0.1, 0.7, 0.8, 0.2), abs=0.005),)


@pytest.mark.parametrize(("end_y", "expected_area"), [(1.03, (0.1, 0.5, 0.4, 0.5)), (-0.03, (0.1, 0, 0.4, 0.5))])
def test_a_drag_that_ends_outside_the_viewer_is_saved(tab, workspace, end_y, expected_area):
    start_drawing_without_proposal(tab)
    tab.drag_mouse((0.1, 0.5), (0.5, end_y))
    assert read_first_page_areas(workspace) == (pytest.approx(expected_area, abs=0.005),)


def test_a_drag_that_starts_beside_an_area_draws_another(tab, workspace):
    start_drawing_without_proposal(tab)
    tab.drag_mouse((0.1, 0.1), (0.4, 0.5))
    five_pixels = 5 / tab.page.locator(".overlay").first.bounding_box()["width"]
    tab.move_mouse(0.3, 0.2)
    tab.drag_mouse((0.4 + five_pixels, 0.2), (0.8, 0.4))
    assert len(read_first_page_areas(workspace)) == 2


def test_drawing_mode_does_not_resize_the_viewer(tab):
    tab.page.set_viewport_size({"width": 1000, "height": 700})
    expected_bounds = tab.page.locator("#stage").bounding_box()
    tab.press_keys("d")
    assert tab.page.locator("#stage").bounding_box() == expected_bounds


def test_a_failed_undo_is_repeated_and_shift_z_redoes(tab, workspace):
    tab.press_keys("e", "a")
    fail_saves(tab)
    tab.press_keys("z")
    allow_saves(tab)
    tab.press_keys("z")
    assert read_states(workspace)[:2] == ["editorial", None]
    assert tab.page.is_hidden("#error")
    tab.press_keys("Control+Shift+Z")
    assert read_states(workspace)[:2] == ["editorial", "ad"]


def test_each_failed_save_is_listed_and_retried_with_its_own_label(tab, workspace):
    fail_saves(tab)
    for key in ("e", "m", "ArrowRight", "a"):  # The "m" must not replace the failed "e".
        tab.press_keys(key)
    assert tab.get_text("#save-status") == "2 changes not saved"
    assert "page 1" in tab.get_text("#error")
    assert "page 2" in tab.get_text("#error")
    allow_saves(tab)
    tab.click_button("Try again")
    assert read_states(workspace)[:3] == ["editorial", "ad", None]


def test_undoing_an_audit_label_keeps_the_predictions_hidden(tab):
    tab.open_queue("Audit sample")
    tab.click_button("Set aside")
    tab.press_keys("e", "z")
    assert tab.get_text("#state") == "Not labelled"
    assert tab.page.locator(".box").count() > 0
    assert tab.page.locator(".box.ad, .box.editorial").count() == 0


def test_an_audit_draw_is_limited_and_can_be_undone(tab, workspace):
    tab.open_queue("Audit sample")
    tab.page.dblclick("#load-more")
    tab.wait_until_idle()
    assert len(selections.read_selections(workspace, "ads")) == 1
    assert tab.page.is_hidden("#load-more")
    tab.press_keys("z")
    assert selections.read_selections(workspace, "ads") == []


def test_an_undo_in_a_model_queue_does_not_mark_a_sample_page_as_uncertain(tab, workspace):
    tab.open_queue("Sample")
    tab.press_keys("e", "ArrowLeft", "c")
    tab.select_option("queue", "Least certain")
    tab.press_keys("z")
    assert read_states(workspace).count("editorial") == 1
    assert selections.read_selections(workspace, "ads") == []
    assert tab.page.input_value("#queue") == "sample"


def test_the_end_of_a_queue_counts_the_skipped_pages(tab):
    tab.open_queue("Sample")
    tab.press_keys("ArrowRight", "ArrowRight", "e", "e", "e", "e")
    assert "You skipped 2 pages" in tab.get_text("#empty-message")


def test_a_changed_url_opens_its_page_and_a_missing_page_is_reported(tab):
    tab.page.goto(tab.page.url.replace("07%2Fpage-1", "08%2Fpage-2").replace("threshold=0.5", "threshold=abc"))
    tab.page.wait_for_selector("#heading:has-text('8 Mar 1921, page 2')")
    assert tab.get_text("#threshold-value") == "0.50"
    tab.wait_until_idle()
    tab.page.goto(tab.page.url.replace("page-2", "page-9"))
    tab.page.wait_for_selector("#error:has-text('page-9')")


def test_back_returns_to_the_page_before_a_bookmark(tab):
    tab.page.goto(tab.page.url.replace("07%2Fpage-1", "08%2Fpage-2"))
    tab.page.wait_for_selector("#heading:has-text('8 Mar 1921, page 2')")
    tab.wait_until_idle()
    tab.page.go_back()
    tab.page.wait_for_selector("#heading:has-text('7 Mar 1921, page 1')")


def test_the_scan_loads_without_an_error(tab):
    tab.page.wait_for_selector(f'figure[data-shown="{PAGE_IDS[0]}"]')
    assert tab.page.is_hidden("#error")


def test_the_tooltip_closes_when_the_page_turns(tab):
    tab.move_mouse(0.5, 0.04)
    assert tab.page.is_visible("#tooltip")
    tab.press_keys("ArrowRight")
    assert tab.page.is_hidden("#tooltip")


def test_label_keys_work_while_a_control_has_the_focus(tab, workspace):
    tab.open_queue("Sample")
    tab.page.focus("#queue")
    tab.press_keys("a", "d")
    assert tab.page.input_value("#queue") == "sample"
    tab.page.get_by_role("button", name="Next", exact=True).focus()
    tab.press_keys("Enter")
    assert sorted(filter(None, read_states(workspace))) == ["ad", "drawn"]


def test_a_narrow_window_shows_the_scan_and_needs_no_horizontal_scrolling(tab):
    tab.page.set_viewport_size({"width": 420, "height": 800})
    assert tab.page.evaluate("document.documentElement.scrollWidth") == 420
    stage_bounds = tab.page.locator("#stage").bounding_box()
    assert stage_bounds["width"] == 420
    assert stage_bounds["height"] > 400


def run_random_actions(tab, workspace, seed):
    rng = random.Random(seed)
    for _ in range(40):
        action = rng.choice(["e", "a", "m", "p", "c", "z", "z", "Shift+Z", "ArrowLeft", "ArrowRight", "reload", "fail"])
        if action == "reload":
            tab.page.reload()
            tab.wait_until_idle()
        elif action == "fail":
            fail_saves(tab)
            tab.press_keys(rng.choice(["e", "a", "z"]))
            allow_saves(tab)
            if tab.page.is_visible("#retry"):
                tab.click_button(rng.choice(["Try again", "Dismiss"]))
        else:
            tab.press_keys(action)
        stored_states = read_states(workspace)
        listed_states = tab.page.eval_on_selector_all(
            "#list button", "(all) => all.map((b) => b.dataset.state ?? null)"
        )
        assert listed_states == stored_states
        displayed_page_id = tab.page.get_attribute("#list [aria-current]", "title")
        assert tab.get_text("#state").startswith(BADGES[stored_states[PAGE_IDS.index(displayed_page_id)]])
        assert tab.page.is_hidden("#error")


def test_random_actions_leave_in_the_tables_what_the_screen_shows(tab, workspace):
    run_random_actions(tab, workspace, seed=int(workspace.root.startswith("s3://")))
