"""The packages and environment variables that a job sends to a cluster."""

import os
from pathlib import Path

from broadsheet.runtime.secret_check import check_no_secrets
from broadsheet.storage.s3_settings import OPTIONS_VARIABLE

PACKAGE_ROOT = Path(__file__).parents[2]  # A checkout, or site-packages.
PACKAGE_NAMES = ("broadsheet", "jobs", "models", "ray_app", "spark_etl")
# Credentials are not forwarded: each node has its own.
FORWARDED_VARIABLES = (
    "AWS_ENDPOINT_URL",
    "AWS_ENDPOINT_URL_S3",
    "AWS_REGION",
    "AWS_DEFAULT_REGION",
    "AWS_MAX_ATTEMPTS",
    # Some S3-compatible stores reject the checksum headers that boto3 sends by default.
    "AWS_REQUEST_CHECKSUM_CALCULATION",
    "AWS_RESPONSE_CHECKSUM_VALIDATION",
    OPTIONS_VARIABLE,
)


def list_package_directories() -> list[str]:
    """Return the directory of each of `PACKAGE_NAMES`."""
    return [str(PACKAGE_ROOT / name) for name in PACKAGE_NAMES]


def get_forwarded_variables() -> dict[str, str]:
    """Return the non-empty values of `FORWARDED_VARIABLES` by name.

    Raises:
        BroadsheetError: If a value contains a secret.
    """
    variables = {name: os.environ[name] for name in FORWARDED_VARIABLES if os.environ.get(name)}
    for name, value in variables.items():
        check_no_secrets([value], name)
    return variables
