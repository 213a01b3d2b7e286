"""The host's CPUs, sockets and environment variables."""

import os
import socket
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from broadsheet.errors import BroadsheetError


def get_cpu_count() -> int:
    """Return the number of logical CPUs that this process may use."""
    return os.process_cpu_count() or 1


def create_server_socket(host: str, port: int) -> socket.socket:
    """Return a TCP socket that listens on `host` and `port`, or raise `BroadsheetError`."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family)
    except OSError as error:
        raise BroadsheetError(f"cannot listen on {host} port {port}: {error.strerror}; pass another --port") from error


@contextmanager
def set_environment_variables(variables: Mapping[str, str]) -> Iterator[None]:
    """Set `variables` while the body runs, so that the processes it starts inherit them, and then restore them."""
    previous_values = {name: os.environ.get(name) for name in variables}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name, value in previous_values.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value
