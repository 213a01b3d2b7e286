"""A build hook that adds the review app's JavaScript libraries and their licences to the package. It needs npm."""

import json
import re
import shutil
import subprocess
import tarfile
import tempfile
from collections import defaultdict
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

VENDOR_DIRECTORY = "broadsheet/review/static/vendor"
OPENSEADRAGON_SOURCE = "openseadragon/build/openseadragon/openseadragon.js"
LIBRARY_FILES = (
    "openseadragon/build/openseadragon/openseadragon.min.js",
    "@annotorious/openseadragon/dist/annotorious-openseadragon.js",
    "@annotorious/openseadragon/dist/annotorious-openseadragon.css",
)


class JavaScriptBuildHook(BuildHookInterface):
    """Fills `VENDOR_DIRECTORY`. If npm fails, the package is built without the libraries, and a warning says so."""

    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        with tempfile.TemporaryDirectory() as temporary_directory:
            try:
                node_modules = _download_packages(Path(self.root, "package.json"), Path(temporary_directory))
            except (FileNotFoundError, subprocess.CalledProcessError) as error:
                self.app.display_warning(f"`broadsheet review` will not work, because npm failed: {error}")
                return
            vendor_directory = Path(self.root, VENDOR_DIRECTORY)
            vendor_directory.mkdir(exist_ok=True)
            (vendor_directory / "LICENSE.txt").write_text(_collect_licences(node_modules), "utf-8")
            for relative_path in LIBRARY_FILES:
                shutil.copyfile(node_modules / relative_path, vendor_directory / Path(relative_path).name)


def _download_packages(manifest_path: Path, directory: Path) -> Path:
    """Install the manifest's dependencies into `directory`, and return its `node_modules`.

    The packages under `onlyForLicences`, which NOTICE explains, are added without their dependencies.
    """
    shutil.copy(manifest_path, directory)
    _run_npm(directory, "install", "--no-audit", "--no-bin-links", "--legacy-peer-deps")
    node_modules = directory / "node_modules"
    licence_only_versions = json.loads(manifest_path.read_text())["onlyForLicences"]
    package_specs = [f"{name}@{version}" for name, version in licence_only_versions.items()]
    for package in _run_npm(directory, "pack", *package_specs):
        with tarfile.open(directory / package["filename"]) as archive:
            archive.extractall(directory, filter="data")
        package_directory = node_modules / package["name"]
        package_directory.parent.mkdir(exist_ok=True)
        (directory / "package").rename(package_directory)
    return node_modules


def _run_npm(directory: Path, *arguments: str) -> Any:
    return json.loads(subprocess.check_output(["npm", *arguments, "--json", "--ignore-scripts"], cwd=directory))


def _collect_licences(node_modules: Path) -> str:
    """Return each distinct licence text once, under the names of the packages that use it."""
    package_names_by_text = defaultdict(list)
    for path in sorted(node_modules.rglob("licen[cs]e*", case_sensitive=False)):
        if path.is_file() and path.with_name("package.json").exists():
            package_name = path.parent.relative_to(node_modules).as_posix()
            package_names_by_text[path.read_text("utf-8").strip()].append(package_name)
    # The minified OpenSeadragon lacks the notices of the third-party code that it includes.
    source = (node_modules / OPENSEADRAGON_SOURCE).read_text("utf-8")
    for comment in re.findall(r"/\*.*?\*/", source, re.DOTALL):
        if "Copyright" in comment and "CodePlex" not in comment:
            package_names_by_text[comment] = ["part of openseadragon"]
    return "\n".join(f"===== {', '.join(names)}\n\n{text}\n" for text, names in package_names_by_text.items())
