"""An exclusive lease on an S3 object, built on conditional writes.

The holder rewrites the object periodically. A lease whose object stays unchanged for `LEASE_SECONDS` has expired, so
the clocks of different machines are never compared.
"""

import _thread
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace

from broadsheet.errors import BroadsheetError
from broadsheet.storage.protocol import format_lease_conflict
from broadsheet.storage.s3_client import RequestPolicy, delete_object, get_object_version, put_if_match

LEASE_SECONDS = 30.0
RENEWALS_PER_LEASE = 6
LEASE_POLL_COUNT = 30
NONEXISTENT_VERSION = '"' + "0" * 32 + '"'
# A lease request that hangs must leave time for further attempts within LEASE_SECONDS.
ACQUISITION_POLICY = RequestPolicy(connect_timeout_seconds=3, read_timeout_seconds=5, retry=True)
RENEWAL_POLICY = replace(ACQUISITION_POLICY, retry=False)


@contextmanager
def hold_lease(uri: str) -> Iterator[None]:
    """Hold the lease `uri` while the body runs. If the lease is lost, the main thread is interrupted.

    Raises:
        BroadsheetError: If another job holds the lease on entry, or has taken it over by the exit.
    """
    renewer = _LeaseRenewer(uri, _acquire_lease(uri))
    thread = threading.Thread(target=renewer.renew_until_stopped, daemon=True)
    thread.start()
    try:
        yield
    finally:
        renewer.stop_event.set()
        thread.join()
        renewer.renew_once()  # Another job may own the object by now, and then it must not be deleted.
        if not renewer.version:
            raise BroadsheetError(f"this job did not renew the lease {uri} in time, and another job took over")
        with suppress(BroadsheetError):
            delete_object(uri, RENEWAL_POLICY)


class _LeaseRenewer:
    """Rewrites the lease object. `version` is the object's ETag, or None after the lease was lost."""

    def __init__(self, uri: str, version: str) -> None:
        self.version: str | None = version
        self.stop_event = threading.Event()
        self._uri = uri
        self._next_content = uuid.uuid4().bytes

    def renew_once(self) -> None:
        if not self.version:
            return
        # A failed request is retried by the next renewal. It may have succeeded although its response was lost, so the
        # retry sends the same content, which `put_if_match` then recognizes.
        with suppress(BroadsheetError):
            self.version = put_if_match(self._uri, self.version, self._next_content, RENEWAL_POLICY)
            self._next_content = uuid.uuid4().bytes

    def renew_until_stopped(self) -> None:
        while self.version and not self.stop_event.wait(LEASE_SECONDS / RENEWALS_PER_LEASE):
            self.renew_once()
        if not self.version:
            _thread.interrupt_main()


def _acquire_lease(uri: str) -> str:
    """Write the lease object at `uri` if it is absent or has expired, and return its version."""

    def try_write(expected_version: str | None) -> str | None:
        return put_if_match(uri, expected_version, policy=ACQUISITION_POLICY)

    version = try_write(None)
    if version is None:
        initial_version = current_version = get_object_version(uri, ACQUISITION_POLICY)
        # Polls are counted instead of seconds, because the holder cannot renew its lease during an outage.
        for _ in range(LEASE_POLL_COUNT):
            if current_version is None or current_version != initial_version:
                break
            time.sleep(LEASE_SECONDS / LEASE_POLL_COUNT)
            current_version = get_object_version(uri, ACQUISITION_POLICY)
        version = try_write(initial_version if current_version else None)
    if version is None:
        raise BroadsheetError(format_lease_conflict(uri))
    # Both writes must fail, because the object now exists and has another version.
    if try_write(None) or try_write(NONEXISTENT_VERSION):
        delete_object(uri, ACQUISITION_POLICY)
        raise BroadsheetError(f"the store of {uri} ignores conditional writes, so two jobs could corrupt the workspace")
    return version
