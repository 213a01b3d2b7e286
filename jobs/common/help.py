"""Formats the command lists, usage lines and parameter lists of `--help`."""

import inspect
import re
from typing import Any, override

from typer.core import TyperCommand, TyperGroup


class Command(TyperCommand):
    """Writes arguments in the conventional form, `MODEL [FILE]...`. Typer would write `{model} [files]...`."""

    @override
    def collect_usage_pieces(self, ctx: Any) -> list[str]:  # Typer does not export the types of its parameters.
        arguments = [parameter for parameter in self.params if parameter.param_type_name == "argument"]
        return ["[OPTIONS]", *map(_format_argument, arguments)]

    @override
    def format_options(self, ctx: Any, formatter: Any) -> None:
        for heading, kind in (("Arguments", "argument"), ("Options", "option")):
            parameters = [parameter for parameter in self.get_params(ctx) if parameter.param_type_name == kind]
            if parameters:
                with formatter.section(heading):
                    formatter.write_dl([describe_parameter(parameter, ctx) for parameter in parameters])


class CommandGroup(TyperGroup):
    """Lists each command with the whole first paragraph of its help. Typer would truncate it to one line."""

    def get_sections(self) -> dict[str, tuple[str, ...]]:
        """Return the command names under each heading, in the order in which `--help` lists them."""
        return {"Commands": tuple(self.commands)}

    @override
    def format_commands(self, ctx: Any, formatter: Any) -> None:  # Typer does not export these parameters' types.
        name_width = max(map(len, self.commands))
        for heading, names in self.get_sections().items():
            with formatter.section(heading):
                formatter.write_dl([(name.ljust(name_width), self._get_description(name)) for name in names])

    def _get_description(self, command_name: str) -> str:
        first_paragraph = inspect.cleandoc(self.commands[command_name].help or "").partition("\n\n")[0]
        return " ".join(first_paragraph.split())


def describe_parameter(parameter: Any, context: Any) -> tuple[str, str]:
    """Return the signature and the description of an option or an argument, with its range of values in words."""
    signature, description = parameter.get_help_record(context)
    if parameter.param_type_name == "argument":
        signature = _format_argument(parameter)
    description = re.sub(r"\bx>=([\d.]+)", r"at least \1", description)
    description = re.sub(r"([\d.]+)<=x<=([\d.]+)", r"\1 to \2", description)
    return signature, description


def _format_argument(argument: Any) -> str:
    name = argument.metavar or argument.name.upper()
    if not argument.required:
        name = f"[{name}]"
    return name if argument.nargs == 1 else f"{name}..."
