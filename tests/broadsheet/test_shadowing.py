import subprocess
import sys

import pytest

from tests.deliveries import write_files


@pytest.fixture(autouse=True)
def working_directory_on_import_path(monkeypatch):
    monkeypatch.delenv("PYTHONSAFEPATH", raising=False)  # A running Spark session sets it.


@pytest.mark.parametrize("path", ["models.py", "models/__init__.py"])
def test_importing_model_names_the_file_that_shadows_the_models_package(tmp_path, path):
    write_files(tmp_path, {path: ""})
    command = [sys.executable, "-c", "from broadsheet import Model"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert f"ImportError: {tmp_path / path} shadows Broadsheet's package 'models'" in result.stderr


@pytest.mark.long
def test_model_imports_beside_a_jobs_module_and_a_models_data_directory(tmp_path):
    write_files(tmp_path, {"jobs.py": "raise SystemExit(1)", "models/ads/model.json": "{}"})
    assert subprocess.run([sys.executable, "-c", "from broadsheet import Model"], cwd=tmp_path).returncode == 0
