"""The command `broadsheet serve`."""

import signal
import threading
from typing import Annotated

import typer

from broadsheet.tasks import LOCAL_NEWS
from jobs.common.options import ModelArgument, NumericPrecisionOption, WorkspaceOption
from jobs.common.runner import JobReport, run_job
from jobs.common.server_options import LOOPBACK_HOSTS, HostOption, format_server_url, get_server_token


def run_command(
    model: ModelArgument,
    workspace: WorkspaceOption,
    host: HostOption = LOOPBACK_HOSTS[0],
    port: Annotated[int, typer.Option(metavar="PORT", min=1, max=65535, help="Listen on this TCP port.")] = 8000,
    queue: Annotated[
        int,
        typer.Option(metavar="N", min=1, help="Queue at most this many requests. Further requests get the status 503."),
    ] = 256,
    precision: NumericPrecisionOption = "auto",
) -> None:
    """Serve a local-news model over HTTP.

    The server scores the articles that are posted to /score, and runs until it is interrupted.
    """
    with run_job(as_json=False) as job:
        from broadsheet.workspace.workspace import Workspace
        from models.artifacts.directory import ModelDirectory

        token = get_server_token(host)
        model_uri = Workspace.open(workspace).resolve_model_uri(model)
        model_directory = ModelDirectory.open(model_uri).require_task(LOCAL_NEWS.name)
        from ray_app.local_news.serving import serve_model

        job.progress("Loading the model", 0, None)
        with serve_model(model_directory, host, port, token, precision, queue):
            stop_event = threading.Event()
            for signal_number in (signal.SIGINT, signal.SIGTERM):
                signal.signal(signal_number, lambda *_: stop_event.set())
            url = format_server_url(host, port)
            job.print_notice(f"Serving {model_directory.model_id}: POST articles to {url}/score, and see {url}/docs.")
            job.progress("Serving", 0, None)
            stop_event.wait()
        job.report = JobReport({}, ["Stopped."])
