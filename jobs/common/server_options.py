"""The address and the token of the commands that run an HTTP server."""

import os
from typing import Annotated

import typer

from broadsheet.errors import BroadsheetError

TOKEN_VARIABLE = "BROADSHEET_TOKEN"  # It is not an option, because a command line is visible in the process list.
LOOPBACK_HOSTS = ("127.0.0.1", "localhost", "::1")

HostOption = Annotated[
    str,
    typer.Option(
        metavar="ADDRESS",
        help=f"The address to listen on. A non-loopback address requires a token in {TOKEN_VARIABLE}.",
    ),
]


def get_server_token(host: str) -> str | None:
    """Return the token that clients must send, or None if none is set.

    Raises:
        BroadsheetError: If the token is only whitespace, or if no token is set and `host` is not a loopback address.
    """
    value = os.environ.get(TOKEN_VARIABLE, "")
    if value.isspace():
        raise BroadsheetError(f"{TOKEN_VARIABLE} contains only whitespace; put a secret into it, or unset it")
    token = value.strip() or None
    if host not in LOOPBACK_HOSTS and not token:
        raise BroadsheetError(
            f"--host={host} is not a loopback address and requires authentication; put a secret into {TOKEN_VARIABLE}"
        )
    return token


def format_server_url(host: str, port: int) -> str:
    """Return the URL of a server that listens on `host` and `port`."""
    is_ipv6_address = ":" in host
    return f"http://[{host}]:{port}" if is_ipv6_address else f"http://{host}:{port}"
