"""Determines how long failed S3 requests are retried.

botocore's own retries end within a second. `DeadlineRetryHandler` continues them, so that an outage of minutes does not
end a job of hours.
"""

import hashlib
import os
import random
import threading
import time
from typing import Any

RETRY_TIMEOUT_SECONDS = 300.0
INITIAL_DELAY_SECONDS = 0.5
MAX_DELAY_SECONDS = 5.0
FAIL_FAST_SECONDS = 60.0  # After one request has timed out, so that cleanup and task retries do not wait again.
TRANSIENT_STATUS_CODES = (429, 500, 502, 503, 504)
TRANSIENT_ERROR_CODES = ("RequestTimeout", "SlowDown")
# Digests of the endpoints that have responded. Workers inherit it, since one may start during an outage.
VERIFIED_ENDPOINTS_VARIABLE = "BROADSHEET_S3_VERIFIED_ENDPOINTS"

retries_cancelled = threading.Event()  # Set while a job shuts down on a signal.


class DeadlineRetryHandler:
    """Handles botocore's `needs-retry` event for one client.

    A connection error is retried only if the endpoint has responded before, so that a wrong endpoint fails quickly.
    """

    def __init__(self, endpoint_url: str) -> None:
        self._endpoint_digest = hashlib.sha256(endpoint_url.encode()).hexdigest()[:16]
        self._fail_fast_until = 0.0

    def get_retry_delay(
        self, attempts: int, request_dict: dict[str, Any], response: Any, caught_exception: Exception | None, **_: Any
    ) -> float | None:
        """Return the seconds to sleep before the next attempt, or None to return the result of this attempt."""
        if caught_exception is not None:
            is_transient = _is_connection_error(caught_exception) and self._is_endpoint_verified()
        else:
            is_transient = _is_transient_response(*response)
            self._mark_endpoint_verified()
        now = time.monotonic()
        if not is_transient or retries_cancelled.is_set() or now < self._fail_fast_until:
            return None
        deadline = request_dict["context"].setdefault("broadsheet_deadline", now + RETRY_TIMEOUT_SECONDS)
        if now >= deadline:
            self._fail_fast_until = now + FAIL_FAST_SECONDS
            return None
        max_delay = min(INITIAL_DELAY_SECONDS * attempts, MAX_DELAY_SECONDS)
        return random.uniform(max_delay / 2, max_delay)

    def _is_endpoint_verified(self) -> bool:
        return self._endpoint_digest in os.environ.get(VERIFIED_ENDPOINTS_VARIABLE, "")

    def _mark_endpoint_verified(self) -> None:
        if not self._is_endpoint_verified():
            digests = os.environ.get(VERIFIED_ENDPOINTS_VARIABLE, "").split()
            os.environ[VERIFIED_ENDPOINTS_VARIABLE] = " ".join([*digests, self._endpoint_digest])


def get_verified_endpoint_variables() -> dict[str, str]:
    """Return the environment variables through which a driver tells its workers which endpoints have responded."""
    digests = os.environ.get(VERIFIED_ENDPOINTS_VARIABLE)
    return {VERIFIED_ENDPOINTS_VARIABLE: digests} if digests else {}


def _is_connection_error(error: Exception) -> bool:
    from botocore.exceptions import ConnectionError, HTTPClientError  # Local jobs import this module, but not boto3.

    return isinstance(error, (ConnectionError, HTTPClientError))


def _is_transient_response(http_response: Any, parsed_response: dict[str, Any]) -> bool:
    error_code = parsed_response.get("Error", {}).get("Code")
    return http_response.status_code in TRANSIENT_STATUS_CODES or error_code in TRANSIENT_ERROR_CODES
