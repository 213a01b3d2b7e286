"""Starts the master or a worker of a Spark standalone cluster.

The cluster's shared secret is derived from the Ray authentication token, which every node already has.
"""

import hmac
import os
import socket
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import psutil
import pyspark

from broadsheet.errors import BroadsheetError
from spark_etl.session import MEGABYTES_PER_CORE, MIN_HEAP_MEGABYTES, get_java_variables

SPARK_HOME = Path(pyspark.__file__).parent
JAVA_CLASS_BY_ROLE = {
    "master": "org.apache.spark.deploy.master.Master",
    "worker": "org.apache.spark.deploy.worker.Worker",
}
READY_LOG_MESSAGE_BY_ROLE = {"master": "New state: ALIVE", "worker": "Successfully registered with master"}
DAEMON_TIMEOUT_SECONDS = 120


def start_daemon(role: str, master_host: str, port: int, executor_cores: int) -> str:
    """Start this node's daemon in the background, replacing a running one, and return the master's URL.

    Args:
        role: "master" or "worker".
        port: The master's port.
        executor_cores: The core count of each executor.

    Raises:
        BroadsheetError: If there is no Ray token, or the daemon is not ready within `DAEMON_TIMEOUT_SECONDS`.
    """
    master_url = f"spark://{master_host}:{port}"
    directory = Path(os.environ.get("SPARK_CONF_DIR") or "~/.broadsheet/spark").expanduser()
    directory.mkdir(0o700, parents=True, exist_ok=True)
    if role == "master":
        address = master_host
        role_arguments = ["--port", str(port)]
    else:
        address = _find_local_address(master_host, port)
        role_arguments = [master_url]
    _write_settings(directory, address, executor_cores)
    daemon = _Daemon(role, directory)
    daemon.stop_and_wait()
    daemon.run_script("start", "--host", address, "--webui-port", "0", *role_arguments)
    # The script succeeds even if the daemon then fails to start.
    deadline = time.monotonic() + DAEMON_TIMEOUT_SECONDS
    while not daemon.is_ready():
        if not daemon.run_script("status") or time.monotonic() > deadline:
            raise BroadsheetError(f"the {role} of {master_url} did not start; its log is in {directory}")
        time.sleep(0.5)
    return master_url


@dataclass(frozen=True)
class _Daemon:
    """Controls a daemon through `spark-daemon.sh`. `directory` contains its settings, log and PID file."""

    role: str
    directory: Path

    def run_script(self, action: str, *arguments: str) -> bool:
        """Run the script's `action`, and return whether it succeeded."""
        directory_variables = ("SPARK_CONF_DIR", "SPARK_LOG_DIR", "SPARK_PID_DIR", "SPARK_WORKER_DIR")
        environment = {
            **os.environ,
            **get_java_variables(),
            **dict.fromkeys(directory_variables, str(self.directory)),
            "SPARK_HOME": str(SPARK_HOME),
            "SPARK_LOCAL_IP": "127.0.0.1",  # The address of the web UI, which has no authentication.
            "PYSPARK_PYTHON": sys.executable,
        }
        command = [f"{SPARK_HOME}/sbin/spark-daemon.sh", action, JAVA_CLASS_BY_ROLE[self.role], "1", *arguments]
        return subprocess.run(command, env=environment, stdin=subprocess.DEVNULL).returncode == 0

    def stop_and_wait(self) -> None:
        """Stop a running daemon and wait for its process to exit, which the script does not do."""
        pid_files = [path for path in self._list_files(".pid") if self.run_script("status")]
        processes = [psutil.Process(int(path.read_text())) for path in pid_files]
        self.run_script("stop")
        psutil.wait_procs(processes, DAEMON_TIMEOUT_SECONDS)

    def is_ready(self) -> bool:
        return any(READY_LOG_MESSAGE_BY_ROLE[self.role] in path.read_text() for path in self._list_files(".out"))

    def _list_files(self, extension: str) -> list[Path]:
        return list(self.directory.glob(f"*{JAVA_CLASS_BY_ROLE[self.role]}*{extension}"))


def _write_settings(directory: Path, address: str, executor_cores: int) -> None:
    """Write the settings to a private file, because other users could read the secret in a command line."""
    settings = {
        "spark.authenticate": "true",
        "spark.authenticate.secret": hmac.new(_read_ray_token(), b"spark", "sha256").hexdigest(),
        "spark.network.crypto.enabled": "true",
        # The defaults, which Spark keeps for old versions, do not authenticate the ciphertext.
        "spark.network.crypto.cipher": "AES/GCM/NoPadding",
        "spark.network.crypto.authEngineVersion": 2,
        "spark.network.crypto.saslFallback": "false",
        "spark.master.rest.enabled": "false",  # The REST server accepts jobs without authentication.
        "spark.ui.killEnabled": "false",
        "spark.worker.cleanup.enabled": "true",
        "spark.driver.host": address,
        "spark.executor.cores": executor_cores,
        "spark.executor.memory": f"{max(executor_cores * MEGABYTES_PER_CORE, MIN_HEAP_MEGABYTES)}m",
        "spark.executor.extraJavaOptions": "-XX:+UseParallelGC",
    }
    path = directory / "spark-defaults.conf"
    path.touch(0o600)
    path.write_text("".join(f"{name} {value}\n" for name, value in settings.items()))


def _find_local_address(host: str, port: int) -> str:
    """Return the address of the network interface that has the route to `host`."""
    with socket.socket(type=socket.SOCK_DGRAM) as udp_socket:
        udp_socket.connect((host, port))  # On a datagram socket this sends nothing.
        return udp_socket.getsockname()[0]


def _read_ray_token() -> bytes:
    path = Path(os.environ.get("RAY_AUTH_TOKEN_PATH") or "~/.ray/auth_token").expanduser()
    token = os.environ.get("RAY_AUTH_TOKEN", "").encode()
    if not token and path.is_file():
        token = path.read_bytes()
    if not token:
        raise BroadsheetError(f"there is no token in RAY_AUTH_TOKEN or {path}; configure the same token on every node")
    return token.strip()
