"""Reads files from the HTTP servers that a user has allowed, with a limit on the connections per host."""

import os
import re
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import urljoin

from broadsheet.errors import BroadsheetError, InvalidFileError, MissingFileError, format_single_line

if TYPE_CHECKING:
    import requests

URL_SCHEMES = ("http://", "https://")
MAX_CONNECTIONS_PER_HOST = 4  # Shared by all of a user's processes on one machine.
MAX_RETRIES = 6
MAX_BODY_RETRIES = 2
BACKOFF_FACTOR = 1.0
MAX_REDIRECTS = 5
TIMEOUT_SECONDS = 60
RETRY_STATUS_CODES = (429, 500, 502, 503, 504)
MAX_RESPONSE_BYTES = 500_000_000
PLAIN_URL = re.compile(r"https?://([a-z0-9][a-z0-9.-]{0,200}(:[0-9]{1,5})?)/", re.IGNORECASE | re.ASCII)


def parse_host(url: str) -> str | None:
    """Return the lowercase host of `url`, with its port if it has one.

    The result is None unless `url` has the plain form `http(s)://host[:port]/...`, on which all URL parsers agree.
    """
    match = PLAIN_URL.match(url)
    return match[1].lower() if match else None


class HttpReader:
    """Downloads files. It follows redirects only within the original host."""

    def read_file(self, uri: str, limit: int | None = None) -> bytes:
        """Return the body of the response to `GET uri`, or its first `limit` bytes.

        Raises:
            InvalidFileError: If the URL is invalid, or the server refuses this file.
            BroadsheetError: If the server is still unavailable after all retries.
        """
        import requests

        host = parse_host(uri)
        if not host:
            raise InvalidFileError("the URL is not of the form https://host/path")
        try:
            with _acquire_connection_slot(host):
                for _ in range(MAX_BODY_RETRIES):  # urllib3 retries a request, but not a truncated body.
                    with suppress(requests.exceptions.ChunkedEncodingError, requests.exceptions.InvalidHeader):
                        return _fetch_url(uri, host, limit)
                return _fetch_url(uri, host, limit)
        except requests.RequestException as error:
            raise BroadsheetError(f"cannot fetch from {host}: {format_single_line(error)[-200:]}") from error
        except ValueError as error:
            detail = format_single_line(error)[:200]
            raise InvalidFileError(f"the server redirects to an invalid URL: {detail}") from error


def _fetch_url(url: str, host: str, limit: int | None) -> bytes:
    session = _get_session(os.getpid())
    for _ in range(MAX_REDIRECTS):
        with session.get(url, stream=True, timeout=TIMEOUT_SECONDS, allow_redirects=False) as response:
            if not response.is_redirect:
                return _read_body(response, limit)
            url = urljoin(url, response.headers["location"])
            if parse_host(url) != host:
                raise InvalidFileError(f"the server redirects to another host: {url[:200]}")
    raise InvalidFileError(f"the server redirects too often: {MAX_REDIRECTS} times in a row")


def _read_body(response: requests.Response, limit: int | None) -> bytes:
    if response.status_code != 200:
        error_class = MissingFileError if response.status_code in (404, 410) else InvalidFileError
        raise error_class(f"the server responds with the status {response.status_code}")
    data = bytearray()
    for chunk in response.iter_content(1 << 16):
        data += chunk
        if len(data) > MAX_RESPONSE_BYTES:
            raise InvalidFileError(f"the response exceeds the limit of {MAX_RESPONSE_BYTES:,} bytes")
        if limit and len(data) >= limit:
            break
    return bytes(data[:limit])


@cache
def _get_session(process_id: int) -> requests.Session:
    """Return the session of this process. `process_id` is the cache key, because connections do not survive a fork."""
    import requests
    from urllib3.util import Retry

    session = requests.Session()
    session.headers["User-Agent"] = "Broadsheet"
    # `Retry` also respects the Retry-After header.
    retry = Retry(MAX_RETRIES, status_forcelist=RETRY_STATUS_CODES, backoff_factor=BACKOFF_FACTOR)
    for scheme in URL_SCHEMES:
        session.mount(scheme, requests.adapters.HTTPAdapter(max_retries=retry))
    return session


@contextmanager
def _acquire_connection_slot(host: str) -> Iterator[None]:
    """Wait for one of the connection slots of `host`. They are file locks, because readers are separate processes."""
    from filelock import FileLock, Timeout

    lock_directory = Path(tempfile.gettempdir(), f"broadsheet-hosts-{os.getuid()}")
    while True:
        for slot_index in range(MAX_CONNECTIONS_PER_HOST):
            with suppress(Timeout), FileLock(lock_directory / f"{host}-{slot_index}", blocking=False):
                yield
                return
        time.sleep(0.02)
