import shutil
import subprocess

import pytest

from broadsheet import storage
from broadsheet.runtime.system import set_environment_variables
from jobs.cli import app
from tests import clusters, servers
from tests.cluster.faults import PAGES_PER_SHARD, SHARD_COUNT, TRAIN_ARGUMENTS
from tests.deliveries import build_alto, build_alto_block, build_coco_json, encode_image, write_files


@pytest.fixture(scope="module")
def proxy(s3):
    endpoint_variables = "AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3"
    with servers.S3Proxy(s3.port) as proxy, set_environment_variables(dict.fromkeys(endpoint_variables, proxy.url)):
        yield proxy


@pytest.fixture(scope="module")
def small_disk(tmp_path_factory):
    """The mount point of a 64 MB file system, or None if mounting is not permitted."""
    if not clusters.can_mount():
        yield None
        return
    mount_point = tmp_path_factory.mktemp("disk")
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=64m", "none", mount_point], check=True)
    yield mount_point
    subprocess.run(["umount", "--lazy", mount_point], check=True)


@pytest.fixture(scope="module")
def cluster(proxy, small_disk):
    """A cluster whose nodes have their own credentials and reach the S3 server through `proxy`."""
    with clusters.start_cluster() as cluster:
        yield cluster


@pytest.fixture(scope="module")
def source_uri(s3, tmp_path_factory):
    """A delivery on S3 with one issue in each of `SHARD_COUNT` years, so that each issue becomes a shard."""
    files = {}
    areas_by_image = {}
    for year in range(1900, 1900 + SHARD_COUNT):
        for page_number in range(1, PAGES_PER_SHARD + 1):
            stem = f"{year}-01-01/page-{page_number}"
            blocks = [
                build_alto_block(f"b{index}", f"{stem} {'buy' * index}", (90 * index, 500 * index, 400, 200))
                for index in range(4)
            ]
            files[f"{stem}.xml"] = build_alto(*blocks)
            files[f"{stem}.jpg"] = encode_image()
            areas_by_image[f"{stem}.jpg"] = [[0, 1000, 1000, 1000]]
    files["areas.json"] = build_coco_json(areas_by_image)
    directory = tmp_path_factory.mktemp("source")
    write_files(directory, files)
    s3.client.create_bucket(Bucket="source")
    storage.upload_directory(directory, "s3://source/post")
    return "s3://source/post"


@pytest.fixture(scope="module")
def expected_root(source_uri, ingest_pages, label_ads, random_model, tmp_path_factory):
    """The workspace after uninterrupted, embedded runs of ingest, label and score."""
    root = tmp_path_factory.mktemp("expected") / "workspace"
    areas_path = root.with_name("areas.json")
    ingest_pages(root, source_uri)
    storage.download_file(f"{source_uri}/areas.json", areas_path)
    label_ads(root, areas_path)
    shutil.copytree(random_model.uri, root / "models/random")
    run_embedded(root, "score", "random", "--precision", "fp32")
    return root


@pytest.fixture(scope="module")
def expected_model(expected_root):
    """Adds to `expected_root` the model of an uninterrupted run with one worker."""
    run_embedded(expected_root, "train", *TRAIN_ARGUMENTS)


def run_embedded(root, *arguments):
    exit_status = app([*map(str, arguments), "-w", str(root)], standalone_mode=False)
    assert not exit_status
