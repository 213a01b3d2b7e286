"""The store for S3 and compatible object stores."""

from contextlib import AbstractContextManager, suppress
from datetime import datetime
from pathlib import Path

from botocore.exceptions import ClientError, IncompleteReadError, ReadTimeoutError, ResponseStreamingError
from urllib3.exceptions import SSLError

from broadsheet.errors import BroadsheetError
from broadsheet.storage.protocol import DirectoryEntry, UpdateFunction
from broadsheet.storage.s3_client import delete_object, get_error_code, get_object_version, open_request, put_if_match
from broadsheet.storage.s3_lease import hold_lease

MAX_BODY_RETRIES = 2
MAX_UPDATE_ATTEMPTS = 50


class S3Store:
    """Implements `protocol.Store` for `s3://` URIs."""

    def read_file(self, uri: str, limit: int | None = None, start: int = 0) -> bytes:
        range_argument = {"Range": _format_byte_range(limit, start)} if limit else {}
        with open_request(uri) as (client, address):
            try:
                for _ in range(MAX_BODY_RETRIES):  # boto3 retries a request, but not a truncated body.
                    with suppress(IncompleteReadError, ReadTimeoutError, ResponseStreamingError, SSLError):
                        return client.get_object(**address, **range_argument)["Body"].read()
                return client.get_object(**address, **range_argument)["Body"].read()
            except ClientError as error:
                if get_error_code(error) == "InvalidRange":  # An empty object has no first byte.
                    return b""
                raise

    def get_size(self, uri: str) -> int:
        with open_request(uri) as (client, address):
            return client.head_object(**address)["ContentLength"]

    def get_modification_time(self, uri: str) -> datetime:
        with open_request(uri) as (client, address):
            return client.head_object(**address)["LastModified"]

    def write_file(self, uri: str, data: bytes) -> None:
        with open_request(uri) as (client, address):
            client.put_object(**address, Body=data)

    def update_file(self, uri: str, update: UpdateFunction) -> None:
        for _ in range(MAX_UPDATE_ATTEMPTS):
            version = self.get_version(uri)
            # This may read a newer version, in which case the conditional write fails and the loop repeats.
            old_data = self.read_file(uri) if version else None
            if put_if_match(uri, version, update(old_data)):
                return
        raise BroadsheetError(f"cannot update {uri}: other jobs changed it in each of {MAX_UPDATE_ATTEMPTS} attempts")

    def upload_file(self, path: Path, uri: str) -> None:
        with open_request(uri) as (client, address):
            client.upload_file(str(path), **address)

    def download_file(self, uri: str, path: Path) -> None:
        with open_request(uri) as (client, address):
            client.download_file(Filename=str(path), **address)

    def delete_file(self, uri: str) -> None:
        delete_object(uri)

    def delete_directory(self, directory: str) -> None:
        for entry in self.list_directory(directory):
            if entry.version:
                self.delete_file(entry.uri)
            else:
                self.delete_directory(entry.uri)

    def get_version(self, uri: str) -> str | None:
        return get_object_version(uri)

    def list_directory(self, directory: str) -> list[DirectoryEntry]:
        entries = []
        with open_request(directory + "/") as (client, address):
            bucket = address["Bucket"]
            prefix = address["Key"]
            paginator = client.get_paginator("list_objects_v2")
            for response in paginator.paginate(Bucket=bucket, Prefix=prefix, Delimiter="/"):
                for subdirectory in response.get("CommonPrefixes", []):
                    entries.append(DirectoryEntry(f"s3://{bucket}/{subdirectory['Prefix'].removesuffix('/')}", None))
                for file in response.get("Contents", []):
                    if file["Key"] != prefix:  # Web consoles create an empty object with that key to show a directory.
                        entries.append(DirectoryEntry(f"s3://{bucket}/{file['Key']}", file["ETag"]))
        return sorted(entries, key=lambda entry: entry.uri)

    def acquire_lease(self, uri: str) -> AbstractContextManager[None]:
        return hold_lease(uri)


def _format_byte_range(limit: int, start: int) -> str:
    """Return the Range header for `limit` bytes from `start`, or for the last bytes if `limit` is negative."""
    return f"bytes={limit}" if limit < 0 else f"bytes={start}-{start + limit - 1}"
