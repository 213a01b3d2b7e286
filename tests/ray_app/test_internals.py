import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from unittest.mock import MagicMock

import pytest
import ray

from ray_app import internals


@pytest.mark.usefixtures("ray_cluster")
def test_embedded_cluster_has_its_own_session_directory():
    session_directory = Path(ray.get_runtime_context().worker.node.get_session_dir_path())
    assert session_directory.parent.name.startswith("bs")
    assert session_directory.parent != Path(tempfile.gettempdir(), "ray")


@pytest.mark.usefixtures("ray_cluster")
def test_generator_task_waits_until_its_results_are_read(tmp_path):
    @ray.remote(**internals.build_backpressure_options(max_queued_count=2))
    def generate_results():
        for index in range(10):
            (tmp_path / str(index)).touch()
            yield index

    results = generate_results.remote()
    assert ray.get(next(results)) == 0
    time.sleep(0.5)
    assert len(list(tmp_path.iterdir())) <= 4
    assert list(map(ray.get, results)) == list(range(1, 10))


def test_submitted_job_is_detected_from_rays_variable(monkeypatch):
    from ray.dashboard.modules.job.job_supervisor import RAY_JOB_CONFIG_JSON_ENV_VAR

    assert not internals.is_submitted_job()
    monkeypatch.setenv(RAY_JOB_CONFIG_JSON_ENV_VAR, "{}")
    assert internals.is_submitted_job()


def test_header_that_ray_writes_to_a_job_log_is_stripped(tmp_path, monkeypatch):
    from ray.dashboard.modules.job import job_supervisor

    monkeypatch.setattr(job_supervisor, "subprocess", MagicMock())
    monkeypatch.setattr(job_supervisor, "os", MagicMock())
    supervisor = MagicMock(_job_id="job-1", _entrypoint="python -m jobs status")
    log_path = tmp_path / "job.log"
    job_supervisor.JobSupervisor._exec_entrypoint(supervisor, {}, str(log_path))
    assert internals.strip_job_log_header(log_path.read_text() + "output\n", "job-1") == "output\n"


def test_worker_startup_timeout_is_distinguished_from_other_errors():
    from ray.train import ControllerError
    from ray.train.v2._internal.exceptions import WorkerGroupStartupTimeoutError

    assert internals.is_worker_startup_timeout(ControllerError(WorkerGroupStartupTimeoutError(2)))
    assert not internals.is_worker_startup_timeout(ControllerError(OSError()))
    assert not internals.is_worker_startup_timeout(OSError())


def test_replica_port_address_is_replaced_with_loopback(monkeypatch):
    """tests/jobs/local_news/test_serve.py checks the listening sockets of a running replica."""
    from ray.serve._private import replica

    monkeypatch.setattr(replica, "add_port_to_grpc_server", lambda server, address: address)
    internals.bind_replica_to_loopback()
    assert replica.add_port_to_grpc_server(None, "[::]:0") == "127.0.0.1:0"


def test_deepspeed_does_not_build_its_shared_memory_op():
    from deepspeed.comm.torch import build_shm_op

    internals.disable_deepspeed_op_builds()
    assert build_shm_op() is None


def test_deepspeed_skips_the_gradient_all_reduce_when_it_is_disabled():
    from deepspeed import DeepSpeedEngine

    engine = MagicMock(inside_no_sync_ctxt=False)
    engine.is_deepcompile_active.return_value = False
    engine.memory_breakdown.return_value = False
    DeepSpeedEngine._backward_epilogue(engine)
    engine.allreduce_gradients.assert_called_once()

    engine.reset_mock()
    internals.disable_gradient_averaging(engine)
    DeepSpeedEngine._backward_epilogue(engine)
    engine.allreduce_gradients.assert_not_called()


def test_trainer_shares_visible_gpus_among_workers(monkeypatch):
    from ray.train import ScalingConfig
    from ray.train.v2._internal.callbacks import accelerators

    share_devices = MagicMock()
    monkeypatch.setattr(accelerators, "_share_cuda_visible_devices", share_devices)
    backend_config = internals.create_trainer(print).backend_config
    callback = accelerators.AcceleratorSetupCallback(backend_config, ScalingConfig(num_workers=2, use_gpu=True))
    callback.before_init_train_context([])
    share_devices.assert_called_once()


def test_training_driver_does_not_import_torch():
    program = """
import sys
from ray_app import internals
from ray_app.training import driver, trainer
internals.create_trainer(print)
assert "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_every_ray_variable_that_is_set_occurs_in_rays_source():
    def find_variable_names(package_directory):
        sources = (path.read_bytes() for path in package_directory.rglob("*.py"))
        return {name for source in sources for name in re.findall(rb"RAY_[A-Z_]+", source)}

    used_names = find_variable_names(Path(internals.__file__).parent)
    assert used_names
    assert used_names - find_variable_names(Path(ray.__file__).parent) == set()
