"""Option types and options that several subcommands share."""

import ast
from contextlib import suppress
from pathlib import Path
from typing import Any

import click

FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
NEW_FILE = click.Path(dir_okay=False, path_type=Path)
DIRECTORY = click.Path(exists=True, file_okay=False, path_type=Path)
NEW_DIRECTORY = click.Path(file_okay=False, path_type=Path)
SEED = click.IntRange(0, (1 << 60) - 1)
PORT = click.IntRange(0, 65535)
DEVICE = click.Choice(["auto", "cpu", "cuda"])


class Count(click.IntRange):
    """A positive integer, which may be written in scientific notation, such as 1e6."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        with suppress(ValueError):
            if isinstance(value, str) and not value.isdecimal() and float(value).is_integer():
                value = int(float(value))
        return super().convert(value, param, ctx)


COUNT = Count(min=1)


class Assignment(click.ParamType):
    """KEY=VALUE, where the value is TOML, a Python literal, or else plain text."""

    name = "key=value"

    def __init__(self, parses_value: bool) -> None:
        self.parses_value = parses_value

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> tuple[str, Any]:
        import tomllib

        key, separator, text = (part.strip() for part in value.partition("="))
        if not (key and separator):
            self.fail(f"{value!r} has no '='; write KEY=VALUE", param, ctx)
        if not self.parses_value:
            return key, text
        with suppress(tomllib.TOMLDecodeError):
            return key, tomllib.loads(f"value = {text}")["value"]
        with suppress(ValueError, SyntaxError, TypeError):
            return key, ast.literal_eval(text)
        return key, text


as_json = click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
device = click.option("--device", type=DEVICE, default="cpu", help="The device on which a local policy runs.")
wrappers = click.option(
    "--wrapper",
    "wrappers",
    metavar="MODULE:NAME",
    multiple=True,
    callback=lambda context, option, names: names or None,
    help="Wrap the environment. Repeat it for several, innermost first. [default: the run's]",
)
replay = click.option("--replay", type=NEW_FILE, help="Record to this .html page or .gif animation.")
state = click.option(
    "--state",
    type=Assignment(parses_value=False),
    multiple=True,
    metavar="IN=OUT",
    help="A recurrent state whose tensors are not named X_in and X_out.",
)


def env_settings(assignments: tuple[tuple[str, Any], ...]) -> dict[str, Any]:
    """Return `--set` assignments as environment settings. The prefix `env.` is optional."""
    return {key.removeprefix("env."): value for key, value in assignments}
