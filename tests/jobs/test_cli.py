import inspect
import re
import select
import socket
import subprocess
import sys

import pytest
import typer
from typer.testing import CliRunner

from jobs.cli import COMMAND_SECTIONS, app
from tests.deliveries import build_coco_json, get_modification_times, write_files


def test_help_imports_no_engine_and_no_task():
    program = "import sys, jobs.cli; jobs.cli.app(['train', '--help'], standalone_mode=False); print(*sys.modules)"
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True)
    tokens = set(result.stdout.split())
    assert "--max-steps" in tokens
    assert not tokens & {"ray", "pyspark", "torch", "deepspeed", "pyarrow"}
    assert not tokens & {"jobs.ads.summaries", "jobs.local_news.summaries"}


def test_help_lists_the_commands_in_groups_in_workflow_order():
    output = CliRunner().invoke(app, ["--help"]).output
    headings = re.findall(r"^(\S.*):$", output, re.MULTILINE)
    command_names = re.findall(r"^  ([a-z]+)  ", output, re.MULTILINE)
    workflow = ["ingest", "review", "label", "train", "evaluate", "score", "export"]
    assert headings == ["Options", *COMMAND_SECTIONS]
    assert sorted(command_names) == sorted(typer.main.get_command(app).commands)
    assert [name for name in command_names if name in workflow] == workflow


@pytest.mark.parametrize("group_path", [[], ["ingest"], ["label"], ["node"]], ids=str)
def test_help_shows_each_description_in_full(group_path):
    group = typer.main.get_command(app)
    for name in group_path:
        group = group.commands[name]
    # Whitespace is removed, because a line may be wrapped at a hyphen.
    output = "".join(CliRunner().invoke(app, [*group_path, "--help"]).output.split())
    for command in group.commands.values():
        first_paragraph = inspect.cleandoc(command.help).partition("\n\n")[0]
        assert "".join(first_paragraph.split()) in output


def iter_command_paths(command, path=()):
    if hasattr(command, "commands"):
        for name, subcommand in command.commands.items():
            yield from iter_command_paths(subcommand, (*path, name))
    else:
        yield path


def test_help_shows_metavars_and_no_python_types():
    root_command = typer.main.get_command(app)
    for path in iter_command_paths(root_command):
        output = CliRunner().invoke(app, [*path, "--help"]).output
        usage = output.partition("\n\n")[0]
        assert "{" not in usage, path
        assert not re.search(r"<(str|int|float|list|path|%Y)|x[<>]=", output), path


@pytest.mark.parametrize(
    ("command_line", "expected_usage"),
    [
        ("export", "export [OPTIONS] MODEL OUT"),
        ("train", "train [OPTIONS] RECIPE [KEY=VALUE]..."),
        ("ingest pages", "ingest pages [OPTIONS] SOURCE..."),
    ],
)
def test_usage_marks_optional_and_repeated_arguments(command_line, expected_usage):
    output = CliRunner().invoke(app, [*command_line.split(), "--help"]).output
    assert output.splitlines()[0].endswith(expected_usage)


@pytest.fixture
def idle_server(monkeypatch):
    """A listening socket that is the default address of S3 and Ray Jobs. It never accepts a connection."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        for variable in ("AWS_ENDPOINT_URL", "RAY_API_SERVER_ADDRESS"):
            monkeypatch.setenv(variable, f"http://127.0.0.1:{server.getsockname()[1]}")
        yield server


@pytest.mark.parametrize(
    ("command_line", "expected_message"),
    [
        ("ingest pages nowhere -w new", "the source nowhere does not exist"),
        ("ingest pages empty -w new", "the source empty is empty"),
        ("ingest pages http://SERVER/scans -w new", "neither a path nor an s3:// URI"),
        ("ingest pages empty --pattern {year} -w new", "must have all of {year}, {month} and {day}"),
        ("label ads -w nowhere", "nowhere is not a workspace"),
        ("label ads --areas nothing.json -w workspace", "nothing.json: the file does not exist"),
        ("train ads-tiny training.epoks=1 -w workspace", "did you mean training.epochs"),
        ("train ads-tiny --validate-from 2000-01-01 -w workspace", "no labelled page is dated on or after"),
        ("train ads-tiny --name ../up -w workspace", "cannot name a model"),
        ("score nothing -w workspace", "there is no model nothing"),
        ("train ads --validate-title Post -w workspace", "no labelled page has the title Post; there are: The Syn"),
        ("evaluate nothing --threshold 50 -w workspace", "the threshold must be between 0 and 1"),
        ("ingest articles empty -w new", "nor a directory of Parquet, CSV or JSON Lines files"),
        ("ingest clicks --gap 25 -w workspace", "--gap must be in (0, 1]"),
        ("label local --endpoint http://SERVER -w workspace", "need --translator"),
        ("train local-tiny -w workspace", "run `broadsheet label local` first"),
        ("serve nothing --host 0.0.0.0 -w workspace", "put a secret into BROADSHEET_TOKEN"),
        ("review --host 0.0.0.0 -w workspace", "put a secret into BROADSHEET_TOKEN"),
        ("submit -w workspace -- score ads", "would be deleted with the job"),
        ("submit -w s3://b -- label local --endpoint http://me:secret@SERVER", "a URL with a password or key"),
        ("submit -w s3://b -- export --per page ads out.csv", "relative output path out.csv would be deleted"),
        ("submit -w s3://b -- scroe ads", "has no command scroe"),
        ("demo -w workspace", "holds real pages"),
    ],
)
def test_invalid_arguments_print_one_error_line_and_change_nothing(
    run_command, workspace, idle_server, tmp_path, command_line, expected_message
):
    (tmp_path / "empty").mkdir()
    modification_times = get_modification_times(tmp_path)
    result = run_command(*command_line.replace("SERVER", f"127.0.0.1:{idle_server.getsockname()[1]}").split())
    servers_with_connections, _, _ = select.select([idle_server], [], [], 0)
    assert result.returncode == 1
    assert result.stdout == ""
    assert result.stderr.count("\n") == 1
    assert expected_message in result.stderr
    assert get_modification_times(tmp_path) == modification_times
    assert servers_with_connections == []


def test_training_pages_of_one_class_print_one_error_line(run_command, workspace, tmp_path, label_ads):
    ads_by_file_name = {f"1921-03-0{day}/page-{number}.jpg": [] for day in (7, 8) for number in (1, 2)}
    write_files(tmp_path, {"no-ads.json": build_coco_json(ads_by_file_name)})
    label_ads(workspace.root, tmp_path / "no-ads.json")
    modification_times = get_modification_times(tmp_path)
    result = run_command("train", "ads-tiny", "-w", "workspace")
    assert result.returncode == 1
    assert result.stderr.count("\n") == 1
    assert "the training pages before 1921-03-09 have only one class (0 ads" in result.stderr
    assert get_modification_times(tmp_path) == modification_times
