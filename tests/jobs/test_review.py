"""The review app in Chromium."""

import shutil

from broadsheet.ads.ground_truth.areas import PageAnnotation
from broadsheet.ads.shards import PageShard
from broadsheet.workspace.schemas import BOXES_TABLE, PAGES_TABLE
from broadsheet.workspace.workspace import Workspace
from tests.browsers import Tab, build_approximate_areas, launch_chromium, start_review_server
from tests.deliveries import read_table_rows
from tests.news import query_workspace, write_parquet_file
from tests.page_shards import set_column
from tests.scores import write_scores

MARKUP = "<img src=x onerror=alert(1)>"
FIRST_PAGE_ID = "gazette/1921-03-07/page-1"
DELAY_REQUESTS_SCRIPT = """() => {
    const originalFetch = fetch;
    fetch = async (...args) => {
        await new Promise(resolve => setTimeout(resolve, 150));
        return originalFetch(...args);
    };
}"""


def read_annotation(root, page_id=FIRST_PAGE_ID):
    return PageAnnotation.from_rows(row for row in read_table_rows(root, "areas") if row["page_id"] == page_id)


def read_first_page_states(root):
    page_ids = sorted({row["page_id"] for row in read_table_rows(root, "areas")})
    return [read_annotation(root, page_id).state for page_id in page_ids[:3]]


def add_scored_model(workspace, name, model, compute_score):
    shutil.copytree(model.uri, workspace.get_uri("models", name))
    write_scores(workspace, name, compute_score)


def test_drawn_areas_survive_a_crash_and_become_training_labels(
    synthetic_archive, ingest_pages, label_ads, random_model, tmp_path
):
    root = str(tmp_path / "workspace")
    ingest_pages(root, synthetic_archive)
    moved_area = (0.2, 0.3, 0.3, 0.2)
    second_area = (0.1, 0.6, 0.8, 0.35)
    with launch_chromium() as browser:
        with start_review_server(root) as url:
            tab = Tab(browser, url)
            tab.press_keys("m", "e", "a", "m", "a", "z", "e")
            tab.click_button("Label pages")
            tab.select_option("queue", "Mixed pages to draw")
            tab.drag_mouse((0.1, 0.1), (0.4, 0.3))
            tab.drag_mouse((0.1, 0.6), (0.9, 0.95))
            tab.drag_mouse((0.2, 0.2), (0.3, 0.4))  # It starts inside the first area, so it moves that area.
            assert read_annotation(root).ads == build_approximate_areas(moved_area, second_area)
            tab.press_keys("Delete")
            assert read_annotation(root).ads == build_approximate_areas(second_area)
            tab.press_keys("z")
            tab.page.reload()
            tab.wait_until_idle()
            assert tab.get_text("#state") == "Mixed, not finished"
            tab.press_keys("Enter")
        assert read_annotation(root).ads == build_approximate_areas(moved_area, second_area)
        assert tab.errors == []

        label_ads(root)
        assert len({row["page_id"] for row in read_table_rows(root, "truth")}) == 4

        add_scored_model(Workspace.open(root), "ads", random_model, lambda box: 0.9 if box["y"] > 0.5 else 0.1)
        labels = [row["label"] for row in read_table_rows(root, "labels") if row["page_id"] == FIRST_PAGE_ID]
        with start_review_server(root) as url:
            tab = Tab(browser, url)
            assert tab.get_text("#state") == "Finished, 2 areas"
            assert tab.page.locator(".box.editorial").count() == labels.count(0)
            assert tab.page.locator(".box.ad").count() == labels.count(1)
            tab.page.fill("#threshold", "1")
            tab.wait_until_idle()
            assert tab.page.locator(".box.editorial").count() == len(labels)
            assert tab.errors == []


def test_two_models_and_two_tabs_work_and_markup_stays_text(
    workspace, random_model, context_model, ingest_articles, tmp_path
):
    shard = PageShard(workspace, workspace.list_file_names(PAGES_TABLE)[0])
    set_column(shard, BOXES_TABLE, "text", MARKUP)
    set_column(shard, PAGES_TABLE, "title", MARKUP)
    ingest_articles(workspace.root, write_parquet_file(tmp_path / "news.parquet", [{"title": MARKUP, "body": MARKUP}]))
    add_scored_model(workspace, "a", random_model, lambda box: box["y"] > 0.5)
    add_scored_model(workspace, "b", context_model, lambda box: 0)
    with launch_chromium() as browser, start_review_server(workspace.root) as url:
        first_tab = Tab(browser, url)
        second_tab = Tab(browser, url)
        first_tab.move_mouse(0.5, 0.04)
        assert first_tab.get_text("#tooltip") == f"Editorial, score 0.000\n{MARKUP}"
        assert MARKUP in first_tab.get_text("#heading")

        first_tab.select_option("second", "b")
        ad_count = first_tab.page.locator(".box.ad").count()
        assert ad_count > 0
        assert first_tab.page.locator(".differs").count() == 2 * ad_count
        first_tab.page.wait_for_function(
            "() => new Set([...document.querySelectorAll('.overlay')].map((div) => div.clientWidth >> 2)).size === 1"
        )

        first_tab.press_keys("e")
        second_tab.press_keys("a")
        assert "changed elsewhere" in second_tab.get_text("#error")
        assert second_tab.get_text("#state") == "All editorial"
        second_tab.click_button("Save mine instead")
        assert read_annotation(workspace.root).ads == ((0, 0, 1, 1),)

        second_tab.press_keys("c", "d", "Enter")  # Accepts the proposal of the model "a".
        assert min(y for _, y, _, _ in read_annotation(workspace.root).ads) > 0.5

        second_tab.click_button("Label articles")
        assert second_tab.get_text("#headline") == MARKUP
        assert second_tab.get_text("#body") == MARKUP
        second_tab.press_keys("l")
        assert query_workspace(workspace.root, "articles", "label") == [(1,)]
        assert first_tab.errors == []
        assert second_tab.errors == []


def test_keys_typed_ahead_never_label_the_wrong_page(workspace):
    with launch_chromium() as browser, start_review_server(workspace.root) as url:
        tab = Tab(browser, url)
        tab.page.route("**/volumes?*", lambda route: route.fulfill(json={"complete": False, "volumes": []}), times=4)
        tab.page.reload()
        tab.wait_until_idle()
        tab.page.evaluate(DELAY_REQUESTS_SCRIPT)
        tab.press_keys("e", "a", "e", "ArrowLeft", "ArrowLeft", "ArrowLeft")
        tab.press_keys("d", "n", "Delete", "z", "Enter")
        assert read_first_page_states(workspace.root) == ["drawn", "ad", "editorial"]
        assert len(read_annotation(workspace.root).ads) == 1

        tab.page.route("**/ads/item?*", lambda route: route.abort(), times=1)
        tab.press_keys("e", "m", "m")
        tab.press_keys("ArrowRight")
        assert read_first_page_states(workspace.root) == ["drawn", "ad", "editorial"]
        assert "page 2" in tab.get_text("#error")
        tab.click_button("Try again")
        assert read_first_page_states(workspace.root) == ["drawn", "editorial", "editorial"]
        assert tab.errors == []
