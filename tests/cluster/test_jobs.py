"""Jobs on a multi-node cluster of real processes on loopback, with a real S3 server."""

import json
import shutil
import subprocess

import pytest

from broadsheet import storage
from broadsheet.local_news import synthetic
from tests import clusters
from tests.cluster import campaign
from tests.cluster.faults import TRAIN_ARGUMENTS, JobRun
from tests.deliveries import read_table_rows, write_files
from tests.s3_server import SECRET_KEY

SEED_COUNTS = {
    "ingest": {"driver": 3, "executor": 3, "errors": 2, "outage": 1, "restart": 2, "disk": 2},
    "score": {"driver": 4, "node": 3, "actor": 4, "writer": 3, "errors": 5, "outage": 1, "restart": 2, "disk": 3},
    "train": {"driver": 2, "node": 2, "rank": 3, "errors": 2, "outage": 1, "restart": 1, "disk": 1},
}
LONG_SUITE_CASE = ("score", "actor", 0)


def list_fault_cases():
    """Return the parameters (job, fault, seed), ordered by seed, so that a partial run covers every fault."""
    cases = [
        (job, fault, seed)
        for job, seed_counts in SEED_COUNTS.items()
        for fault, seed_count in seed_counts.items()
        for seed in range(seed_count)
    ]
    return [
        pytest.param(*case, marks=pytest.mark.long if case == LONG_SUITE_CASE else pytest.mark.faults)
        for case in sorted(cases, key=lambda case: case[2])
    ]


def read_cluster_logs(cluster):
    patterns = "ray/session_2*/logs/**/*.*", "spark-*/**/std*", "**/spark*/*.out", "tmp/*.log"
    paths = [path for pattern in patterns for path in cluster.home.glob(pattern) if path.is_file()]
    return b"".join(path.read_bytes() for path in paths) + cluster.fetch_job_records()


@pytest.mark.long
def test_submitted_jobs_give_the_embedded_predictions_and_log_no_secret(
    cluster, expected_root, source_uri, bucket, tmp_path
):
    workspace_uri = f"{bucket}/work space"
    model_uri = f"{bucket}/elsewhere/random"
    storage.upload_directory(expected_root / "models/random", model_uri)
    ingest_summary = cluster.submit("--", "broadsheet", "ingest", "pages", source_uri, "-w", workspace_uri, "--json")
    score_summary = cluster.submit("--", "score", model_uri, "--precision", "fp32", "-w", workspace_uri, "--json")

    actual_root = tmp_path / "copy"
    storage.download_directory(workspace_uri, actual_root)
    assert score_summary["boxes"] == ingest_summary["text_boxes"]
    assert score_summary["limited_by"] in ("decoding", "model")
    campaign.assert_same_predictions(actual_root, expected_root)
    assert not (actual_root / "locks").exists()
    for index in range(clusters.WORKER_COUNT):
        assert list(cluster.home.glob(f"spark-{index}/app-*/*/broadsheet-code.zip"))

    spark_secret = (cluster.home / ".broadsheet/spark/spark-defaults.conf").read_text().split()[3]
    logs = read_cluster_logs(cluster)
    leaked_secrets = [secret for secret in (SECRET_KEY, cluster.token, spark_secret) if secret.encode() in logs]
    assert leaked_secrets == []


@pytest.mark.long
def test_submit_exits_with_the_status_of_a_failed_job(cluster, bucket):
    result = cluster.submit("-w", bucket, "--", "score", "--no-such-option")
    assert result.returncode == 2
    assert "No such option" in result.stdout


@pytest.mark.long
def test_a_wrong_token_is_rejected(cluster):
    result = cluster.submit("--list", RAY_AUTH_TOKEN="0" * 64)
    assert result.returncode == 1
    assert "the token" in result.stderr


@pytest.mark.long
def test_local_files_are_uploaded_with_the_job(cluster, expected_root, bucket, tmp_path):
    unlabelled_root = shutil.copytree(expected_root, tmp_path / "unlabelled", ignore=shutil.ignore_patterns("truth"))
    storage.upload_directory(unlabelled_root, bucket)
    shutil.copy(expected_root.with_name("areas.json"), tmp_path)
    write_files(tmp_path, {"recipes/mine.yaml": "base: ads-tiny\ntraining: {batch_size: 4}"})
    submit_options = "-w", bucket, "--json", "--"
    cluster.submit(*submit_options, "label", "ads", "--areas", "areas.json", cwd=tmp_path)
    summary = cluster.submit(*submit_options, "train", "recipes/mine.yaml", "--max-steps", 2, cwd=tmp_path)

    storage.download_directory(bucket, tmp_path / "copy")
    assert campaign.read_sorted_rows(tmp_path / "copy", "truth") == campaign.read_sorted_rows(expected_root, "truth")
    assert summary["name"] == "mine"
    assert summary["steps"] == 2


