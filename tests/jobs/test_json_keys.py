"""Pins the keys of each command's `--json` summary, which users' programs read.

`json_keys.json` holds the expected keys. The cluster tests cover `submit` and `node spark`, which need a cluster.
"""

import json
import shlex
from pathlib import Path

import pytest
import typer

from jobs.cli import app

EXPECTED_KEYS = json.loads(Path(__file__).with_name("json_keys.json").read_text())
CLUSTER_COMMANDS = {"submit", "node spark"}
AB_TEST_EVENTS = """user_id,variant,date,article_id,is_local,clicked
1,control,2024-03-01,a,yes,1
2,control,2024-03-02,b,no,0
3,treatment,2024-03-01,a,yes,1
4,treatment,2024-03-02,a,yes,0
"""


def list_key_paths(value, prefix=""):
    """Return the dotted path of each key in `value`, except keys that are data, such as the text of a warning."""
    if isinstance(value, list):
        return {path for item in value for path in list_key_paths(item, prefix)}
    paths = set()
    if isinstance(value, dict):
        for key in filter(str.isidentifier, value):
            paths |= {prefix + key, *list_key_paths(value[key], f"{prefix}{key}.")}
    return paths


def list_json_commands(group, prefix=""):
    """Yield the name of each command under `group` that has a `--json` option."""
    for name, subcommand in group.commands.items():
        if hasattr(subcommand, "commands"):
            yield from list_json_commands(subcommand, f"{name} ")
        elif any("--json" in parameter.opts for parameter in subcommand.params):
            yield prefix + name


def test_every_command_has_pinned_keys():
    names = set(list_json_commands(typer.main.get_command(app))) - CLUSTER_COMMANDS
    unpinned_names = {name for name in names if not any(line.startswith(name) for line in EXPECTED_KEYS)}
    assert unpinned_names == set()


@pytest.mark.long
@pytest.mark.usefixtures("spark", "ray_cluster")
def test_summaries_have_the_pinned_keys(tmp_path, monkeypatch, capsys):
    """The commands run in the order of `json_keys.json`, on the workspace that the first one creates."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("BROADSHEET_WORKSPACE", "demo")
    Path("events.csv").write_text(AB_TEST_EVENTS)
    actual_keys = {}
    for line in EXPECTED_KEYS:
        exit_status = app([*shlex.split(line), "--json"], standalone_mode=False)
        output = capsys.readouterr()
        assert not exit_status, output.err
        actual_keys[line] = sorted(list_key_paths(json.loads(output.out)))
    Path("json_keys.json").write_text(json.dumps(actual_keys, indent=2) + "\n")  # To copy after an intended change.
    assert actual_keys == EXPECTED_KEYS
