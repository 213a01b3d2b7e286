"""Seeded faults in the page cache and in the writes of one scoring worker, on a real S3 server."""

import multiprocessing
import os
import random
import shutil
import uuid
from dataclasses import dataclass
from itertools import count

import pytest

from broadsheet import storage
from broadsheet.workspace.workspace import Workspace
from tests.cluster import scoring_worker
from tests.deliveries import read_table_rows
from tests.page_shards import list_cache_files, write_scanned_pages

pytestmark = pytest.mark.faults

SHARD_COUNT = 4
PAGES_PER_SHARD = 2
SEED_COUNT = 4
WORKER_TIMEOUT_SECONDS = 120
WRITTEN_DIRECTORIES = "page_cache", "regions", "labels"
RESULT_TABLES = "labels", "regions"


@pytest.fixture(scope="module")
def input_root(tmp_path_factory):
    directory = tmp_path_factory.mktemp("inputs")
    workspace = Workspace(str(directory / "workspace"))
    for shard_index in range(SHARD_COUNT):
        seeds = range(shard_index * PAGES_PER_SHARD, (shard_index + 1) * PAGES_PER_SHARD)
        write_scanned_pages(workspace, directory, {f"page{seed}": seed for seed in seeds}, f"shard{shard_index}")
    return directory / "workspace"


@pytest.fixture(scope="module")
def expected_results(input_root):
    workspace = Workspace(str(shutil.copytree(input_root, input_root.with_name("expected"))))
    score_in_process(workspace)
    results = read_results(workspace, input_root.parent)
    assert len(results["regions"]) == 2 * SHARD_COUNT * PAGES_PER_SHARD
    return results


@pytest.fixture(scope="module")
def shared_bucket(s3):
    s3.client.create_bucket(Bucket="worker-faults")
    return "s3://worker-faults"


@pytest.fixture
def workspace(proxy, shared_bucket, input_root):
    root = f"{shared_bucket}/{uuid.uuid4().hex}"
    storage.upload_directory(input_root, root)
    return Workspace(root)


@pytest.fixture
def rng(request):
    return random.Random(request.node.name)


@pytest.fixture
def worker(proxy, workspace, rng):
    return FaultyWorker(proxy, workspace, rng)


@dataclass
class FaultyWorker:
    """A worker process that reaches `workspace` through `proxy`."""

    proxy: object
    workspace: Workspace
    rng: random.Random

    def run_with_fault(self, method, directory, inject_fault):
        """Call `inject_fault` before or after a random request to `directory`, and return the worker's exit status.

        If `inject_fault` returns an HTTP status, the worker receives that as the response.
        """
        request_numbers = count(1)
        self.fault_number = self.rng.randint(1, SHARD_COUNT - 1)

        def handle_request(request_method, path):
            is_match = request_method == method and f"/{directory}/" in path
            return inject_fault() if is_match and next(request_numbers) == self.fault_number else None

        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload([scoring_worker.__name__])
        arguments = dict(os.environ), self.workspace, self.workspace.issue_fencing_token()
        self.process = context.Process(target=scoring_worker.run_worker, args=arguments)
        setattr(self.proxy, self.rng.choice(["before_request", "after_request"]), handle_request)
        try:
            self.process.start()
            self.process.join(WORKER_TIMEOUT_SECONDS)
        finally:
            self.process.kill()
            self.proxy.before_request = self.proxy.after_request = lambda method, path: None
        assert next(request_numbers) > self.fault_number, "the worker ended before the fault"
        return self.process.exitcode

    def kill(self):
        self.process.kill()
        return 503

    def fail_next_requests(self):
        status_codes = self.rng.choices([500, 503], k=self.rng.randint(0, 3))
        self.proxy.before_request = lambda method, path: status_codes.pop() if status_codes else None
        return 503

    def replace_fencing_token(self):
        self.workspace.issue_fencing_token()


