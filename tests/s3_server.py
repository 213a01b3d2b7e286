"""An S3 server on the loopback interface: SeaweedFS, or moto if SeaweedFS is not installed."""

import json
import os
import shutil
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager

import boto3
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from broadsheet.runtime.system import set_environment_variables

ACCESS_KEY = "test-key"
SECRET_KEY = "test-secret"
STARTUP_TIMEOUT_SECONDS = 120
LOG_FILE = "server.log"
SEAWEEDFS_INTERNAL_PORT_OPTIONS = (
    "s3.port.grpc",
    "master.port",
    "master.port.grpc",
    "volume.port",
    "volume.port.grpc",
    "filer.port",
    "filer.port.grpc",
)


@contextmanager
def run_s3_server(directory):
    """Yield a running `S3Server` that stores its data in `directory`, and point the AWS variables at it."""
    port, *internal_ports = find_free_ports(1 + len(SEAWEEDFS_INTERNAL_PORT_OPTIONS))
    variables = {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
        "AWS_ENDPOINT_URL_S3": f"http://127.0.0.1:{port}",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_ACCESS_KEY_ID": ACCESS_KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET_KEY,
    }
    with open(directory / LOG_FILE, "wb") as log_file, set_environment_variables(variables):
        server = S3Server(directory, port, _build_command(directory, port, internal_ports), log_file)
        try:
            server.start()
            yield server
        finally:
            server.kill()


class S3Server:
    """A server process that a test can kill and start again. `client` is a boto3 client without retries."""

    def __init__(self, directory, port, command, log_file):
        self.port = port
        self.client = boto3.Session().client("s3", config=Config(retries={"total_max_attempts": 1}))
        self._directory = directory
        self._command = command
        self._log_file = log_file

    def start(self):
        """Start the process, and wait until it accepts writes."""
        self._process = subprocess.Popen(
            self._command, stdout=self._log_file, stderr=self._log_file, cwd=self._directory
        )
        self._wait_until_writable()

    def kill(self):
        """Kill the process, and wait until it has exited."""
        self._process.kill()
        self._process.wait()

    def _wait_until_writable(self):
        log_path = self._directory / LOG_FILE
        deadline = time.monotonic() + STARTUP_TIMEOUT_SECONDS
        while True:
            try:
                if not self.client.list_buckets()["Buckets"]:
                    self.client.create_bucket(Bucket="ready")
                self.client.put_object(Bucket="ready", Key="ready", Body=b"ready")
                return
            except BotoCoreError, ClientError:
                assert self._process.poll() is None, log_path.read_text()
                assert time.monotonic() < deadline, log_path.read_text()
                time.sleep(0.3)


def find_free_ports(count):
    """Return `count` distinct loopback ports that are currently unused."""
    with ExitStack() as stack:
        sockets = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [server_socket.getsockname()[1] for server_socket in sockets]


def _build_command(directory, port, internal_ports):
    """Return the server's command line. For SeaweedFS, also write its credentials file."""
    executable = shutil.which("weed", path=f"{sys.prefix}/seaweedfs/bin{os.pathsep}{os.environ['PATH']}")
    if not executable:
        return [sys.executable, "-m", "moto.server", "--host", "127.0.0.1", "--port", str(port)]
    credentials = {"accessKey": ACCESS_KEY, "secretKey": SECRET_KEY}
    identity = {"name": "test", "credentials": [credentials], "actions": ["Admin"]}
    (directory / "s3.json").write_text(json.dumps({"identities": [identity]}))
    options = {
        "dir": directory,
        "ip": "127.0.0.1",
        "ip.bind": "127.0.0.1",
        "master.telemetry": "false",
        "master.volumeSizeLimitMB": 64,
        "volume.max": 0,
        "s3.port": port,
        "s3.port.iceberg": 0,
        "s3.config": "s3.json",
        **dict(zip(SEAWEEDFS_INTERNAL_PORT_OPTIONS, internal_ports, strict=True)),
    }
    return [executable, "server", "-s3", *(f"-{name}={value}" for name, value in options.items())]
