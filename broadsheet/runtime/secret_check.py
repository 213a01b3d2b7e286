"""Keeps secrets out of a job's command and settings, which Ray and Spark show to everyone who can list jobs."""

import os
import re
from collections.abc import Iterable

from broadsheet.errors import BroadsheetError

SECRET_VARIABLE_NAME = re.compile("KEY|SECRET|TOKEN|PASSWORD")
SECRET_IN_URL = re.compile(r"://[^/\s]*@|://\S*[?&][\w-]*(?:key|token|secret|signature|sig|password)=", re.IGNORECASE)
MIN_SECRET_LENGTH = 8


def check_no_secrets(texts: Iterable[str], description: str) -> None:
    """Raise `BroadsheetError` if one of `texts` contains a secret environment variable's value or URL credentials.

    Args:
        description: What `texts` are, such as "the command". It is the subject of the error message.
    """
    for text in texts:
        secret_description = _describe_secret(text)
        if secret_description:
            raise BroadsheetError(
                f"{description} contains {secret_description}, which the cluster would record; "
                "configure secrets on the nodes instead"
            )


def _describe_secret(text: str) -> str | None:
    """Return a description of the first secret in `text` that does not reveal it, or None if there is no secret."""
    for name, value in os.environ.items():
        is_secret = SECRET_VARIABLE_NAME.search(name) and len(value) >= MIN_SECRET_LENGTH
        # The path of a key file is not itself a secret.
        if is_secret and value in text and not os.path.exists(value):
            return f"the value of {name}"
    return "a URL with a password or key" if SECRET_IN_URL.search(text) else None
