import os
import subprocess
import sys
import threading
import time
from dataclasses import replace
from http.server import ThreadingHTTPServer

import pytest

from broadsheet import storage
from broadsheet.errors import BroadsheetError
from broadsheet.storage import retries, s3_client, s3_lease
from broadsheet.storage.s3_settings import BucketSettings
from tests.servers import QuietRequestHandler

URI = "s3://bucket/page.xml"
DISCONNECT = "disconnect"
HANG = "hang"


class FaultyStore(ThreadingHTTPServer):
    """Responds with each of `faults` in turn, and then with 200."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), FaultyHandler)
        self.faults = []
        self.request_count = 0
        self.stop_event = threading.Event()


class FaultyHandler(QuietRequestHandler):
    protocol_version = "HTTP/1.1"

    def send_next_response(self):
        self.read_body()
        self.server.request_count += 1
        self.close_connection = True
        fault = self.server.faults.pop(0) if self.server.faults else 200
        if fault == HANG:
            self.server.stop_event.wait()
        if fault in (DISCONNECT, HANG):
            return
        self.send_response(fault)
        self.send_header("ETag", '"version"')
        self.send_header("Connection", "close")
        self.send_header("Content-Length", "4")
        self.end_headers()
        self.wfile.write(b"<ok>")

    do_GET = do_PUT = do_DELETE = send_next_response


@pytest.fixture
def store(monkeypatch):
    with FaultyStore() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("AWS_ENDPOINT_URL_S3", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("AWS_ACCESS_KEY_ID", "key")
        monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "secret")
        monkeypatch.setenv(retries.VERIFIED_ENDPOINTS_VARIABLE, "")
        monkeypatch.setattr(retries, "MAX_DELAY_SECONDS", 0.01)
        s3_client.get_client.cache_clear()
        yield server
        s3_client.get_client.cache_clear()
        server.stop_event.set()
        server.shutdown()


@pytest.mark.parametrize("fault", [503, DISCONNECT])
def test_outage_is_retried_beyond_six_attempts(store, fault):
    storage.read_file(URI)
    store.faults += [fault] * 20
    assert storage.read_file(URI) == b"<ok>"


def test_outage_fails_at_the_deadline_and_later_requests_fail_fast(store, monkeypatch):
    monkeypatch.setattr(retries, "RETRY_TIMEOUT_SECONDS", 0.3)
    store.faults += [503] * 1000
    with pytest.raises(BroadsheetError, match="503"):
        storage.read_file(URI)
    store.request_count = 0
    with pytest.raises(BroadsheetError, match="503"):
        storage.read_file(URI)
    assert store.request_count == s3_client.INITIAL_ATTEMPTS


@pytest.mark.parametrize(("fault", "expected_request_count"), [(DISCONNECT, s3_client.INITIAL_ATTEMPTS), (403, 1)])
def test_wrong_endpoint_or_credentials_fail_quickly(store, fault, expected_request_count):
    store.faults += [fault] * 20
    with pytest.raises(BroadsheetError, match="cannot use s3://bucket"):
        storage.read_file(URI)
    assert store.request_count == expected_request_count


def test_worker_that_starts_during_an_outage_retries(store):
    initial_environment = dict(os.environ)
    storage.read_file(URI)
    store.faults += [DISCONNECT] * s3_client.INITIAL_ATTEMPTS
    program = f"from broadsheet import storage; storage.read_file({URI!r})"
    worker_environment = initial_environment | retries.get_verified_endpoint_variables()
    assert subprocess.run([sys.executable, "-c", program], env=worker_environment).returncode == 0


def test_lease_request_timeouts_allow_several_attempts_per_lease(store):
    config = s3_client.get_client(BucketSettings(), os.getpid(), s3_lease.RENEWAL_POLICY).meta.config
    assert config.connect_timeout + config.read_timeout < s3_lease.LEASE_SECONDS / 3


def test_lease_is_renewed_again_after_a_renewal_hangs(store, monkeypatch):
    monkeypatch.setattr(s3_lease, "LEASE_SECONDS", 0.3)
    monkeypatch.setattr(s3_lease, "RENEWAL_POLICY", replace(s3_lease.RENEWAL_POLICY, read_timeout_seconds=0.2))
    monkeypatch.setattr(s3_lease, "_acquire_lease", lambda uri: '"version"')
    store.faults.append(HANG)
    deadline = time.monotonic() + 20
    with s3_lease.hold_lease("s3://bucket/lock"):
        while store.request_count < 2 and time.monotonic() < deadline:
            time.sleep(0.02)
        assert store.request_count >= 2
