"""Runs the cluster of cluster.yaml on loopback: a head without CPUs, two Ray workers and two Spark workers."""

import json
import os
import secrets
import signal
import subprocess
import sys
import tempfile
import time
import uuid
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.request import Request, urlopen

import psutil
import yaml

from tests.deliveries import write_files
from tests.s3_server import find_free_ports

ROOT = Path(__file__).parent.parent
CONFIG = yaml.safe_load((ROOT / "cluster.yaml").read_text())
NODE_ID_VARIABLE = "BROADSHEET_TEST_NODE"
WORKER_COUNT = 2
PROCESS_TIMEOUT_SECONDS = 40
# `ray start --address` refuses to run while Ray is restricted to loopback, so a worker starts as in ray.cluster_utils.
RAY_WORKER_PROGRAM = """
import os, sys, time
from ray._private.node import Node
from ray._private.parameter import RayParams
ports = dict.fromkeys(("min_worker_port", "max_worker_port", "node_manager_port", "dashboard_agent_listen_port"), 0)
settings = RayParams(gcs_address=sys.argv[1], num_cpus=1, num_gpus=0, object_store_memory=400 << 20, **ports)
# With the default name, this node would unpack the job's code over the driver's working directory.
settings.runtime_env_dir_name = f"shipped-{os.getpid()}"
node = Node(settings, head=False)
print("started", flush=True)
time.sleep(10**6)
"""


@contextmanager
def start_cluster():
    with tempfile.TemporaryDirectory(prefix="bs", dir="/tmp", ignore_cleanup_errors=True) as home:
        cluster = Cluster(Path(home))
        try:
            cluster.start()
            yield cluster
        finally:
            kill_processes(cluster.list_processes())


