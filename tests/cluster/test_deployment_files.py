"""Checks the deployment files with the validators of Ray, botocore and Typer."""

import json
import re
import shlex
from collections import defaultdict
from pathlib import Path
from types import SimpleNamespace

import botocore.session
import pytest
import yaml
from botocore.validate import validate_parameters

from ray_app.cluster.capacity import Capacity
from tests.clusters import CONFIG, ROOT

# Ray's validator does not check the keys under `provider`.
PROVIDER_KEYS = {"aws": {"region", "cache_stopped_nodes", "use_internal_ips"}, "local": {"head_ip", "worker_ips"}}


def load_yaml(relative_path):
    return yaml.safe_load((ROOT / relative_path).read_text())


def parse_ray_start_options(command):
    from ray.scripts.scripts import start

    _, _, options = command.partition("ray start")
    return start.make_context("start", shlex.split(options)).params


@pytest.mark.parametrize("relative_path", ["cluster.yaml", "deploy/hosts.yaml"])
def test_ray_accepts_the_launcher_files_and_their_start_commands(relative_path):
    from ray.autoscaler._private.util import prepare_config, validate_config

    config = prepare_config(load_yaml(relative_path))
    validate_config(config)
    provider = load_yaml(relative_path)["provider"]
    assert set(provider) == {"type", *PROVIDER_KEYS[provider["type"]]}
    assert config["auth_mode"] == "token"
    assert config["head_setup_commands"] == []
    assert config["worker_setup_commands"] == []
    head_options = parse_ray_start_options(config["head_start_ray_commands"][-1])
    worker_options = parse_ray_start_options(config["worker_start_ray_commands"][-1])
    assert head_options["dashboard_host"] == "127.0.0.1"
    assert worker_options["address"] == f"$RAY_HEAD_IP:{head_options['port']}"


@pytest.mark.parametrize("name", CONFIG["available_node_types"])
def test_each_node_type_is_a_valid_ec2_request_with_the_templates_profile(name):
    node_type = CONFIG["available_node_types"][name]
    node_config = node_type["node_config"]
    ec2 = botocore.session.get_session().get_service_model("ec2")
    request_shape = ec2.operation_model("RunInstances").input_shape
    validate_parameters({**node_config, "MinCount": 1, "MaxCount": 1}, request_shape)
    assert node_config["InstanceType"] in request_shape.members["InstanceType"].enum
    assert node_config["ImageId"].startswith("ami-")

    resources = load_yaml("deploy/aws.yaml")["Resources"].values()
    profile_names = [resource["Properties"].get("InstanceProfileName") for resource in resources]
    assert node_config["IamInstanceProfile"]["Name"] in profile_names
    assert len(node_config["SecurityGroupIds"]) == 1

    should_be_spot = name not in ("head", "spark")
    assert ("InstanceMarketOptions" in node_config) == should_be_spot
    assert (node_type.get("min_workers") == 0) == should_be_spot


def test_each_spot_node_type_has_an_alternative_with_equal_resources():
    instance_types_by_resources = defaultdict(set)
    for node_type in CONFIG["available_node_types"].values():
        if "InstanceMarketOptions" in node_type["node_config"]:
            resources = frozenset(node_type["resources"].items())
            instance_types_by_resources[resources].add(node_type["node_config"]["InstanceType"])
    assert min(map(len, instance_types_by_resources.values())) >= 2


def test_the_head_of_a_host_list_gets_the_key_that_starts_the_workers():
    from ray.autoscaler._private.commands import _set_up_config_for_head_node
    from ray.autoscaler._private.util import prepare_config

    provider = SimpleNamespace(prepare_for_head_node=lambda config: config)
    config = prepare_config(load_yaml("deploy/hosts.yaml"))
    config, head_config_file = _set_up_config_for_head_node(
        config, provider, no_restart=False, map_head_auth_token=False
    )
    with head_config_file:
        head_config = json.loads(Path(head_config_file.name).read_text())
    assert head_config["auth"]["ssh_private_key"] in config["file_mounts"]


def test_only_ssh_is_open_and_not_to_every_address():
    template = load_yaml("deploy/aws.yaml")
    (rule,) = template["Resources"]["Group"]["Properties"]["SecurityGroupIngress"]
    assert (rule["FromPort"], rule["ToPort"]) == (22, 22)
    assert rule["CidrIp"] == {"Ref": "SshFrom"}
    allowed_pattern = template["Parameters"]["SshFrom"]["AllowedPattern"]
    assert re.fullmatch(allowed_pattern, "203.0.113.0/24")
    assert not re.fullmatch(allowed_pattern, "0.0.0.0/0")


def test_the_cluster_can_grow_to_64_gpus():
    assert Capacity.from_launcher_config(CONFIG).gpu_count == 64


def test_the_kubernetes_job_matches_the_installed_ray_and_command_line():
    import ray
    from typer.main import get_command

    from jobs.cli import app

    job_spec = load_yaml("deploy/rayjob.yaml")["spec"]
    assert job_spec["rayClusterSpec"]["rayVersion"] == ray.__version__
    assert job_spec["rayClusterSpec"]["authOptions"] == {"mode": "token"}
    _, command_name, *arguments = shlex.split(job_spec["entrypoint"])
    context = get_command(app).commands[command_name].make_context(command_name, arguments)
    assert context.params["model"] == "ads"
