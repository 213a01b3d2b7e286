"""Creates boto3 clients, translates their errors, and implements conditional writes."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, TypedDict

import boto3
import botocore.session
from boto3.exceptions import Boto3Error
from botocore import UNSIGNED
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError
from urllib3.exceptions import SSLError  # botocore does not wrap one that is raised while reading a body.

from broadsheet.errors import BroadsheetError, InvalidFileError, MissingFileError, format_single_line
from broadsheet.storage.retries import DeadlineRetryHandler
from broadsheet.storage.s3_settings import BucketSettings, read_bucket_settings

INITIAL_ATTEMPTS = 3  # botocore's own attempts. An endpoint gets no more until it has responded once.
MAX_CONFLICT_ATTEMPTS = 50


@dataclass(frozen=True)
class RequestPolicy:
    """The timeouts of a client, and whether it retries failed requests."""

    connect_timeout_seconds: float
    read_timeout_seconds: float
    retry: bool


DEFAULT_POLICY = RequestPolicy(connect_timeout_seconds=5, read_timeout_seconds=60, retry=True)


class ObjectAddress(TypedDict):
    """The keyword arguments that identify an object to boto3."""

    Bucket: str
    Key: str


@contextmanager
def open_request(uri: str, policy: RequestPolicy = DEFAULT_POLICY) -> Iterator[tuple[Any, ObjectAddress]]:
    """Yield the client and the address for `uri`, and translate the body's errors as `protocol.Store` specifies."""
    bucket, _, key = uri.removeprefix("s3://").partition("/")
    address = ObjectAddress(Bucket=bucket, Key=key)
    settings = read_bucket_settings(bucket)
    client = None
    try:
        client = get_client(settings, os.getpid(), policy)
        yield client, address
    except (BotoCoreError, Boto3Error, ClientError, SSLError) as error:
        error_code = get_error_code(error) if isinstance(error, ClientError) else None
        if error_code in ("NoSuchKey", "404"):
            raise MissingFileError("the file does not exist") from None
        if error_code == "InvalidObjectState":
            raise InvalidFileError("the object is archived; restore it first") from None
        if _is_single_object_denied(client, address, error):
            raise InvalidFileError("access to the object is denied") from None
        message = f"cannot use {uri}: {format_single_line(error)}"
        is_unsigned = client is not None and client.meta.config.signature_version is UNSIGNED
        if error_code in ("AccessDenied", "403") and is_unsigned and not settings.is_anonymous:
            message += "; no AWS credentials were found, so the request was anonymous"
        raise BroadsheetError(message) from error


def get_error_code(error: ClientError) -> str:
    """Return the S3 error code of `error`, such as "NoSuchKey"."""
    return error.response.get("Error", {}).get("Code", "")


def get_object_version(uri: str, policy: RequestPolicy = DEFAULT_POLICY) -> str | None:
    """Return the ETag of the object `uri`, or None if it does not exist or `uri` is a bucket."""
    with suppress(MissingFileError), open_request(uri, policy) as (client, address):
        return client.head_object(**address)["ETag"] if address["Key"] else None
    return None


def delete_object(uri: str, policy: RequestPolicy = DEFAULT_POLICY) -> None:
    """Delete the object `uri` if it exists."""
    with open_request(uri, policy) as (client, address):
        client.delete_object(**address)


def put_if_match(
    uri: str, expected_version: str | None, data: bytes | None = None, policy: RequestPolicy = DEFAULT_POLICY
) -> str | None:
    """Write the object `uri` if it has `expected_version`, and return its new version, or None if it has another.

    Args:
        expected_version: The ETag that the object must have, or None if the object must not exist.
        data: The new content. By default it is random, so that the object gets a new ETag.
    """
    condition = {"IfMatch": expected_version} if expected_version else {"IfNoneMatch": "*"}
    data = data or uuid.uuid4().bytes
    with suppress(MissingFileError), open_request(uri, policy) as (client, address):
        for _ in range(MAX_CONFLICT_ATTEMPTS):
            try:
                return client.put_object(**address, Body=data, **condition)["ETag"]
            except ClientError as error:
                error_code = get_error_code(error)
                if error_code == "PreconditionFailed":
                    break
                # A conflict means that two requests were concurrent. It does not mean that the version differs.
                if error_code != "ConditionalRequestConflict":
                    raise
        # A retried put fails its precondition if its first attempt succeeded, so compare the content.
        current_object = client.get_object(**address)
        return current_object["ETag"] if current_object["Body"].read() == data else None
    return None


@cache
def get_client(settings: BucketSettings, process_id: int, policy: RequestPolicy) -> Any:
    """Return a cached boto3 client, which sends unsigned requests if there are no credentials.

    `process_id` is a cache key, because connections do not survive a fork.
    """
    profile_name = settings.profile_name
    session = botocore.session.Session(profile=profile_name)
    # The AWS environment variables describe the default store, so a bucket's profile takes precedence over them.
    profile = session.get_scoped_config() if profile_name else {}
    max_attempts = session.get_config_variable("max_attempts") if policy.retry else 1
    is_unsigned = settings.is_anonymous or session.get_credentials() is None
    client = boto3.Session(botocore_session=session).client(
        "s3",
        endpoint_url=profile.get("endpoint_url"),
        # boto3 itself reads only AWS_DEFAULT_REGION.
        region_name=profile.get("region") or os.environ.get("AWS_REGION") or None,
        verify=profile.get("ca_bundle"),
        config=Config(
            retries={"mode": "standard", "total_max_attempts": max_attempts or INITIAL_ATTEMPTS},
            connect_timeout=policy.connect_timeout_seconds,
            read_timeout=policy.read_timeout_seconds,
            ignore_configured_endpoint_urls=bool(profile_name) and "services" not in profile,
            max_pool_connections=32,
            signature_version=UNSIGNED if is_unsigned else None,
        ),
    )
    client.meta.events.register("provide-client-params.s3", partial(_add_bucket_parameters, settings))
    if max_attempts is None:  # A limit that the user has configured replaces the deadline.
        retry_handler = DeadlineRetryHandler(client.meta.endpoint_url)
        client.meta.events.register_last("needs-retry.s3", retry_handler.get_retry_delay)
    return client


def _add_bucket_parameters(settings: BucketSettings, params: dict[str, Any], model: Any, **_: Any) -> None:
    """Handle botocore's `provide-client-params` event, which also covers paginators and multipart transfers."""
    accepted_names = model.input_shape.members if model.input_shape else ()
    if settings.is_requester_pays and "RequestPayer" in accepted_names:
        params["RequestPayer"] = "requester"
    if settings.kms_key_id and "SSEKMSKeyId" in accepted_names:
        params.update(ServerSideEncryption="aws:kms", SSEKMSKeyId=settings.kms_key_id)


def _is_single_object_denied(client: Any, address: ObjectAddress, error: Exception) -> bool:
    """Return whether `error` denies reading an object that `client` may list, so that the credentials are valid."""
    if not isinstance(error, ClientError) or error.operation_name != "GetObject":
        return False
    if get_error_code(error) != "AccessDenied":
        return False
    try:
        client.list_objects_v2(Bucket=address["Bucket"], Prefix=address["Key"], MaxKeys=1)
    except BotoCoreError, ClientError:
        return False
    return True