def score_in_process(workspace):
    return scoring_worker.score_pending_shards(workspace, workspace.issue_fencing_token())


def rescore_in_process(workspace):
    delete_results(workspace)
    return score_in_process(workspace)


def delete_results(workspace):
    for table_name in RESULT_TABLES:
        storage.delete_directory(workspace.get_uri(table_name))


def read_results(workspace, parent_directory):
    """Return the sorted rows of each of `RESULT_TABLES`. It fails on a partial file."""
    directory = parent_directory / uuid.uuid4().hex
    for table_name in RESULT_TABLES:
        storage.download_directory(workspace.get_uri(table_name), directory / table_name)
    return {name: sorted(tuple(row.values()) for row in read_table_rows(directory, name)) for name in RESULT_TABLES}


def list_label_files(workspace):
    return list(storage.walk_files(workspace.get_uri("labels")))


@pytest.mark.parametrize("seed", range(SEED_COUNT))
@pytest.mark.parametrize("directory", WRITTEN_DIRECTORIES)
def test_rerun_completes_the_work_of_a_killed_worker(worker, workspace, directory, seed, expected_results, tmp_path):
    assert worker.run_with_fault("PUT", directory, worker.kill) < 0
    written_shard_count = len(list_label_files(workspace))
    summary = score_in_process(workspace)
    assert summary.scored == len(expected_results["labels"]) * (SHARD_COUNT - written_shard_count) / SHARD_COUNT
    assert read_results(workspace, tmp_path) == expected_results


@pytest.mark.parametrize("seed", range(SEED_COUNT))
@pytest.mark.parametrize("directory", WRITTEN_DIRECTORIES)
def test_worker_retries_a_failed_write(worker, workspace, directory, seed, expected_results, tmp_path):
    assert worker.run_with_fault("PUT", directory, worker.fail_next_requests) == 0
    assert len(list_cache_files(workspace)) == SHARD_COUNT
    assert read_results(workspace, tmp_path) == expected_results


@pytest.mark.parametrize("seed", range(SEED_COUNT))
@pytest.mark.parametrize("directory", WRITTEN_DIRECTORIES)
def test_stale_worker_commits_no_further_shard(worker, workspace, directory, seed, expected_results, tmp_path):
    assert worker.run_with_fault("PUT", directory, worker.replace_fencing_token) == 1
    assert len(list_label_files(workspace)) <= worker.fault_number
    score_in_process(workspace)
    assert read_results(workspace, tmp_path) == expected_results


@pytest.mark.parametrize("seed", range(SEED_COUNT))
@pytest.mark.parametrize("method", ["GET", "PUT"])
def test_refused_cache_request_does_not_fail_the_worker(worker, workspace, method, seed, expected_results, tmp_path):
    if method == "GET":
        score_in_process(workspace)
        delete_results(workspace)
    assert worker.run_with_fault(method, "page_cache", lambda: 403) == 0
    assert read_results(workspace, tmp_path) == expected_results


@pytest.mark.parametrize("seed", range(SEED_COUNT))
@pytest.mark.parametrize("damage", ["flipped-bit", "damaged-header", "truncated", "other-shard"])
def test_damaged_cache_file_is_rebuilt(workspace, rng, damage, seed, expected_results, tmp_path):
    score_in_process(workspace)
    uri, other_uri = rng.sample(list_cache_files(workspace), 2)
    content = bytearray(storage.read_file(other_uri if damage == "other-shard" else uri))
    offset = rng.randrange(64 if damage == "damaged-header" else len(content))
    if damage == "truncated":
        del content[offset:]
    elif damage != "other-shard":
        content[offset] ^= 1 << rng.randrange(8)
    storage.write_file(uri, bytes(content))

    assert rescore_in_process(workspace).cached_pages < SHARD_COUNT * PAGES_PER_SHARD
    assert read_results(workspace, tmp_path) == expected_results
    assert rescore_in_process(workspace).cached_pages == SHARD_COUNT * PAGES_PER_SHARD
