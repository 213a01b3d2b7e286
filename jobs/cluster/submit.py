"""`broadsheet submit`: runs a command on a Ray cluster, and follows, stops or lists such jobs."""

import argparse
import shlex
import sys
from typing import TYPE_CHECKING, Annotated

import typer

from broadsheet.errors import BroadsheetError
from broadsheet.runtime.secret_check import check_no_secrets
from jobs.common.formatting import format_table, sanitize_for_terminal
from jobs.common.options import JsonOption
from jobs.common.runner import JobReport, exit_with_error, run_job
from jobs.common.signals import handle_signals

if TYPE_CHECKING:
    from ray_app.cluster.job_client import JobClient

# Any other location is relative to the job's temporary working directory on the head node.
PERSISTENT_LOCATION_PREFIXES = ("s3://", "/")
INTERRUPTED_EXIT_CODE = 130


def submit_job(
    context: typer.Context,
    command: Annotated[
        list[str] | None, typer.Argument(metavar="-- COMMAND", help="The command to run, such as: score ads")
    ] = None,
    workspace: Annotated[
        str | None,
        typer.Option(
            "-w",
            "--workspace",
            metavar="WORKSPACE",
            envvar="BROADSHEET_WORKSPACE",
            help="The workspace, if COMMAND does not name one.",
        ),
    ] = None,
    address: Annotated[
        str, typer.Option(metavar="URL", envvar="RAY_API_SERVER_ADDRESS", help="The URL of the cluster's Ray Jobs API.")
    ] = "http://127.0.0.1:8265",
    detach: Annotated[bool, typer.Option("--detach", help="Print the job id and exit while the job runs.")] = False,
    follow: Annotated[str | None, typer.Option(metavar="JOB", help="Show a job's output until it ends.")] = None,
    stop: Annotated[str | None, typer.Option(metavar="JOB", help="Stop a running job.")] = None,
    list_jobs: Annotated[bool, typer.Option("--list", help="List the cluster's jobs.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Run a command on a Ray cluster.

    The job runs the code of this installation. `submit` shows the job's output and exits with its exit code.
    """
    arguments = list(command or [])
    if arguments[:1] == ["broadsheet"]:
        del arguments[0]
    follows_output = bool(follow or (arguments and not detach))
    # If the output is followed, the JSON summary is that of the remote command.
    with run_job(as_json and not follows_output) as job:
        if sum(map(bool, (arguments, follow, stop, list_jobs))) != 1:
            raise BroadsheetError("pass exactly one of -- COMMAND, --follow JOB, --stop JOB and --list")
        workspace_uri = ""
        if arguments:
            _validate_command(context, arguments)
            workspace_uri = _resolve_workspace(arguments, workspace)
        from ray_app.cluster.job_client import JobClient

        client = JobClient(address)
        if list_jobs:
            job.report = _build_job_list_report(client)
        elif stop:
            was_running = client.stop_job(stop)
            state = "is stopping" if was_running else "had already ended"
            job.report = JobReport({"stopped": was_running}, [f"{stop} {state}."])
        else:
            json_arguments = ["--json"] if as_json and follows_output else []
            job_id = follow or client.submit_job(arguments + json_arguments, workspace_uri)
            follow_command = shlex.join(["broadsheet", "submit", "--address", address, "--follow", job_id])
            lines = [] if follows_output else [f"Submitted {job_id}.", f"Next: {follow_command}"]
            job.report = JobReport({"job": job_id}, lines)
    if follows_output:
        with handle_signals([]):
            exit_code = _follow_job(client, job_id, follow_command, as_json or "--json" in arguments)
            raise typer.Exit(exit_code)


def _validate_command(context: typer.Context, arguments: list[str]) -> None:
    command_name, *command_arguments = arguments
    if command_name not in context.find_root().command.list_commands(context):  # type: ignore[attr-defined]
        raise BroadsheetError(f"broadsheet has no command {command_name}")
    if command_name == "export":
        _validate_export_output(context, command_arguments)


def _validate_export_output(context: typer.Context, arguments: list[str]) -> None:
    """Reject a relative OUT, which the job would write into its temporary working directory on the head node."""
    root = context.find_root()
    export_command = root.command.get_command(root, "export")  # type: ignore[attr-defined]
    output = export_command.make_context("export", arguments, resilient_parsing=True).params.get("out")
    if output and not output.startswith(PERSISTENT_LOCATION_PREFIXES):
        raise BroadsheetError(
            f"the relative output path {output} would be deleted with the job's working directory; "
            "pass an s3:// URI, or an absolute path that every node mounts"
        )


def _resolve_workspace(arguments: list[str], default_workspace: str | None) -> str:
    """Return the workspace that `arguments` name, or else `default_workspace`.

    Raises:
        BroadsheetError: If there is none, it is a relative path, or it or an argument contains a secret.
    """
    parser = argparse.ArgumentParser(add_help=False, exit_on_error=False, allow_abbrev=False)
    parser.add_argument("-w", "--workspace", default=default_workspace, nargs="?")
    options, _ = parser.parse_known_args(arguments)
    workspace = options.workspace
    if not workspace:
        raise BroadsheetError("no workspace is set; pass -w WORKSPACE")
    check_no_secrets([*arguments, workspace], "the command")
    if not workspace.startswith(PERSISTENT_LOCATION_PREFIXES):
        raise BroadsheetError(
            f"the relative workspace path {workspace} would be deleted with the job's working directory; "
            "pass an s3:// URI, or an absolute path that every node mounts"
        )
    return workspace


def _build_job_list_report(client: JobClient) -> JobReport:
    listings = client.list_jobs()
    rows = [[listing["job"], listing["status"], str(listing["started"]), listing["command"]] for listing in listings]
    return JobReport({"jobs": listings}, format_table(["Job", "Status", "Started", "Command"], rows))


def _follow_job(client: JobClient, job_id: str, follow_command: str, as_json: bool) -> int:
    """Print the job's output, and return its exit code. With `as_json`, only the JSON summary goes to stdout."""
    try:
        print(f"Following {job_id}. Ctrl-C leaves it running.", file=sys.stderr)
        for line in client.follow_output(job_id):
            stream = sys.stderr if as_json and not line.startswith("{") else sys.stdout
            print(sanitize_for_terminal(line), flush=True, file=stream)
        return client.get_exit_code(job_id)
    except KeyboardInterrupt:
        exit_with_error(
            f"the job is still running; follow it with `{follow_command}`, or stop it with --stop",
            INTERRUPTED_EXIT_CODE,
        )
    except BroadsheetError as error:
        exit_with_error(f"{error}; if the job is still running, follow it with `{follow_command}`")
