"""Reads the settings of individual S3 buckets from the environment. It does not import boto3."""

import os
from dataclasses import dataclass

from broadsheet.errors import BroadsheetError

# Both are comma-separated lists of BUCKET=VALUE. A bucket may have several options.
PROFILES_VARIABLE = "BROADSHEET_S3_PROFILES"
OPTIONS_VARIABLE = "BROADSHEET_S3_OPTIONS"
ANONYMOUS_OPTION = "anonymous"
REQUESTER_PAYS_OPTION = "requester-pays"
KMS_OPTION_PREFIX = "kms:"


@dataclass(frozen=True)
class BucketSettings:
    """How to access one bucket.

    Attributes:
        profile_name: The profile in the AWS configuration files, or None for the default settings.
        is_anonymous: Whether to send unsigned requests even if there are credentials.
        is_requester_pays: Whether to accept the charges of a Requester Pays bucket.
        kms_key_id: The AWS KMS key that encrypts new objects, or None for the bucket's default encryption.
    """

    profile_name: str | None = None
    is_anonymous: bool = False
    is_requester_pays: bool = False
    kms_key_id: str | None = None


def read_bucket_settings(bucket: str) -> BucketSettings:
    """Return the settings that `PROFILES_VARIABLE` and `OPTIONS_VARIABLE` give `bucket`.

    Raises:
        BroadsheetError: If an option of `bucket` is unknown.
    """
    options = _list_values(OPTIONS_VARIABLE, bucket)
    kms_key_id = None
    for option in options:
        if option.startswith(KMS_OPTION_PREFIX) and option != KMS_OPTION_PREFIX:
            kms_key_id = option.removeprefix(KMS_OPTION_PREFIX)
        elif option not in (ANONYMOUS_OPTION, REQUESTER_PAYS_OPTION):
            raise BroadsheetError(
                f"{OPTIONS_VARIABLE} gives the bucket {bucket} the unknown option {option!r}; "
                f"expected {ANONYMOUS_OPTION}, {REQUESTER_PAYS_OPTION} or {KMS_OPTION_PREFIX}KEY_ID"
            )
    return BucketSettings(
        profile_name=next(iter(_list_values(PROFILES_VARIABLE, bucket)), None),
        is_anonymous=ANONYMOUS_OPTION in options,
        is_requester_pays=REQUESTER_PAYS_OPTION in options,
        kms_key_id=kms_key_id,
    )


def _list_values(variable: str, bucket: str) -> list[str]:
    assignments = [assignment.partition("=") for assignment in os.environ.get(variable, "").split(",")]
    return [value.strip() for listed_bucket, _, value in assignments if listed_bucket.strip() == bucket]
