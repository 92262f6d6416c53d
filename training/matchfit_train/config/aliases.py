"""Translation of Stable-Baselines3's hyperparameter names to setting keys."""

import tomllib
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

from matchfit.errors import MatchfitError
from matchfit.tables import flatten_table
from matchfit_train.config.settings import SettingValues

_TABLE = tomllib.loads(Path(__file__).with_name("sb3_aliases.toml").read_text(encoding="utf-8"))


def get_aliases(sections: Sequence[str], declared_keys: Collection[str]) -> dict[str, list[str]]:
    """Return each alias that applies to a run, with the setting keys that it sets."""
    table = {alias: keys for alias, keys in _TABLE.items() if isinstance(keys, list)}
    for section in sections:
        table |= _TABLE.get(section, {})
    aliases = {alias: [key for key in keys if key in declared_keys] for alias, keys in table.items()}
    return {alias: keys for alias, keys in aliases.items() if keys}


def resolve_aliases(overrides: SettingValues, aliases: dict[str, list[str]]) -> dict[str, Any]:
    """Return `overrides` under setting keys. Two names for one setting must have the same value."""
    resolved: dict[str, Any] = {}
    source_names: dict[str, str] = {}
    for name, value in flatten_table(overrides).items():
        for key in aliases.get(name, [name]):
            if key in resolved and resolved[key] != value:
                raise MatchfitError(
                    f"{source_names[key]} = {resolved[key]} and {name} = {value} both set {key}; give only one"
                )
            resolved[key], source_names[key] = value, name
    return resolved
