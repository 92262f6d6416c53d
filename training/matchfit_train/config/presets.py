"""Reading the preset files, which hold the default settings for each kind of task."""

import tomllib
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from matchfit.errors import MatchfitError

DEFAULT_PRESET = "default"
_DIRECTORY = Path(__file__).with_name("presets")


class Default(NamedTuple):
    value: Any
    origin: str


@cache
def _read_file(name: str) -> dict[str, Any]:
    return tomllib.loads((_DIRECTORY / f"{name}.toml").read_text(encoding="utf-8"))


def validate_named_preset(preset: str, algorithm: str) -> None:
    """Raise unless `preset` names a file whose `algorithms` include `algorithm`."""
    names = [
        path.stem for path in _DIRECTORY.glob("*.toml") if algorithm in _read_file(path.stem).get("algorithms", ())
    ]
    if preset not in names:
        raise MatchfitError(
            f"{algorithm} has no preset {preset!r}; use {' or '.join([DEFAULT_PRESET, *sorted(names)])}"
        )


def read_preset(name: str, sections: Sequence[str], agent_count: int = 1) -> dict[str, Default]:
    """Return the values of the preset file `name`.

    Args:
        name: The file's stem. Its top-level key `extends` may name one file that it overrides.
        sections: The sections to read. A later section overrides an earlier one, in either file.
        agent_count: The number of agents that share an episode. Each agent's step counts as one step, so the keys in
            `multiplied_by_agents` and `divided_by_agents` are scaled by it.
    """
    file_names = [*filter(None, [_read_file(name).get("extends")]), name]
    defaults = {
        key: Default(value, f"{file_name}.toml [{section}]")
        for section in sections
        for file_name in file_names
        for key, value in _read_file(file_name).get(section, {}).items()
    }
    options = _read_file(file_names[0]) | _read_file(name)
    for key, (value, origin) in defaults.items() if agent_count > 1 else ():
        if key in options.get("multiplied_by_agents", ()):
            defaults[key] = Default(value * agent_count, f"{origin} × {agent_count} agents")
        elif key in options.get("divided_by_agents", ()):
            defaults[key] = Default(value / agent_count, f"{origin} ÷ {agent_count} agents")
    return defaults
