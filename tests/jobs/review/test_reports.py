"""The layout of the HTML reports, in Chromium."""

from types import SimpleNamespace

import pytest

from broadsheet.local_news.ground_truth.publisher_settings import RatingSettings
from broadsheet.local_news.text.gazetteer import format_city_name
from broadsheet.reports.renderer import render_template

pytestmark = pytest.mark.long

PUBLISHER_COUNT = 100


@pytest.fixture(params=[1280, 420])
def publishers_report(browser, request):
    top_cities = [
        {"city": "koln", "region": None, "country": "DE", "clicks": 6},
        {"city": "mcallen", "region": "tx", "country": "US", "clicks": 4},
    ]
    row = {"publisher": "post.example", "country": "DE", "clicks": 10, "divergence": 0.9, "focus_cities": 1}
    row |= {"verdict": "local", "paper_verdict": "local", "top_cities": top_cities}
    rating = SimpleNamespace(
        publishers=PUBLISHER_COUNT, clicks=1000, since=None, until=None, verdicts={"local": PUBLISHER_COUNT}
    )
    values = {"rating": rating, "settings": RatingSettings(), "rows": [row] * PUBLISHER_COUNT}
    with browser.new_page(viewport={"width": request.param, "height": 700}) as page:
        page.set_content(render_template("publishers", **values, format_city_name=format_city_name))
        yield page


def test_cities_have_their_usual_spelling(publishers_report):
    assert publishers_report.inner_text("td:last-child").split() == ["Köln", "60.0%,", "McAllen", "(TX)", "40.0%"]


def test_the_header_of_a_long_table_stays_in_view(publishers_report):
    publishers_report.locator("tr").last.scroll_into_view_if_needed()
    assert publishers_report.locator("th").first.bounding_box()["y"] >= 0


def test_the_page_does_not_scroll_horizontally(publishers_report):
    page_width = publishers_report.evaluate("document.documentElement.scrollWidth")
    assert page_width == publishers_report.viewport_size["width"]