@pytest.mark.long
def test_local_news_trains_on_two_nodes(cluster, bucket):
    """The encoder is frozen, so each node computes its own cache of hidden states."""
    synthetic.write_news_files(bucket)
    submit_options = "-w", f"{bucket}/workspace", "--json", "--"
    cluster.submit(*submit_options, "ingest", "articles", f"{bucket}/{synthetic.ARTICLES_FILE}")
    cluster.submit(*submit_options, "label", "local")
    train_options = "--workers", 2, "--max-steps", 5, "network.freeze=[text]"
    summary = cluster.submit(*submit_options, "train", "local-tiny", *train_options)
    assert summary["workers"] == 2
    assert summary["steps"] == 5
    assert list(storage.walk_files(f"{bucket}/workspace/scratch")) == []


@pytest.mark.long
def test_a_detached_job_is_listed_and_stopped(cluster, source_uri, bucket):
    job_id = cluster.submit("--detach", "--json", "-w", bucket, "--", "ingest", "pages", source_uri)["job"]
    assert cluster.submit("--stop", job_id, "--json")["stopped"]
    assert cluster.submit("--follow", job_id).returncode == 143
    last_job = cluster.submit("--list", "--json")["jobs"][-1]
    assert last_job["job"] == job_id
    assert last_job["status"] == "stopped"
    assert last_job["command"] == f"ingest pages {source_uri}"


@pytest.mark.long
def test_spark_submit_runs_a_job_only_with_the_secret(cluster, source_uri, expected_root, bucket, tmp_path):
    environment = cluster.build_driver_environment()
    command = ["spark-submit", "--master", environment["BROADSHEET_SPARK_MASTER"], clusters.ROOT / "jobs/__main__.py"]
    command += ["ingest", "pages", source_uri, "-w", f"{bucket}/workspace", "--json"]
    result = subprocess.run(command, env=environment, capture_output=True, text=True, cwd=tmp_path)
    summary = json.loads(result.stdout.splitlines()[-1])
    assert summary["text_boxes"] == len(read_table_rows(expected_root, "boxes"))

    environment_without_secret = {**environment, "SPARK_CONF_DIR": str(tmp_path)}
    assert subprocess.run(command, env=environment_without_secret, capture_output=True, cwd=tmp_path).returncode != 0


@pytest.mark.long
def test_a_job_that_the_cluster_cannot_run_fails_immediately(cluster, expected_root):
    head_only_root = cluster.home / "tmp/workspace"
    shutil.copytree(expected_root, head_only_root, ignore=shutil.ignore_patterns("labels"))
    expected_messages = {
        "train ads-tiny --workers 3": "maximum of 2 workers",
        "score random --gpus-per-worker 1": "maximum of 0 workers",
    }
    if clusters.can_mount():
        expected_messages["score random"] = "a worker cannot"
    for command_line, expected_message in expected_messages.items():
        result = cluster.submit("-w", head_only_root, "--", *command_line.split())
        assert result.returncode == 1, result.stdout
        assert expected_message in result.stdout


@pytest.mark.parametrize(("job", "fault", "seed"), list_fault_cases())
def test_a_fault_does_not_change_the_result(
    job, fault, seed, cluster, proxy, s3, source_uri, expected_root, small_disk, bucket, tmp_path, request
):
    if job == "train":
        request.getfixturevalue("expected_model")
    if fault == "disk" and not small_disk:
        pytest.skip("this fault needs permission to mount a small file system")
    workspace_root = f"{small_disk}/{job}-{seed}" if fault == "disk" else f"{bucket}/workspace"
    arguments_by_job = {
        "ingest": ["ingest", "pages", source_uri],
        "score": ["score", "random", "--precision", "fp32"],
        "train": ["train", *TRAIN_ARGUMENTS, "--workers", 2, f"deepspeed.zero_stage={2 * (seed % 2)}"],
    }
    campaign.upload_job_inputs(expected_root, workspace_root, job)
    job_run = JobRun(cluster, proxy, s3, workspace_root, arguments_by_job[job], tmp_path)
    needed_rerun = campaign.run_with_fault(job_run, job, fault, seed, expected_root, small_disk)
    request.node.user_properties.append(("rerun", needed_rerun))
    storage.delete_directory(workspace_root)
