"""`broadsheet review`."""

import socket
import threading
from contextlib import closing, suppress
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any

import typer

from broadsheet.errors import BroadsheetError
from broadsheet.review.address import DEFAULT_PORT
from broadsheet.runtime.system import create_server_socket
from broadsheet.tasks import ADS, LOCAL_NEWS
from jobs.common.formatting import format_next_command
from jobs.common.options import WorkspaceOption
from jobs.common.runner import JobReport, run_job
from jobs.common.server_options import LOOPBACK_HOSTS, HostOption, format_server_url, get_server_token

if TYPE_CHECKING:
    from broadsheet.workspace.workspace import Workspace


def run_command(
    workspace: WorkspaceOption,
    host: HostOption = LOOPBACK_HOSTS[0],
    port: Annotated[
        int, typer.Option(metavar="PORT", min=0, max=65535, help="The TCP port. 0 selects a free port.")
    ] = DEFAULT_PORT,
    allow_host: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="A DNS name that browsers use for this server. It needs BROADSHEET_TOKEN."),
    ] = None,
) -> None:
    """Label pages and articles in a browser.

    The app also displays each model's predictions. It runs until you press Ctrl-C.
    """
    with run_job(as_json=False) as job:
        from broadsheet.review.scan_renderer import ScanRenderer
        from broadsheet.workspace.schemas import PAGES_TABLE
        from broadsheet.workspace.workspace import Workspace

        hostnames = [host, *(allow_host or ())]
        tokens = [get_server_token(hostname) for hostname in hostnames]
        token = next(filter(None, tokens), None)
        opened_workspace = Workspace.open(workspace)
        # The renderer's processes start while this process imports the web framework.
        with create_server_socket(host, port) as server_socket, closing(ScanRenderer()) as scan_renderer:
            import uvicorn

            from broadsheet.review.access_control import AccessPolicy
            from broadsheet.review.app import STATIC_DIRECTORY, build_app, prefetch_first_page
            from broadsheet.review.service import ReviewService

            if not (STATIC_DIRECTORY / "vendor").is_dir():
                raise BroadsheetError(
                    "the app's JavaScript libraries are missing; install npm and reinstall Broadsheet"
                )
            # asyncio sets this option only on the sockets that it creates.
            server_socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            service = ReviewService(opened_workspace, partial(_read_training_set, opened_workspace))
            access_policy = AccessPolicy(token, [*hostnames, socket.gethostname()] if token else [])
            app = build_app(service, scan_renderer, access_policy)
            threading.Thread(target=prefetch_first_page, args=(service, scan_renderer), daemon=True).start()
            url = format_server_url(host, server_socket.getsockname()[1])
            access = (
                "It asks for the token as a password." if token else "No token is set, so any local user has access."
            )
            job.print_notice(f"Open {url} in a browser. {access} Ctrl-C stops the server.")
            config = uvicorn.Config(app, log_level="warning", ws="none", timeout_graceful_shutdown=5)
            with suppress(KeyboardInterrupt):
                uvicorn.Server(config).run([server_socket])
        next_task = ADS if opened_workspace.list_file_names(PAGES_TABLE) else LOCAL_NEWS
        job.report = JobReport({}, ["Stopped.", format_next_command(workspace, "label", next_task.name)])


def _read_training_set(workspace: Workspace, model_name: str) -> Any:
    from models.artifacts.predictions import open_predictions

    return open_predictions(workspace, model_name).read_training_set()