class Cluster:
    def __init__(self, home):
        self.home = home
        self.ray_port, self.jobs_port, self.spark_port, self._agent_port = find_free_ports(4)
        self.jobs_url = f"http://127.0.0.1:{self.jobs_port}"
        self.token = secrets.token_hex(32)
        self._cluster_id = uuid.uuid4().hex
        files = {
            ".ray/auth_token": self.token,
            "ray_bootstrap_config.yaml": "{}",
            ".spark-worker": "",
            "tmp/.keep": "",
            "bin/hostname": "#!/bin/sh\necho 127.0.0.1\n",
        }
        write_files(home, files)
        (home / "bin/hostname").chmod(0o755)

    def build_environment(self, node_name):
        return {
            **os.environ,
            NODE_ID_VARIABLE: f"{self._cluster_id}-{node_name}",
            "HOME": str(self.home),
            "HF_HOME": os.environ.get("HF_HOME", str(Path.home() / ".cache/huggingface")),
            "PATH": f"{self.home}/bin:{Path(sys.executable).parent}:{os.environ['PATH']}",
            "TMPDIR": str(self.home / "tmp"),
            "RAY_TMPDIR": str(self.home),
            "RAY_HEAD_IP": "127.0.0.1",
            "RAY_AUTH_TOKEN": self.token,
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_USAGE_STATS_REPORT_URL": "disabled://",
            "RAY_health_check_initial_delay_ms": "0",
            "GLOO_SOCKET_IFNAME": "lo",
            "SPARK_LOCAL_IP": "127.0.0.1",
        }

    def build_driver_environment(self):
        """Return the environment of a command that runs on the head without Ray Jobs."""
        return {
            **self.build_environment("driver"),
            "SPARK_CONF_DIR": f"{self.home}/.broadsheet/spark",
            "BROADSHEET_SPARK_MASTER": f"spark://127.0.0.1:{self.spark_port}",
            "RAY_ADDRESS": f"127.0.0.1:{self.ray_port}",
        }

    def start(self):
        """Run the start commands, except `ray stop` (it ends other tests' Ray) and the autoscaler (it calls AWS)."""
        head_stop_command, spark_master_command, ray_head_command = CONFIG["head_start_ray_commands"]
        worker_stop_command, spark_worker_command, *_ = CONFIG["worker_start_ray_commands"]
        assert head_stop_command == "ray stop"
        assert worker_stop_command == "ray stop"
        loopback_options = (
            f"--dashboard-port={self.jobs_port} --dashboard-agent-listen-port={self._agent_port} --num-cpus=0 "
            f"--ray-client-server-port={find_free_ports(1)[0]} --min-worker-port=0 --max-worker-port=0 "
            f"--object-store-memory={400 << 20}"
        )
        ray_head_command = (
            ray_head_command.replace("6379", str(self.ray_port))
            .replace("7077", str(self.spark_port))
            .replace("--autoscaling-config=~/ray_bootstrap_config.yaml", loopback_options)
        )
        assert "autoscaling" not in ray_head_command

        self._run_shell_command("head", f"{spark_master_command} --port {self.spark_port} --executor-cores 1")
        with (self.home / ".broadsheet/spark/spark-defaults.conf").open("a") as spark_settings:
            spark_settings.write("spark.sql.shuffle.partitions 2\n")
        self._run_shell_command("head", ray_head_command)
        for index in range(WORKER_COUNT):
            self.start_ray_worker(index)
            self._run_shell_command(
                f"spark-{index}",
                f"{spark_worker_command} --port {self.spark_port}",
                SPARK_CONF_DIR=f"{self.home}/spark-{index}",
                SPARK_WORKER_CORES="1",
            )

    def start_ray_worker(self, index):
        """Start a worker node. If mounting is permitted, it cannot see the head's temporary directory."""
        command = [sys.executable, "-c", RAY_WORKER_PROGRAM, f"127.0.0.1:{self.ray_port}"]
        if can_mount():
            command = ["unshare", "--mount", "sh", "-c", 'mount -t tmpfs none "$TMPDIR" && exec "$@"', "sh", *command]
        environment = self.build_environment(f"ray-{index}")
        worker = subprocess.Popen(command, env=environment, cwd=self.home, stdout=subprocess.PIPE)
        assert b"started\n" in iter(worker.stdout.readline, b"")

    def _run_shell_command(self, node_name, command, **variables):
        log_path = self.home / "start.log"
        environment = self.build_environment(node_name) | variables
        with log_path.open("ab") as log:
            result = subprocess.run(["bash", "-c", command], env=environment, cwd=self.home, stdout=log, stderr=log)
        assert result.returncode == 0, log_path.read_text()

    def list_processes(self, node_name="", command_substring=""):
        """Return the matching processes. Ray overwrites its workers' environments, so they are found as children."""
        processes = set()
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if process.environ().get(NODE_ID_VARIABLE, "").startswith(f"{self._cluster_id}-{node_name}"):
                    processes.update(list_process_tree(process))
        matches = [process for process in processes if command_substring in _get_command_line(process)]
        return sorted(matches, key=lambda process: process.pid)

    def wait_for_processes(self, command_substring):
        deadline = time.monotonic() + PROCESS_TIMEOUT_SECONDS
        while not (processes := self.list_processes(command_substring=command_substring)):
            assert time.monotonic() < deadline, f"no command line contains {command_substring!r}"
            time.sleep(0.2)
        return processes

    def fetch_job_records(self):
        request = Request(f"{self.jobs_url}/api/jobs/", headers={"Authorization": f"Bearer {self.token}"})
        with urlopen(request) as response:
            return response.read()

    def submit(self, *arguments, cwd=None, **variables):
        """Run `broadsheet submit`. With `--json`, assert that it succeeded and return the parsed summary."""
        executable = Path(sys.executable).with_name("broadsheet")
        command = [executable, "submit", "--address", self.jobs_url, *map(str, arguments)]
        environment = self.build_environment("user") | variables
        result = subprocess.run(command, env=environment, cwd=cwd, capture_output=True, text=True)
        if "--json" not in arguments:
            return result
        assert result.returncode == 0, result.stderr
        return json.loads(result.stdout)


def _get_command_line(process):
    with suppress(psutil.Error):
        return " ".join(process.cmdline())
    return ""


def list_process_tree(process):
    return [process, *process.children(recursive=True)]


def kill_processes(processes):
    for process in processes:
        with suppress(psutil.Error):
            process.send_signal(signal.SIGKILL)


def can_mount():
    return subprocess.run("unshare --mount mount -t tmpfs none /tmp", shell=True, capture_output=True).returncode == 0
