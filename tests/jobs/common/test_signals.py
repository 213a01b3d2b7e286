import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pytest

from tests.conftest import EXECUTABLE

JOB_PROGRAM = """
import os, subprocess, sys, tempfile, time, typer
from jobs.common.runner import run_job

def main():
    with run_job(as_json=False) as job, tempfile.TemporaryDirectory():
        try:
            subprocess.Popen(["sleep", "60"], pass_fds=[os.dup(job.terminal.fileno())])  # Holds stderr open.
            os.kill(os.getpid(), int(sys.argv[1]))
            time.sleep(60)
        finally:
            os.kill(os.getpid(), int(sys.argv[1]))

try:
    main()
except typer.Exit as error:
    sys.exit(error.exit_code)
"""


@pytest.mark.parametrize("termination_signal", [signal.SIGTERM, signal.SIGHUP])
def test_termination_prints_one_line_and_leaves_no_files_or_processes(tmp_path, termination_signal):
    result = subprocess.run(
        [sys.executable, "-c", JOB_PROGRAM, str(termination_signal.value)],
        env=os.environ | {"TMPDIR": str(tmp_path)},
        preexec_fn=lambda: signal.signal(termination_signal, signal.SIG_DFL),  # The tests may run under nohup.
        capture_output=True,
        text=True,
        timeout=50,
    )
    assert result.stderr == f"error: terminated by {termination_signal.name}; run the same command again to resume\n"
    assert result.returncode == 128 + termination_signal
    assert list(tmp_path.iterdir()) == []


@pytest.mark.long
def test_sigterm_during_training_stops_ray_and_removes_temporary_directories(workspace):
    arguments = ["train", "ads-tiny", "training.epochs=1000", "training.patience=1000", "-w", workspace.root]
    with tempfile.TemporaryDirectory(dir="/tmp") as directory:  # Ray's socket paths must be short.
        environment = os.environ | {"TMPDIR": directory, "RAY_TMPDIR": directory}
        with subprocess.Popen([EXECUTABLE, *arguments], env=environment, stderr=subprocess.PIPE, text=True) as process:
            try:
                while process.poll() is None and not Path(workspace.get_uri("curves")).exists():
                    time.sleep(0.2)
            finally:
                process.terminate()
            _, stderr = process.communicate(timeout=120)
        assert stderr.endswith("error: terminated by SIGTERM; run the same command again to resume\n")
        assert process.returncode == 143
        assert [path.name for path in Path(directory).iterdir() if path.name.startswith(("bs", "broadsheet"))] == []
