"""Anonymous, Requester Pays and KMS access, against a server that records the requests."""

from types import SimpleNamespace

import pytest

from broadsheet import storage
from broadsheet.errors import BroadsheetError, InvalidFileError
from broadsheet.runtime.code_bundle import get_forwarded_variables
from broadsheet.storage import s3_client
from broadsheet.storage.s3_settings import OPTIONS_VARIABLE
from tests.servers import QuietRequestHandler, run_http_server

OBJECT_URI = "s3://scans/page.xml"


@pytest.fixture
def server(tmp_path, monkeypatch):
    """It denies each request whose path contains one of `denied_paths`, and appends the headers to `requests`."""
    state = SimpleNamespace(requests=[], denied_paths=[], error_code="AccessDenied")

    class Handler(QuietRequestHandler):
        def send_answer(self):
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            state.requests.append(self.headers)
            is_denied = any(path in self.path for path in state.denied_paths)
            body = f"<Error><Code>{state.error_code}</Code></Error>" if is_denied else "<ListBucketResult/>"
            self.send_response(403 if is_denied else 200)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body.encode())

        do_GET = do_PUT = send_answer

    with run_http_server(Handler) as url:
        monkeypatch.setenv("AWS_ENDPOINT_URL_S3", url)
        monkeypatch.setenv("AWS_ACCESS_KEY_ID", "key")
        monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "secret")
        for variable in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE"):
            monkeypatch.setenv(variable, str(tmp_path / "missing"))
        s3_client.get_client.cache_clear()
        yield state
        s3_client.get_client.cache_clear()


@pytest.fixture
def no_credentials(server, monkeypatch):
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")


def test_by_default_requests_are_signed_and_accept_no_charges(server):
    storage.write_file(OBJECT_URI, b"")
    (headers,) = server.requests
    assert "Credential=key/" in headers["Authorization"]
    assert "x-amz-request-payer" not in headers
    assert "x-amz-server-side-encryption" not in headers


def test_a_public_bucket_is_read_without_credentials(server, no_credentials):
    assert storage.read_file(OBJECT_URI)
    assert "Authorization" not in server.requests[0]


def test_a_private_bucket_reports_the_missing_credentials(server, no_credentials):
    server.denied_paths.append("/scans")
    with pytest.raises(BroadsheetError, match="no AWS credentials were found"):
        storage.read_file(OBJECT_URI)


def test_the_anonymous_option_applies_only_to_its_bucket(server, monkeypatch):
    monkeypatch.setenv(OPTIONS_VARIABLE, "scans=anonymous")
    storage.read_file(OBJECT_URI)
    storage.read_file("s3://work/page.xml")
    assert ["Authorization" in headers for headers in server.requests] == [False, True]


def test_requester_pays_and_kms_add_their_headers(server, monkeypatch):
    monkeypatch.setenv(OPTIONS_VARIABLE, "scans=requester-pays, scans=kms:alias/archive")
    storage.list_directory("s3://scans")
    storage.read_file(OBJECT_URI)
    storage.write_file(OBJECT_URI, b"")
    assert [headers["x-amz-request-payer"] for headers in server.requests] == ["requester"] * 3
    assert [headers["x-amz-server-side-encryption"] for headers in server.requests] == [None, None, "aws:kms"]
    assert server.requests[2]["x-amz-server-side-encryption-aws-kms-key-id"] == "alias/archive"


def test_an_unknown_option_is_an_error(server, monkeypatch):
    monkeypatch.setenv(OPTIONS_VARIABLE, "scans=public")
    with pytest.raises(BroadsheetError, match="unknown option 'public'"):
        storage.read_file(OBJECT_URI)


def test_one_denied_object_is_an_invalid_file(server):
    server.denied_paths.append("/scans/page.xml")
    with pytest.raises(InvalidFileError, match="access to the object is denied"):
        storage.read_file(OBJECT_URI)


@pytest.mark.parametrize(
    ("denied_path", "error_code"), [("/scans", "AccessDenied"), ("/scans/page.xml", "InvalidAccessKeyId")]
)
def test_a_denied_bucket_or_invalid_credentials_end_the_job(server, denied_path, error_code):
    server.denied_paths.append(denied_path)
    server.error_code = error_code
    with pytest.raises(BroadsheetError, match=error_code):
        storage.read_file(OBJECT_URI)


@pytest.mark.parametrize(
    ("variable", "value"),
    [(OPTIONS_VARIABLE, "scans=anonymous"), ("AWS_REQUEST_CHECKSUM_CALCULATION", "when_required")],
)
def test_store_settings_are_forwarded_to_a_cluster(monkeypatch, variable, value):
    monkeypatch.setenv(variable, value)
    assert get_forwarded_variables()[variable] == value
