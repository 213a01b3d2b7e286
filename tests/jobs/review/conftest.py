"""Fixtures for browser tests. Each test module defines the fixture `scored_workspace`."""

import pytest

from broadsheet import storage
from tests.browsers import Tab, launch_chromium, start_review_server


@pytest.fixture(scope="module")
def browser():
    with launch_chromium() as chromium:
        yield chromium


@pytest.fixture(scope="module")
def server_url(scored_workspace):
    with start_review_server(scored_workspace.root) as url:
        yield url


@pytest.fixture
def workspace(scored_workspace):
    for table_name in ("areas", "truth", "imports", "picks"):
        storage.delete_directory(scored_workspace.get_uri(table_name))
    return scored_workspace


@pytest.fixture
def tab(browser, server_url, workspace):
    tab = Tab(browser, server_url)
    yield tab
    tab.page.close()
    assert tab.errors == []
