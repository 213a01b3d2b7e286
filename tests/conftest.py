import json
import os
import shutil
import subprocess
import sys
import uuid
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file

from broadsheet.ads import synthetic
from broadsheet.ads.ground_truth.area_reader import read_areas
from broadsheet.ads.ingest.sources import resolve_sources
from broadsheet.workspace.workspace import Workspace
from tests import s3_server

EXECUTABLE = Path(sys.executable).with_name("broadsheet")
USER_VARIABLES = (
    "AWS_PROFILE",
    "AWS_SESSION_TOKEN",
    "BROADSHEET_S3_OPTIONS",
    "BROADSHEET_S3_PROFILES",
    "BROADSHEET_SPARK_MASTER",
    "BROADSHEET_WORKSPACE",
    "RAY_ADDRESS",
    "RAY_API_SERVER_ADDRESS",
)
for variable in USER_VARIABLES:
    os.environ.pop(variable, None)
os.environ.update(AWS_EC2_METADATA_DISABLED="true", HF_HUB_OFFLINE="1")
os.environ["OMP_WAIT_POLICY"] = "passive"  # Two test processes share the cores.
os.environ["JAVA_TOOL_OPTIONS"] = "-XX:TieredStopAtLevel=1"  # Test jobs are too short to gain from the C2 compiler.


@pytest.fixture(scope="session")
def real_data_directory():
    directory = os.environ.get("BROADSHEET_TEST_DATA")
    if not directory:
        pytest.skip("BROADSHEET_TEST_DATA is not set to the directory of real newspaper data")
    return Path(directory).resolve()


@pytest.fixture(scope="session")
def s3(tmp_path_factory):
    with s3_server.run_s3_server(tmp_path_factory.mktemp("s3")) as server:
        yield server


@pytest.fixture
def bucket(s3):
    """The URI of a new, empty bucket."""
    bucket_name = f"test-{uuid.uuid4().hex[:12]}"
    s3.client.create_bucket(Bucket=bucket_name)
    return f"s3://{bucket_name}"


@pytest.fixture(scope="session")
def spark(s3):
    """The JVM's workers inherit its environment, so the S3 server's credentials must be set before it starts."""
    from spark_etl.session import open_spark_session

    with open_spark_session() as session:
        yield session


@pytest.fixture(scope="module")
def ray_cluster():
    """An embedded Ray cluster that all jobs of a test module share."""
    from ray_app.cluster import connection

    with connection.open_ray_cluster(spare_cpus=2):
        yield


@pytest.fixture
def run_command(tmp_path):
    """A function that runs `broadsheet` in `tmp_path` and returns the completed process.

    With `--json`, it asserts that the command succeeded and returns the parsed summary.
    """

    def run_broadsheet(*arguments, prefix=(), program=EXECUTABLE):
        result = subprocess.run([*prefix, program, *map(str, arguments)], cwd=tmp_path, capture_output=True, text=True)
        if "--json" not in arguments:
            return result
        assert result.returncode == 0, result.stderr
        return json.loads(result.stdout)

    return run_broadsheet


@pytest.fixture(scope="session")
def ingest_pages(spark):
    """A function that runs `ingest pages` in the shared Spark session and returns its summary."""
    from spark_etl.ads.ingest_pages import ingest_pages

    def run_ingest(root, *source_paths, collection=None, sample=None, **source_options):
        workspace = Workspace.open(str(root), allow_missing=True)
        sources = resolve_sources(workspace, list(map(str, source_paths)), collection, **source_options)
        return ingest_pages(workspace, sources, sample)

    return run_ingest


@pytest.fixture(scope="session")
def label_ads(spark):
    """A function that runs `label ads` in the shared Spark session and returns its summary."""
    from spark_etl.ads.label import label_ads

    def run_labelling(root, areas=None, from_delivery=False):
        area_file = read_areas(str(areas)) if areas else None
        return label_ads(Workspace.open(str(root)), area_file, str(areas or ""), from_delivery)

    return run_labelling


@pytest.fixture(scope="session")
def ingest_articles(spark):
    """A function that runs `ingest articles` in the shared Spark session and returns its summary."""
    from broadsheet.tabular.column_mapping import ReadOptions
    from spark_etl.local_news.ingest_articles import ingest_articles

    def run_ingest(root, *paths):
        workspace = Workspace.open(str(root), allow_missing=True)
        return ingest_articles(workspace, list(map(str, paths)), ReadOptions())

    return run_ingest


