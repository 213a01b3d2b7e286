import json
import os
import socket
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from itertools import chain
from pathlib import Path
from urllib.error import HTTPError
from urllib.parse import urlsplit
from urllib.request import Request, urlopen

import psutil
import pytest

from broadsheet import Model
from tests import servers

TOKEN = "secret"
LOOPBACK_ADDRESSES = {"127.0.0.1", "::1", "::ffff:127.0.0.1"}


def build_articles(request_index):
    return [
        {"article_id": f"{request_index}-{index}", "title": f"Story {request_index} {index} " * 8}
        for index in range(20)
    ]


def post_and_check_scores(url, articles, expected_scores):
    """Post `articles` and return the status code. If the request succeeds, assert that it has the expected scores."""
    headers = {"Content-Type": "application/json", "Authorization": f"Bearer {TOKEN}"}
    try:
        with urlopen(Request(f"{url}/score", json.dumps(articles).encode(), headers), timeout=60) as response:
            scores = {result["article_id"]: result["score"] for result in json.load(response)}
    except HTTPError as error:
        return error.code
    article_ids = [article["article_id"] for article in articles]
    assert scores == pytest.approx({article_id: expected_scores[article_id] for article_id in article_ids}, abs=1e-5)
    return 200


@contextmanager
def open_stalled_requests(url, request_count):
    """Keep `request_count` connections open, each with a request whose body is incomplete."""
    incomplete_request = (
        f"POST /score HTTP/1.1\r\nHost: a\r\nAuthorization: Bearer {TOKEN}\r\nContent-Length: 99\r\n\r\n{{"
    )
    with ExitStack() as stack:
        for _ in range(request_count):
            connection = stack.enter_context(socket.create_connection(("127.0.0.1", urlsplit(url).port)))
            connection.sendall(incomplete_request.encode())
        yield


def list_listening_addresses(process):
    """Return the IP addresses on which the descendants of `process` listen."""
    children = psutil.Process(process.pid).children(recursive=True)
    connections = [connection for child in children for connection in child.net_connections()]
    return {connection.laddr.ip for connection in connections if connection.status == "LISTEN"}


@pytest.mark.long
def test_overloaded_server_returns_correct_scores_or_503(article_model, workspace):
    requests = [build_articles(request_index) for request_index in range(150)]
    expected_results = Model(article_model.uri, "fp32").score_articles(chain.from_iterable(requests))
    expected_scores = {result["article_id"]: result["score"] for result in expected_results}
    program = Path(sys.executable).with_name("broadsheet")
    command = [program, "serve", article_model.uri, "-w", workspace.root, "--queue", 4, "--precision", "fp32"]
    with servers.run_server_process(*command, env={**os.environ, "BROADSHEET_TOKEN": TOKEN}) as (url, process):
        with open_stalled_requests(url, 40):
            assert post_and_check_scores(url, requests[0], expected_scores) == 200
            with urlopen(f"{url}/health", timeout=10) as response:
                assert response.status == 200

        with ThreadPoolExecutor(len(requests)) as executor:
            statuses = set(
                executor.map(lambda articles: post_and_check_scores(url, articles, expected_scores), requests)
            )
        assert statuses == {200, 503}
        assert list_listening_addresses(process) <= LOOPBACK_ADDRESSES
    assert process.returncode == 0
