"""Drives the review app, as `broadsheet review` starts it, in Chromium."""

import re
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright

TIMEOUT_MILLISECONDS = 90_000  # Other test processes may occupy every core.


@contextmanager
def launch_chromium():
    executable = shutil.which("chromium")
    if not executable:
        pytest.skip("chromium is not on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable, args=["--disable-quic"])


@contextmanager
def run_review_process(workspace_root):
    """Yield the first line that the server prints. It ends by SIGKILL, so only what it has already saved remains."""
    command = [Path(sys.executable).with_name("broadsheet"), "review", "--port", "0", "-w", workspace_root]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            yield server.stderr.readline()
        finally:
            server.kill()


def parse_server_url(first_line):
    url_match = re.search(r"http://\S+", first_line)
    assert url_match, first_line
    return url_match[0]


@contextmanager
def start_review_server(workspace_root):
    """Like `run_review_process`, but yield the server's URL."""
    with run_review_process(workspace_root) as first_line:
        yield parse_server_url(first_line)


def build_approximate_areas(*areas):
    return tuple(pytest.approx(area, abs=0.005) for area in areas)


class Tab:
    """A browser tab. `errors` collects uncaught exceptions, dialogs and requests to other hosts."""

    def __init__(self, browser, url, **page_options):
        self.page = browser.new_page(viewport={"width": 1366, "height": 850}, **page_options)
        self.page.set_default_timeout(TIMEOUT_MILLISECONDS)
        self.errors = []
        self.page.on("pageerror", lambda error: self.errors.append(str(error)))
        self.page.on("dialog", lambda dialog: self.errors.append(dialog.message))
        self.page.on("request", self._record_external_request)
        self.page.goto(url)
        self.wait_until_idle()

    def _record_external_request(self, request):
        if not request.url.startswith(("http://127.0.0.1:", "blob:")):
            self.errors.append(request.url)

    def wait_until_idle(self):
        self.page.wait_for_selector('body[aria-busy="false"]')

    def press_keys(self, *keys):
        for key in keys:
            self.page.keyboard.press(key)
        self.wait_until_idle()

    def click_button(self, name):
        self.page.get_by_role("button", name=name).click()
        self.wait_until_idle()

    def select_option(self, element_id, label):
        self.page.select_option(f"#{element_id}", label=label)
        self.wait_until_idle()

    def move_mouse(self, x, y):
        """Move the mouse to `x` and `y`, in fractions of the newspaper page, and wait for the next frame."""
        bounds = self.page.locator(".overlay").first.bounding_box()
        self.page.mouse.move(bounds["x"] + x * bounds["width"], bounds["y"] + y * bounds["height"], steps=3)
        self.page.evaluate("new Promise(resolve => requestAnimationFrame(() => requestAnimationFrame(resolve)))")

    def drag_mouse(self, start, end):
        self.move_mouse(*start)
        self.page.mouse.down()
        self.move_mouse(*end)
        self.page.mouse.up()
        self.page.evaluate("new Promise(resolve => setTimeout(resolve, 50))")
        self.wait_until_idle()

    def open_queue(self, label, view_name="Label pages"):
        self.click_button(view_name)
        self.select_option("queue", label)

    def count_elements(self, selector):
        return self.page.locator(selector).count()

    def get_text(self, selector):
        return self.page.inner_text(selector)