@pytest.fixture(scope="session")
def ingest_clicks(spark):
    """A function that runs `ingest clicks` in the shared Spark session and returns its summary."""
    from broadsheet.local_news.ground_truth.publisher_settings import RatingSettings
    from broadsheet.tabular.column_mapping import ReadOptions
    from spark_etl.local_news.ingest_clicks import ingest_clicks

    def run_ingest(root, *paths, **rating_settings):
        workspace = Workspace.open(str(root), allow_missing=True)
        return ingest_clicks(workspace, list(map(str, paths)), ReadOptions(), RatingSettings(**rating_settings))

    return run_ingest


@pytest.fixture(scope="session")
def synthetic_archive(tmp_path_factory):
    """The directory of a delivery with three issues of two pages each."""
    directory = tmp_path_factory.mktemp("archive") / "gazette"
    synthetic.write_archive(str(directory), issue_count=3, pages_per_issue=2)
    return directory


@pytest.fixture(scope="session")
def labelled_workspace_path(tmp_path_factory, synthetic_archive, ingest_pages, label_ads):
    """The ingested and labelled `synthetic_archive`. Tests must not modify it; `workspace` is a copy."""
    root = tmp_path_factory.mktemp("labelled") / "workspace"
    ingest_pages(root, synthetic_archive)
    label_ads(root, synthetic_archive / "areas.json")
    return root


@pytest.fixture
def workspace(labelled_workspace_path, tmp_path):
    return Workspace.open(str(shutil.copytree(labelled_workspace_path, tmp_path / "workspace")))


def create_untrained_model(directory, recipe, *overrides):
    """Save and return a model with seeded random weights, whose scores vary between rows."""
    import torch

    from models.artifacts.weights import save_network
    from models.core.inputs import serialize_tokenizer
    from models.recipes.loader import load_recipe
    from models.registry import get_network_class

    torch.manual_seed(0)
    config = load_recipe(recipe, overrides).network
    network, tokenizer = get_network_class(config).create_for_training(config)
    with torch.no_grad():
        for name, tensor in network.state_dict().items():
            if tensor.is_floating_point():
                tensor += torch.rand_like(tensor) if "running_var" in name else 0.05 * torch.randn_like(tensor)
    network.scale_logits(10 if config.kind == "kblab" else 2)
    model = save_network(network, serialize_tokenizer(tokenizer), directory)
    (directory / "trained_pages.json").write_text("[]")
    save_file({"marks": np.zeros(0, np.int64)}, directory / "trained_articles.safetensors")
    return model


@pytest.fixture(scope="session")
def small_ads_overrides():
    """Overrides that make the `ads` recipe fast and independent of a download."""
    return "network.page=test_efficientnet", "network.pretrained=false", "network.image_size=256", "network.members=2"


@pytest.fixture(scope="session")
def random_model(tmp_path_factory):
    return create_untrained_model(tmp_path_factory.mktemp("models") / "random", "ads-tiny")


@pytest.fixture(scope="session")
def context_model(tmp_path_factory, small_ads_overrides):
    return create_untrained_model(tmp_path_factory.mktemp("models") / "context", "ads", *small_ads_overrides)


@pytest.fixture(scope="session")
def detector_model(tmp_path_factory):
    overrides = "network.page=test_efficientnet", "network.pretrained=false", "network.image_size=128"
    return create_untrained_model(tmp_path_factory.mktemp("models") / "detector", "ads-base", *overrides)


@pytest.fixture(scope="session")
def article_model(tmp_path_factory):
    return create_untrained_model(tmp_path_factory.mktemp("models") / "article", "local-tiny")


@pytest.fixture(scope="session")
def download_model():
    """A function that downloads a Hugging Face model and returns its directory.

    It runs in a subprocess, so that the test process stays offline.
    """

    def download_snapshot(repository_id):
        call = f"snapshot_download({repository_id!r}, allow_patterns=['*.json', 'model.safetensors'])"
        program = f"import huggingface_hub; print(huggingface_hub.{call})"
        environment = {name: value for name, value in os.environ.items() if name != "HF_HUB_OFFLINE"}
        return subprocess.check_output([sys.executable, "-c", program], env=environment, text=True).strip()

    return download_snapshot
