import itertools
import os
import threading

import pytest
from botocore.exceptions import ClientError, ReadTimeoutError

from broadsheet import storage
from broadsheet.errors import BroadsheetError
from broadsheet.storage import s3_client, s3_lease
from broadsheet.storage.s3_settings import BucketSettings
from broadsheet.workspace.workspace import Workspace


def test_store_that_ignores_conditional_writes_is_rejected(bucket, monkeypatch):
    client = s3_client.get_client(BucketSettings(), os.getpid(), s3_lease.ACQUISITION_POLICY)
    original_put_object = client.put_object

    def put_unconditionally(IfMatch=None, IfNoneMatch=None, **request):
        return original_put_object(**request)

    monkeypatch.setattr(client, "put_object", put_unconditionally)
    with pytest.raises(BroadsheetError, match="ignores conditional writes"), Workspace(bucket).acquire_lease("tables"):
        pass
    assert storage.list_directory(f"{bucket}/locks") == []


@pytest.mark.parametrize("fault", ["conflict", "lost response"])
def test_lease_survives_a_failed_renewal(bucket, monkeypatch, fault):
    monkeypatch.setattr(s3_lease, "LEASE_SECONDS", 0.3)
    client = s3_client.get_client(BucketSettings(), os.getpid(), s3_lease.RENEWAL_POLICY)
    original_put_object = client.put_object
    call_indices = itertools.count()
    fault_handled = threading.Event()  # Set by the next renewal, or by the loss of the lease.

    def fail_first_put(**request):
        if next(call_indices) > 0:
            fault_handled.set()
            return original_put_object(**request)
        if fault == "conflict":
            raise ClientError({"Error": {"Code": "ConditionalRequestConflict"}}, "PutObject")
        original_put_object(**request)
        raise ReadTimeoutError(endpoint_url=bucket)

    monkeypatch.setattr(s3_lease._thread, "interrupt_main", fault_handled.set)
    with s3_lease.hold_lease(f"{bucket}/lock"):
        monkeypatch.setattr(client, "put_object", fail_first_put)
        assert fault_handled.wait(30)
    assert storage.get_version(f"{bucket}/lock") is None


def test_job_that_lost_its_lease_does_not_delete_the_new_holders(bucket):
    uri = f"{bucket}/lock"
    with pytest.raises(BroadsheetError, match="took over"), s3_lease.hold_lease(uri):
        storage.write_file(uri, b"written by the new holder")
    assert storage.read_file(uri) == b"written by the new holder"
