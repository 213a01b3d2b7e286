"""Runs a job on the test cluster and injects a seeded fault while it is running."""

import json
import os
import shutil
import subprocess
import sys
import threading
import time
from collections import Counter
from dataclasses import dataclass
from itertools import count
from pathlib import Path

import pyarrow.parquet as pq

from broadsheet import storage
from tests import clusters

SHARD_COUNT = 8
PAGES_PER_SHARD = 3
STEP_COUNT = 10
TRAIN_ARGUMENTS = (
    *("ads-tiny", "--name", "new", "--init", "random", "--max-steps", STEP_COUNT, "training.batch_size=8"),
    *("training.checkpoint_minutes=0", "training.learning_rate=1e-4", "training.freeze_batch_norm=true"),
    *("network.dropout=0", "network.tower_dropout=false", "deepspeed.precision=fp32"),
)
SCORING_ACTOR_TITLE = "ray::MapWorker(MapBatches(ScoringActor"
JOB_TIMEOUT_SECONDS = 400
PRECONDITION_TIMEOUT_SECONDS = 50


@dataclass
class JobRun:
    """One job on its own workspace. The cluster reaches the S3 server through `proxy`."""

    cluster: clusters.Cluster
    proxy: object
    s3: object
    workspace_root: str
    arguments: list
    scratch_directory: Path

    def start_driver(self):
        self.fault_injected = threading.Event()
        executable = Path(sys.executable).with_name("broadsheet")
        self.driver = subprocess.Popen(
            [executable, *map(str, self.arguments), "-w", self.workspace_root, "--json"],
            env=self.cluster.build_driver_environment(),
            cwd=self.scratch_directory,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    def wait_for_summary(self):
        """Return the job's summary, or None if the job failed."""
        try:
            stdout, self.stderr = self.driver.communicate(timeout=JOB_TIMEOUT_SECONDS)
        finally:
            self.driver.kill()
            self.proxy.before_request = self.proxy.after_request = lambda method, path: None
        return json.loads(stdout) if self.driver.returncode == 0 else None

    def schedule_fault(self, method, path_substring, request_number, fault, rng, precondition=lambda: True):
        """Inject `fault` at the `request_number`-th matching request, before or after the S3 server handles it."""
        request_numbers = count(1)
        lock = threading.Lock()
        inject_fault = {
            "driver": self._kill_driver,
            "executor": self._kill_spark_executor,
            "node": self._replace_ray_node,
            "actor": self._kill_scoring_actor,
            "writer": self._kill_all_scoring_actors,
            "rank": self._kill_training_worker,
            "errors": self._fail_next_requests,
            "outage": self._start_outage,
            "restart": self._restart_s3_server,
        }[fault]

        def handle_request(request_method, path):
            if request_method != method or path_substring not in path:
                return None
            with lock:
                if next(request_numbers) != request_number:
                    return None
            deadline = time.monotonic() + PRECONDITION_TIMEOUT_SECONDS
            while not precondition() and time.monotonic() < deadline:
                time.sleep(0.1)
            self.fault_injected.set()
            return inject_fault(rng)

        setattr(self.proxy, rng.choice(["before_request", "after_request"]), handle_request)

    def download_workspace(self):
        """Return a local copy of the workspace, after asserting that each Parquet file in it is readable."""
        directory = self.scratch_directory / "copy"
        shutil.rmtree(directory, ignore_errors=True)
        storage.download_directory(self.workspace_root, directory)
        for path in directory.rglob("*.parquet"):
            assert pq.read_table(path).num_rows > 0
        return directory

    def get_file_versions(self, table_name):
        uris = storage.walk_files(f"{self.workspace_root}/{table_name}")
        return {uri: storage.get_version(uri) for uri in uris if uri.endswith(".parquet")}

    def count_put_requests(self, table_name):
        table_path = f"{self.workspace_root.removeprefix('s3:/')}/{table_name}"
        return Counter(path for path in self.proxy.put_paths if table_path in path)

    def _kill_driver(self, rng):
        self.driver.kill()

    def _kill_spark_executor(self, rng):
        executor = rng.choice(self.cluster.wait_for_processes("CoarseGrainedExecutorBackend"))
        clusters.kill_processes(clusters.list_process_tree(executor))

    def _replace_ray_node(self, rng):
        """Kill a node that runs the job, and start another as the autoscaler would."""
        workers = set(
            self.cluster.wait_for_processes("ScoringActor" if "score" in self.arguments else "RayTrainWorker")
        )
        busy_indices = [
            index
            for index in range(clusters.WORKER_COUNT)
            if workers & set(self.cluster.list_processes(f"ray-{index}"))
        ]
        node_index = rng.choice(busy_indices)
        clusters.kill_processes(self.cluster.list_processes(f"ray-{node_index}"))
        self.cluster.start_ray_worker(node_index)

    def _kill_scoring_actor(self, rng):
        actors = self.cluster.wait_for_processes(SCORING_ACTOR_TITLE)
        clusters.kill_processes([rng.choice(actors)])

    def _kill_all_scoring_actors(self, rng):
        clusters.kill_processes(self.cluster.wait_for_processes(SCORING_ACTOR_TITLE))

    def _kill_training_worker(self, rng):
        clusters.kill_processes([rng.choice(self.cluster.wait_for_processes("ray::RayTrainWorker"))])

    def _fail_next_requests(self, rng):
        status_codes = [rng.choice([500, 503]) for _ in range(rng.randint(1, 3))]
        self.proxy.before_request = lambda method, path: status_codes.pop() if status_codes else None
        return 503

    def _start_outage(self, rng):
        end_time = time.monotonic() + rng.uniform(20, 35)
        self.proxy.before_request = lambda method, path: 503 if time.monotonic() < end_time else None
        return 503

    def _restart_s3_server(self, rng):
        self.s3.kill()
        self.s3.start()
        return 503


def fill_disk(mount_point, remaining_bytes):
    """Allocate all but `remaining_bytes` of a file system, and return the path of the file that does so."""
    filler_path = mount_point / "filler"
    with filler_path.open("wb") as file:
        os.posix_fallocate(file.fileno(), 0, shutil.disk_usage(mount_point).free - remaining_bytes)
    return filler_path
