import json
import shutil

import pytest

from broadsheet.errors import BroadsheetError
from models.ads.model_directory import AdsModelDirectory
from models.artifacts.directory import ModelDirectory
from models.artifacts.weights import load_network
from models.local_news.model_directory import LocalNewsModelDirectory


@pytest.fixture
def model_copy(random_model, tmp_path):
    return shutil.copytree(random_model.uri, tmp_path / "copy")


def test_open_returns_the_subclass_of_the_models_task(random_model, article_model):
    assert isinstance(ModelDirectory.open(random_model.uri), AdsModelDirectory)
    assert isinstance(ModelDirectory.open(article_model.uri), LocalNewsModelDirectory)


@pytest.mark.parametrize("file_name", ["weights.safetensors", "network.json"])
def test_error_names_a_corrupt_file(model_copy, file_name):
    path = model_copy / file_name
    path.write_bytes(path.read_bytes()[:-1])
    with pytest.raises(BroadsheetError, match=f"{file_name} is corrupt"):
        load_network(ModelDirectory.open(str(model_copy)))


@pytest.mark.parametrize("file_name", ["weights.safetensors", "network.json"])
def test_error_names_a_missing_file(model_copy, file_name):
    (model_copy / file_name).unlink()
    with pytest.raises(BroadsheetError, match=f"{file_name}: the file does not exist"):
        load_network(ModelDirectory.open(str(model_copy)))


@pytest.mark.parametrize(
    ("changes", "message"),
    [({"format": 5}, "has format 5"), ({"task": "weather"}, "expected a task in .*, got 'weather'")],
)
def test_manifest_with_an_unsupported_value_is_rejected(model_copy, changes, message):
    manifest_path = model_copy / "model.json"
    manifest_path.write_text(json.dumps(json.loads(manifest_path.read_text()) | changes))
    with pytest.raises(BroadsheetError, match=message):
        ModelDirectory.open(str(model_copy))
