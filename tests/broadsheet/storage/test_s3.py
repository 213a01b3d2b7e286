import gzip
import io
import os
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
from botocore.response import StreamingBody
from urllib3.exceptions import SSLError

from broadsheet import storage
from broadsheet.errors import BroadsheetError
from broadsheet.local_news.ingest import click_store, clicks
from broadsheet.storage import s3_client
from broadsheet.storage.s3_settings import PROFILES_VARIABLE, BucketSettings
from broadsheet.tabular.column_mapping import ReadOptions
from broadsheet.tabular.reader import TableFile
from broadsheet.workspace import parquet
from broadsheet.workspace.schemas import CLICK_COUNTS_TABLE
from broadsheet.workspace.workspace import Workspace
from tests.servers import QuietRequestHandler, run_http_server


def test_listing_is_paginated_beyond_1000_keys(bucket):
    uris = [f"{bucket}/files/{index}" for index in range(1001)]
    list(storage.map_concurrently(lambda uri: storage.write_file(uri, b""), uris))
    assert len(storage.list_directory(f"{bucket}/files")) == 1001


def test_missing_bucket_is_a_job_error(s3):
    with pytest.raises(BroadsheetError, match="NoSuchBucket"):
        storage.read_file("s3://no-such-bucket/page.xml")


@pytest.fixture
def profile_server(s3, tmp_path, monkeypatch):
    """A server for the bucket `other`, which has its own AWS profile. It responds with each of `statuses` in turn."""
    server = SimpleNamespace(statuses=[], authorization_headers=[])

    class Handler(QuietRequestHandler):
        def do_GET(self):
            server.authorization_headers.append(self.headers["Authorization"])
            self.send_response(server.statuses.pop(0))
            self.send_header("Content-Length", "4")
            self.end_headers()
            self.wfile.write(b"<ok>")

    with run_http_server(Handler) as url:
        profile_name = f"port{url.rpartition(':')[2]}"  # Unique, because clients are cached by profile name.
        (tmp_path / "config").write_text(
            f"[profile {profile_name}]\nendpoint_url = {url}\nmax_attempts = 3\n"
            "aws_access_key_id = other-key\naws_secret_access_key = other-secret\n"
        )
        monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
        monkeypatch.setenv(PROFILES_VARIABLE, f"other={profile_name}")
        yield server


def test_bucket_with_a_profile_uses_its_credentials_and_is_retried_after_503(profile_server):
    profile_server.statuses += [503, 503, 200]
    assert storage.read_file("s3://other/page.xml") == b"<ok>"
    assert all("other-key" in header for header in profile_server.authorization_headers)


def test_outage_beyond_the_profiles_max_attempts_fails_the_job(profile_server):
    profile_server.statuses += [503, 503, 503]
    with pytest.raises(BroadsheetError, match="503"):
        storage.read_file("s3://other/page.xml")


def test_click_log_in_s3_is_stored_in_s3_and_its_row_count_is_read_from_the_footer(bucket, monkeypatch):
    log_uri = f"{bucket}/log.csv.gz"
    log_rows = "".join(f"{index},Bonn\n" for index in range(9000))
    storage.write_file(log_uri, gzip.compress(f"publisher,city\n{log_rows}".encode()))
    workspace = Workspace(f"{bucket}/workspace")
    assert click_store.store_log(workspace, TableFile(log_uri, clicks.COLUMN_SPEC, ReadOptions()), "1") == 9000
    (file_name,) = workspace.list_file_names(CLICK_COUNTS_TABLE)
    counts_uri = workspace.get_file_uri(CLICK_COUNTS_TABLE, file_name)
    assert parquet.read_row_count(counts_uri) == 9000
    monkeypatch.setattr(parquet, "FOOTER_READ_BYTES", len(storage.read_file(counts_uri)) // 2)
    assert parquet.read_row_count(counts_uri) == 9000


@pytest.fixture
def mock_get_object(bucket, monkeypatch):
    mock = Mock()
    monkeypatch.setattr(
        s3_client.get_client(BucketSettings(), os.getpid(), s3_client.DEFAULT_POLICY), "get_object", mock
    )
    return mock


def build_tls_failure_response():
    raw_stream = Mock(read=Mock(side_effect=SSLError("record layer failure")))
    return {"Body": StreamingBody(raw_stream, 2)}


def test_body_is_read_again_after_a_tls_error(bucket, mock_get_object):
    mock_get_object.side_effect = [build_tls_failure_response(), {"Body": io.BytesIO(b"ok")}]
    assert storage.read_file(f"{bucket}/page.xml") == b"ok"


def test_three_tls_errors_in_a_body_fail_the_job(bucket, mock_get_object):
    mock_get_object.side_effect = [build_tls_failure_response() for _ in range(3)]
    with pytest.raises(BroadsheetError, match="record layer"):
        storage.read_file(f"{bucket}/page.xml")


def test_aws_region_variable_selects_the_region(s3, monkeypatch):
    monkeypatch.setenv("AWS_REGION", "eu-north-1")
    uncached_client = s3_client.get_client.__wrapped__(BucketSettings(), 0, s3_client.DEFAULT_POLICY)
    assert uncached_client.meta.region_name == "eu-north-1"
