"""The built wheel, installed outside the checkout, and the commands and the demo run from it."""

import re
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest
from PIL import Image

from broadsheet.runtime.code_bundle import PACKAGE_NAMES
from models.recipes.loader import load_recipe
from tests.deliveries import read_table_rows, write_files

CALL_LOG = "calls.txt"
AD_COLOR = (213, 94, 0)
LOOPBACK_ADDRESSES = {"127.0.0.1", "::1", "::ffff:127.0.0.1"}


@pytest.fixture(scope="module")
def install_prefix(tmp_path_factory, pytestconfig):
    """A virtual environment with the wheel. It uses this environment's dependencies, but not the checkout."""
    directory = tmp_path_factory.mktemp("wheel")
    prefix = directory / "environment"
    pip = [sys.executable, "-m", "pip", "--quiet"]
    subprocess.run([*pip, "wheel", "--no-deps", "--wheel-dir", directory, pytestconfig.rootpath], check=True)
    venv.create(prefix)
    subprocess.run([*pip, "--python", prefix, "install", "--no-deps", *directory.glob("*.whl")], check=True)
    (find_site_packages(prefix) / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    java_home = Path(sys.prefix, "jre")
    if java_home.is_dir():
        (prefix / "jre").symlink_to(java_home)
    return prefix


def find_site_packages(prefix):
    (site_packages,) = prefix.glob("lib/*/site-packages")
    return site_packages


def read_labels_by_box(root, table_name):
    return {row["box_id"]: row["label"] for row in read_table_rows(root, table_name)}


def test_the_wheel_contains_every_package_file_and_the_licences(install_prefix, pytestconfig):
    site_packages = find_site_packages(install_prefix)
    expected_paths = {
        path.relative_to(pytestconfig.rootpath)
        for package_name in PACKAGE_NAMES
        for path in (pytestconfig.rootpath / package_name).rglob("*.*")
        if "__pycache__" not in path.parts
    }
    assert [path for path in expected_paths if not (site_packages / path).exists()] == []
    assert {path.name for path in site_packages.glob("*.dist-info/licenses/*")} == {"LICENSE", "NOTICE"}


@pytest.mark.parametrize(
    ("library_name", "copyright_holder"),
    [
        ("openseadragon", "CodePlex Foundation"),
        ("part of openseadragon", "John Resig"),
        ("@recogito/annotorious-openseadragon", "Pelagios Network"),
        ("@pixi/core", "Mathew Groves"),
        ("colord", "Vlad Shilov"),
        ("svelte", "sveltejs"),
        ("dequal", "Luke Edwards"),
        ("earcut", "Mapbox"),
        ("qs", "Nathan LaFreniere"),
    ],
)
def test_the_wheel_contains_the_licence_of_each_bundled_library(install_prefix, library_name, copyright_holder):
    licence_path = find_site_packages(install_prefix) / "broadsheet/review/static/vendor/LICENSE.txt"
    sections = [section.partition("\n") for section in licence_path.read_text("utf-8").split("===== ")[1:]]
    licence_text = "".join(text for heading, _, text in sections if library_name in heading.split(", "))
    assert copyright_holder in licence_text
    assert "AS IS" in licence_text


def assert_ads_results(summary, root, recipe):
    validation_accuracy = summary["train"]["validation"]["accuracy"]
    assert validation_accuracy > 0.9
    predictions = read_labels_by_box(root, f"labels/{recipe}")
    assert len(predictions) == summary["score"]["boxes"]
    assert len(predictions) == summary["ingest"]["text_boxes"] + summary["ingest"]["image_boxes"]

    ground_truth = read_labels_by_box(root, "truth/ads")
    validation_ids = [box_id for box_id in ground_truth if summary["train"]["validate_from"] in box_id]
    accuracy = sum(predictions[box_id] == ground_truth[box_id] for box_id in validation_ids) / len(validation_ids)
    assert accuracy == pytest.approx(validation_accuracy, abs=0.01)
    assert accuracy == summary["evaluate"]["evaluation"]["models"][0]["groups"][0]["accuracy"]["value"]

    image_without_legend = Image.open(summary["picture"]).crop((0, 0, 900, 1260))
    assert AD_COLOR in {color for _, color in image_without_legend.getcolors(10**6)}


def assert_local_news_results(summary, root):
    assert summary["clicks"]["rating"]["verdicts"] == {"local": 12, "non_local": 10, "ambiguous": 0}
    label_quality = summary["label"]["groups"][0]
    assert label_quality["precision_after"] > label_quality["precision_before"]
    assert label_quality["recall_after"] > label_quality["recall_before"]
    assert len(read_table_rows(root, "labels/local-tiny")) == summary["articles"]["articles"]
    assert summary["evaluate"]["evaluation"]["models"][0]["mean_auc"] > 0.95


@pytest.fixture
def run_installed(run_command, install_prefix, tmp_path, monkeypatch):
    """A function that runs the wheel's command beside user modules that have the names of Broadsheet's packages.

    If strace is installed, it appends the command's network calls to `CALL_LOG`.
    """
    long_temporary_directory = tmp_path / ("scratch" * 10)  # Too long for the paths of Ray's Unix sockets.
    long_temporary_directory.mkdir()
    monkeypatch.setenv("TMPDIR", str(long_temporary_directory))
    user_module = "raise RuntimeError('a module of the user was imported')"
    write_files(tmp_path, dict.fromkeys(("models/__init__.py", "jobs.py", "broadsheet.py"), user_module))
    strace = shutil.which("strace")
    prefix = [strace, "-f", "--seccomp-bpf", "-e", "trace=connect,bind,sendto", "-A", "-o", CALL_LOG] if strace else []
    return lambda *arguments: run_command(
        *arguments, "--json", prefix=prefix, program=install_prefix / "bin/broadsheet"
    )


def assert_only_loopback_addresses(call_log_path):
    if not call_log_path.exists():
        pytest.skip("the commands ran, but checking their connections needs strace")
    addresses = set(re.findall(r'(?:inet_addr\(|AF_INET6, )"([^"]+)"', call_log_path.read_text()))
    assert "127.0.0.1" in addresses
    assert addresses <= LOOPBACK_ADDRESSES


def test_the_wheel_scores_with_ads_base_and_trains_on_loopback(run_installed, workspace, tmp_path):
    score_summary = run_installed("score", "ads-base", "-w", workspace.root)
    assert score_summary["boxes"] == len(read_table_rows(workspace.root, "boxes"))
    assert score_summary["regions"] > 0
    assert run_installed("export", "ads-base", "text.csv", "-w", workspace.root)["rows"] > 0
    assert run_installed("train", "ads-tiny", "--max-steps", 2, "-w", workspace.root)["steps"] == 2
    assert_only_loopback_addresses(tmp_path / CALL_LOG)


@pytest.mark.long
@pytest.mark.parametrize("recipe", ["ads-tiny", "ads"])
def test_the_demo_learns_on_loopback(run_installed, tmp_path, monkeypatch, recipe):
    if recipe == "ads":
        with monkeypatch.context() as online_environment:  # With the backbone cached, the demo needs no network.
            online_environment.delenv("HF_HUB_OFFLINE")
            program = f"import timm; timm.create_model({load_recipe(recipe).network.page!r}, pretrained=True)"
            subprocess.run([sys.executable, "-c", program], check=True)
    summary = run_installed("demo", "--recipe", recipe)
    assert_ads_results(summary, tmp_path / "demo", recipe)
    assert_local_news_results(summary["local"], tmp_path / "demo")
    assert_only_loopback_addresses(tmp_path / CALL_LOG)
