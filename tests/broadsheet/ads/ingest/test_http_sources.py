"""OCR files and scans on a web server, tested against a IIIF server on the loopback interface."""

import re
import time

import pytest

from broadsheet import storage
from broadsheet.ads.imaging import scans
from broadsheet.errors import BroadsheetError, InvalidFileError, MissingFileError
from broadsheet.storage import http
from tests.deliveries import build_alto, build_mets, discover_pages, encode_image, write_files
from tests.iiif_server import IIIF_2, IIIF_3, run_iiif_server


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setattr(http, "BACKOFF_FACTOR", 0)
    http._get_session.cache_clear()
    with run_iiif_server() as server:
        yield server


@pytest.fixture
def source_with_urls(server, tmp_path):
    """A METS whose first page has a remote OCR file, and whose second page has a remote scan."""
    document = build_mets([[f"{server.url}/1.xml"], ["2.xml", f"{server.url}/1.jpg"]])
    return write_files(tmp_path, {"mets.xml": document, "2.xml": build_alto()})


@pytest.mark.parametrize(
    ("url_suffix", "info", "expected_size"),
    [
        ("", IIIF_3, "250,500"),
        ("/info.json", IIIF_2, "250,"),
        ("/full/max/0/default.jpg", {**IIIF_2, "profile": ["level1", {"maxWidth": 400}]}, "200,"),
        (
            "",
            {
                **IIIF_3,
                "profile": "level0",
                "sizes": [{"width": width, "height": 2 * width} for width in (100, 300, 900)],
            },
            "300,600",
        ),
    ],
)
def test_iiif_scan_is_fetched_at_the_required_size(server, url_suffix, info, expected_size):
    server.set_image_info(info)
    scan = scans.load_scan(f"{server.url}/scan.jp2{url_suffix}", 500)
    assert scan.width == int(expected_size.partition(",")[0])
    assert server.request_paths == ["/scan.jp2/info.json", f"/scan.jp2/full/{expected_size}/0/default.jpg"]


def test_requested_width_respects_max_area_if_the_server_rounds_the_height_up(server):
    server.set_image_info({**IIIF_2, "width": 5000, "height": 7008, "profile": ["level1", {"maxArea": 10**7}]})
    url = scans.resolve_download_uri(f"{server.url}/scan.jp2", 7008)
    assert url.endswith("/full/2670,/0/default.jpg")  # 2671 x 3744 would exceed maxArea.


def test_concurrent_requests_are_limited_per_host(server):
    assert set(storage.map_concurrently(storage.read_file, [f"{server.url}/1.jpg"] * 16)) == {encode_image()}
    assert 1 < server.max_concurrency <= http.MAX_CONNECTIONS_PER_HOST


def test_retry_waits_for_the_retry_after_header(server):
    server.queued_errors = [(429, {"Retry-After": 1})]
    start_time = time.monotonic()
    assert scans.read_scan_size(f"{server.url}/scan.jp2") == (2000, 4000)
    assert time.monotonic() - start_time >= 1


def test_status_404_is_a_missing_file(server):
    with pytest.raises(MissingFileError):
        scans.load_scan(f"{server.url}/missing", 500)


def test_redirect_to_another_host_is_an_invalid_file(server):
    server.queued_errors = [(302, {"Location": f"http://localhost:{server.server_port}/1.jpg"})]
    with pytest.raises(InvalidFileError, match="another host"):
        storage.read_file(f"{server.url}/1.jpg")


def test_server_outage_fails_the_job(server):
    server.queued_errors = [(503, {})] * 20
    with pytest.raises(BroadsheetError, match="cannot fetch from"):
        scans.load_scan(f"{server.url}/scan.jp2", 500)


def test_urls_in_a_mets_are_not_fetched_from_other_hosts(server, source_with_urls):
    pages, rejects = discover_pages(source_with_urls, hosts=["example.org"])
    assert pages["c/2"]["scan_absent"]
    assert "--allow-host 127.0.0.1" in rejects["1.xml"]
    assert server.request_paths == []


def test_urls_in_a_mets_are_fetched_from_an_allowed_host(server, source_with_urls):
    pages, _ = discover_pages(source_with_urls, hosts=["127.0.0.1"])
    assert len(pages) == 2
    assert {page["page_number"]: page["image_uri"] for page in pages.values()} == {1: None, 2: f"{server.url}/1.jpg"}


def test_dry_run_renders_a_remote_scan_and_creates_no_workspace(server, run_command, tmp_path):
    manifest = f"ocr,iiif,date\n1.xml,{server.url}/scan.jp2,1901-02-03"
    write_files(tmp_path / "post", {"1.xml": build_alto(), "pages.csv": manifest})
    output = run_command("ingest", "pages", "post/pages.csv", "--dry-run", "-w", "new").stdout
    overlay_path = re.search(r"post/1: (.*\.png)$", output, re.MULTILINE)[1]
    storage.delete_file(overlay_path)
    assert re.search(r"Read 1 as ALTO.*post +1901-02-03 +1901-02-03 +1 +1\n", output, re.DOTALL)
    assert server.request_paths[-1].startswith("/scan.jp2/full/")
    assert not (tmp_path / "new").exists()
