import pytest

from broadsheet.errors import BroadsheetError
from broadsheet.storage.retries import VERIFIED_ENDPOINTS_VARIABLE
from ray_app.cluster import connection


@pytest.fixture
def set_joined_counts(tmp_path, monkeypatch):
    """A function that sets how many of two listed hosts have joined at each poll."""
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / connection.LAUNCHER_CONFIG_FILE).write_text("provider: {worker_ips: [host-a, host-b]}")
    monkeypatch.setattr(connection.time, "sleep", lambda seconds: None)

    def set_counts(*joined_counts):
        node_lists = iter([[{}] * (1 + joined_count) for joined_count in joined_counts])
        monkeypatch.setattr(connection.ray, "nodes", lambda: next(node_lists))

    return set_counts


def test_a_job_reports_the_hosts_that_it_waits_for(set_joined_counts):
    set_joined_counts(0, 1, 2)
    activities = []
    connection._wait_for_static_nodes(lambda activity, *counts: activities.append(activity))
    assert activities == [
        "Waiting for 2 of the cluster's 2 worker hosts",
        "Waiting for 1 of the cluster's 2 worker hosts",
    ]


def test_a_job_fails_if_no_host_joins(set_joined_counts, monkeypatch):
    monkeypatch.setattr(connection, "NODE_JOIN_TIMEOUT_SECONDS", 0)
    set_joined_counts(0)
    with pytest.raises(BroadsheetError, match="none of the hosts host-a, host-b joined"):
        connection._wait_for_static_nodes(connection.discard_progress)


@pytest.mark.parametrize("is_submitted", [False, True])
def test_only_the_driver_sets_the_verified_endpoints(monkeypatch, is_submitted):
    monkeypatch.setenv(VERIFIED_ENDPOINTS_VARIABLE, "digest")
    monkeypatch.setattr(connection.internals, "is_submitted_job", lambda: is_submitted)
    assert VERIFIED_ENDPOINTS_VARIABLE not in connection.build_runtime_env({})["env_vars"]
    assert connection._build_driver_env()["env_vars"][VERIFIED_ENDPOINTS_VARIABLE] == "digest"
