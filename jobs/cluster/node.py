"""`broadsheet node`: the commands that set up the nodes of a cluster."""

from typing import Annotated, Literal

import typer

from jobs.common.options import JsonOption, OverridesArgument
from jobs.common.runner import JobReport, run_job


def start_spark_node(
    role: Annotated[Literal["master", "worker"], typer.Argument(help="The Spark daemon to start: master or worker.")],
    master: Annotated[str, typer.Argument(help="The host name or IP address at which workers reach the master.")],
    port: Annotated[int, typer.Option(metavar="PORT", help="The port of the master.")] = 7077,
    executor_cores: Annotated[
        int,
        typer.Option(
            metavar="N", min=1, help="Cores per executor, at most those of a worker. Only the master uses it."
        ),
    ] = 4,
    as_json: JsonOption = False,
) -> None:
    """Start a Spark standalone master or worker in the background, with authentication."""
    with run_job(as_json) as job:
        from spark_etl.standalone import start_daemon

        master_url = start_daemon(role, master, port, executor_cores)
        job.report = JobReport({"master": master_url}, [f"Started a {role} of {master_url}."])


def fetch_backbones(
    recipe: Annotated[str, typer.Argument(help="The name of a built-in recipe, or a YAML file.")],
    overrides: OverridesArgument = None,
    as_json: JsonOption = False,
) -> None:
    """Download a recipe's backbones into the Hugging Face cache, for nodes without internet access."""
    with run_job(as_json) as job:
        from huggingface_hub.constants import HF_HUB_CACHE

        from models.recipes.loader import load_recipe
        from models.registry import get_network_class

        config = load_recipe(recipe, overrides or []).network
        job.progress("Downloading", 0, None)
        get_network_class(config).create_for_training(config)
        config.download_preprocessing_models()
        lines = [
            f"The backbones are in {HF_HUB_CACHE}.",
            "Next: copy that directory to each node, and set HF_HUB_OFFLINE=1 there.",
        ]
        job.report = JobReport({"cache": HF_HUB_CACHE}, lines)
