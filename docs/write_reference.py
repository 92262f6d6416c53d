"""Generates the pages in docs/reference from the code: `make docs`."""

import inspect
import json
import pkgutil
import re
from pathlib import Path

import click

from matchfit.cli import cli
from matchfit.envs.adapters import make_adapter
from matchfit_train.algorithms import ALGORITHMS
from matchfit_train.config.aliases import get_aliases
from matchfit_train.config.run_config import get_defaults
from matchfit_train.config.settings import describe_setting, get_fields, sort_keys
from matchfit_train.encoders import ENCODERS

DIRECTORY = Path(__file__).with_name("reference")
# Each group of algorithms, with runs that together have all of its settings. The first run gives the defaults.
SETTING_GROUPS = {
    "On-policy algorithms": [("ppo", "Pendulum-v1"), ("hppo", "matchfit/Platform-v0")],
    "Off-policy algorithms": [("pddpg", "matchfit/Platform-v0")],
    "MiniGrid": [("arppo", "matchfit/FourRooms-v1")],
    "HFO": [("hppo", "matchfit/HFO-v0")],
}
# Each public name, with the methods that are documented.
PUBLIC_NAMES = {
    "matchfit:load": (),
    "matchfit.policy.base:Policy": ("start",),
    "matchfit.policy.base:Players": ("step", "reset", "took"),
    "matchfit:evaluate": (),
    "matchfit:MatchfitError": (),
    "matchfit_train:train": (),
    "matchfit_train:export_sb3": (),
    "matchfit_train.algorithms:Algorithm": (),
    "matchfit_train.learners.base:Learner": ("build_network", "select_action", "learn", "get_components"),
    "matchfit_train.learners.on_policy:OnPolicyLearner": ("objective",),
    "matchfit_train.encoders.base:InputEncoder": ("prepare",),
}


def format_table(headings, rows):
    lines = [headings, ["---"] * len(headings), *rows]
    return "".join("| " + " | ".join(cell.replace("|", "\\|") for cell in line) + " |\n" for line in lines)


def iterate_commands(group, context):
    for name, command in group.commands.items():
        command_context = click.Context(command, context, name)
        if isinstance(command, click.Group):
            yield from iterate_commands(command, command_context)
            continue
        usage = " ".join([command_context.command_path, *command.collect_usage_pieces(command_context)])
        description = " ".join((command.help or "").replace("\b", "").split())
        options = [option for option in command.params if isinstance(option, click.Option) and not option.hidden]
        rows = [[f"`{flags}`", text] for flags, text in (option.get_help_record(command_context) for option in options)]
        table = format_table(["Option", "Description"], rows) if rows else ""
        yield f"## {command_context.command_path}\n\n`{usage}`\n\n{description}\n\n{table}".rstrip() + "\n"


def iterate_setting_tables():
    yield (
        "`matchfit list settings ALGO --env ENV` prints the settings of one run, with the default and its origin. The\n"
        "[preset files](../../training/matchfit_train/config/presets) hold the defaults for each kind of task. A name\n"
        'after "SB3" is Stable-Baselines3\'s name for the same quantity, and is accepted too.\n'
    )
    listed_keys = set()
    for title, runs in SETTING_GROUPS.items():
        rows = {}
        for algorithm, env in runs:
            declared, defaults = get_defaults(algorithm, make_adapter(env), "default")
            aliases = get_aliases(ALGORITHMS[algorithm].preset_sections, declared)
            for key in sort_keys([key for key in declared if key not in listed_keys]):
                row = [f"`{key}`", json.dumps(defaults[key].value), describe_setting(key, declared[key], aliases)]
                rows.setdefault(key, row)
        listed_keys |= rows.keys()
        headings = ["Setting", "Default for `{}` on {}".format(*runs[0]), "Description"]
        yield f"## {title}\n\n" + format_table(headings, rows.values())
    declared = get_fields(ENCODERS["image"].Settings)
    rows = [
        [f"`{key}`", json.dumps(field.default), describe_setting(key, field, {})] for key, field in declared.items()
    ]
    yield "## Image observations\n\n" + format_table(["Setting", "Default", "Description"], rows)


def format_docstring(name, value, level):
    """Return a Markdown section with the signature and docstring, in which each documented argument is a list item."""
    signature = ""
    if inspect.isfunction(value):
        parameters = [
            parameter for parameter in inspect.signature(value).parameters.values() if parameter.name != "self"
        ]
        signature = str(inspect.Signature([parameter.replace(annotation=parameter.empty) for parameter in parameters]))
    text = re.sub(r"\n {8}", " ", inspect.getdoc(value))
    text = re.sub(r"^(Args|Attributes):\n", "", text, flags=re.M)
    text = re.sub(r"^ {4}(\**\w+):", r"- `\1`:", text, flags=re.M)
    text = re.sub(r"^(Returns|Raises):\n {4}", r"\1: ", text, flags=re.M)
    return f"{'#' * level} `{name}{signature}`\n\n{text}\n"


def iterate_public_names():
    for name, method_names in PUBLIC_NAMES.items():
        value = pkgutil.resolve_name(name)
        yield format_docstring(name.replace(":", "."), value, level=2)
        for method_name in method_names:
            yield format_docstring(method_name, getattr(value, method_name), level=3)


def render_pages():
    """Return the text of each page, by path."""
    sections = {
        "commands": ("Commands", iterate_commands(cli, click.Context(cli, info_name="matchfit"))),
        "settings": ("Training settings", iterate_setting_tables()),
        "python": ("Python interface", iterate_public_names()),
    }
    return {
        DIRECTORY / f"{stem}.md": "\n".join([f"# {title}\n\n<!-- Generated by `make docs`. -->\n", *parts])
        for stem, (title, parts) in sections.items()
    }


if __name__ == "__main__":
    for path, text in render_pages().items():
        path.write_text(text, encoding="utf-8")
