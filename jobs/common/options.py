"""The options and arguments that several commands have."""

from datetime import datetime
from typing import Annotated, Literal

import typer

DATE_FORMATS = ["%Y-%m-%d"]
DEMO_COLLECTION = "synthetic-gazette"  # The collection of the synthetic pages on which `demo` trains a model.

WorkspaceOption = Annotated[
    str,
    typer.Option(
        "-w",
        "--workspace",
        metavar="WORKSPACE",
        envvar="BROADSHEET_WORKSPACE",
        help="The workspace: a directory or an s3:// URI.",
    ),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print the summary as JSON.")]
NoCacheOption = Annotated[
    bool, typer.Option("--no-cache", help="Decode every scan, and neither read nor write the workspace's page cache.")
]
ModelArgument = Annotated[
    str,
    typer.Argument(help="A model of the workspace, the pretrained ads-base, or the path or URI of a model directory."),
]
OverridesArgument = Annotated[
    list[str] | None,
    typer.Argument(metavar="KEY=VALUE", help="Overrides of the recipe's settings, such as training.epochs=2."),
]
NumericPrecisionOption = Annotated[
    Literal["auto", "fp32", "bf16", "fp16"],
    typer.Option(help="The floating-point precision. auto selects the lowest one that the hardware accelerates."),
]
ValidateFromOption = Annotated[
    datetime | None,
    typer.Option(
        metavar="YYYY-MM-DD",
        formats=DATE_FORMATS,
        help="Use data from this date onwards only for validation. For ads, the default is the latest fifth.",
    ),
]
