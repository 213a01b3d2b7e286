"""Titles, long lists, articles, zooming and tokens in the review app, in Chromium."""

import re
from datetime import date

import pytest

from broadsheet.ads.ground_truth import areas
from broadsheet.ads.items import PageItemStore
from broadsheet.ads.shards import PageShard
from broadsheet.review.article_service import MAX_DISPLAYED_BODY_LENGTH
from broadsheet.review.queues import MAX_ANNOTATED_ITEMS, QUEUE_BATCH_SIZE
from broadsheet.workspace import parquet
from broadsheet.workspace.schemas import AREAS_TABLE, ARTICLES_TABLE
from jobs.common.server_options import TOKEN_VARIABLE
from tests.browsers import Tab, parse_server_url, run_review_process
from tests.iiif_server import run_iiif_server
from tests.news import query_workspace
from tests.page_shards import create_workspace, write_issues
from tests.scores import write_scores

pytestmark = pytest.mark.long

LONG_BODY = "A line of a long article.\n" * (MAX_DISPLAYED_BODY_LENGTH // 20)
POST_PAGE_COUNT = QUEUE_BATCH_SIZE + 4


@pytest.fixture(scope="module")
def iiif_server():
    with run_iiif_server() as server:
        yield server


@pytest.fixture(scope="module")
def scored_workspace(tmp_path_factory, iiif_server):
    """It has two titles, the first with IIIF scans. Its model calls every box an advertisement."""
    directory = tmp_path_factory.mktemp("review")
    workspace = create_workspace(directory / "work")
    write_issues(workspace, directory, "Gazette", issue_count=1, image_uri=f"{iiif_server.url}/scan.jp2")
    write_issues(workspace, directory, "Post", issue_count=POST_PAGE_COUNT // 2, first_date=date(1950, 1, 1))
    write_scores(workspace, "ads-base", lambda box: 1)
    write_articles(workspace, [None])
    return workspace


def write_articles(workspace, labels, body=LONG_BODY):
    articles = [
        {"article_id": f"article-{index}", "title": f"Article {index}", "body": body, "label": label}
        for index, label in enumerate(labels)
    ]
    workspace.write_table(
        ARTICLES_TABLE, "000001-trusted-0000-0000", parquet.build_table(articles, ARTICLES_TABLE.schema)
    )


def get_article_scroll_offset(tab):
    return tab.page.eval_on_selector("article", "(article) => article.scrollTop")


def test_undo_in_another_title_returns_to_the_list_of_the_labelled_page(tab, workspace):
    tab.press_keys("e")
    tab.select_option("title", "Post")
    tab.press_keys("z")
    assert tab.page.input_value("#title") == "Gazette"
    assert tab.page.get_attribute("#list [aria-current]", "title") == "gazette/1921-03-07/page-1"
    assert PageItemStore(workspace).read_annotations("gazette-1921-03-07") == {}


def test_the_next_batch_of_label_errors_has_every_unseen_page_after_corrections(tab, workspace):
    shard = PageShard(workspace, "post-1950-01-01")
    editorial_rows = areas.PageAnnotation(finished=True).to_rows()
    rows_by_page = {page["page_id"]: editorial_rows for page in shard.read_pages()}
    shard.write(AREAS_TABLE, areas.replace_pages(shard.read(AREAS_TABLE), rows_by_page))
    tab.open_queue("Likely label errors")
    tab.press_keys("a", "a")
    tab.click_button("Next batch")
    assert tab.count_elements("#list button") == POST_PAGE_COUNT - QUEUE_BATCH_SIZE


def test_the_audit_sample_shows_its_progress_and_its_intervals(tab):
    tab.open_queue("Audit sample")
    tab.click_button("Set aside")
    assert tab.get_text("#audit-summary") == "Finished: 0 of 13 pages."
    tab.press_keys(*"eaeaeaeaea")
    tab.page.wait_for_selector("#audit-summary:has-text('Finished: 10 of 13 pages. ads-base misclassifies')")
    summary = tab.get_text("#audit-summary")
    assert re.search(r"[\d.]+% of boxes \(95% interval [\d.]+% to [\d.]+%\)", summary)
    assert re.search(r"[\d.]+ to \+[\d.]+ points", summary)


def test_zooming_loads_a_larger_image_before_the_overview_is_magnified(tab, iiif_server):
    tab.page.wait_for_selector("figure[data-shown]")
    tab.move_mouse(0.5, 0.5)
    with tab.page.expect_response("**/scan?*side=3000") as response:
        for _ in range(4):  # The page is then 2,000 pixels high.
            tab.page.mouse.wheel(0, -100)
            tab.page.wait_for_timeout(400)
    assert response.value.ok
    assert "/scan.jp2/full/1500,3000/0/default.jpg" in iiif_server.request_paths


def test_keys_scroll_a_long_article_which_says_that_it_is_truncated(tab, workspace):
    write_articles(workspace, [None])
    tab.click_button("Label articles")
    assert "too long" in tab.get_text("#truncation")
    tab.press_keys("ArrowDown")
    line_offset = get_article_scroll_offset(tab)
    assert line_offset > 0
    tab.press_keys("PageDown")
    assert get_article_scroll_offset(tab) > 5 * line_offset
    tab.press_keys("PageUp", "ArrowUp")
    assert get_article_scroll_offset(tab) == 0


def test_a_retry_after_a_held_lease_saves_the_first_key(tab, workspace):
    write_articles(workspace, [None, None])
    tab.click_button("Label articles")
    with workspace.acquire_lease("tables"):
        tab.press_keys("l", "n", "n")
    tab.click_button("Try again")
    assert query_workspace(workspace.root, "articles", "label", "where label is not null") == [(1,)]


def test_undoing_an_audit_label_keeps_the_score_of_an_article_hidden(tab, workspace, article_model):
    write_articles(workspace, [None])
    write_scores(workspace, article_model.uri, lambda article: 0.875)
    tab.page.reload()
    tab.wait_until_idle()
    tab.open_queue("Audit sample", "Label articles")
    tab.click_button("Set aside")
    tab.press_keys("l", "ArrowLeft")
    assert "0.875" in tab.get_text("#scores")
    tab.press_keys("z")
    assert tab.get_text("#scores") == ""


def test_a_truncated_list_of_finished_items_says_so(tab, workspace):
    write_articles(workspace, [1] * (MAX_ANNOTATED_ITEMS + 1), body="")
    tab.open_queue("Finished", "Label articles")
    assert "Only the first 2,000 articles" in tab.get_text("#list-description")


def test_a_token_is_announced_and_opens_the_app_as_a_password(browser, workspace, monkeypatch):
    monkeypatch.setenv(TOKEN_VARIABLE, "secret")
    with run_review_process(workspace.root) as first_line:
        assert "asks for the token" in first_line
        url = parse_server_url(first_line)
        assert browser.new_context().request.get(url).status == 401
        tab = Tab(browser, url, http_credentials={"username": "", "password": "secret"})
        assert "Gazette" in tab.get_text("#heading")
        tab.page.close()


@pytest.mark.parametrize(("token", "expected_text"), [("  ", "only whitespace"), ("", "No token is set")])
def test_a_blank_token_never_opens_the_server_silently(workspace, monkeypatch, token, expected_text):
    monkeypatch.setenv(TOKEN_VARIABLE, token)
    with run_review_process(workspace.root) as first_line:
        assert expected_text in first_line
