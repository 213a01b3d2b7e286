import shutil
from pathlib import Path

from models.artifacts.directory import ModelDirectory
from models.artifacts.publishing import publish_model, write_manifest
from models.artifacts.weights import load_network


def test_publishing_the_same_model_again_moves_nothing(random_model, tmp_path):
    uri = str(tmp_path / "models/ads")
    assert publish_model(Path(random_model.uri), uri) is None
    assert publish_model(Path(random_model.uri), uri) is None


def test_replaced_model_is_moved_and_remains_loadable(random_model, tmp_path):
    uri = str(tmp_path / "models/ads")
    publish_model(Path(random_model.uri), uri)
    new_directory = shutil.copytree(random_model.uri, tmp_path / "new")
    network_path = new_directory / "network.json"
    network_path.write_text(network_path.read_text() + "\n")
    new_model = write_manifest(new_directory, "ads")
    assert new_model.model_id != random_model.model_id

    previous_model = ModelDirectory.open(publish_model(new_directory, uri))
    assert ModelDirectory.open(uri).model_id == new_model.model_id
    assert previous_model.model_id == random_model.model_id
    assert load_network(previous_model).config == random_model.config


def test_optional_files_of_the_replaced_model_are_deleted(article_model, context_model, tmp_path):
    directory = tmp_path / "models/model"
    publish_model(Path(article_model.uri), str(directory))
    assert (directory / "tokenizer.json").exists()
    publish_model(Path(context_model.uri), str(directory))
    assert not (directory / "tokenizer.json").exists()
