"""Declaration and validation of settings.

Each component declares its settings as a frozen dataclass whose fields are made by `setting`. A run stores all values
in one mapping, under the keys that users type.
"""

import sys
from collections.abc import Collection, Mapping
from dataclasses import Field, dataclass, field, fields
from typing import Annotated, Any, Literal, TypeVar, get_args, get_origin

import msgspec
import numpy as np

from matchfit.errors import MatchfitError, suggest_name

SettingValues = Mapping[str, Any]
SettingsClass = TypeVar("SettingsClass")

_COMMON_KEYS = (
    "schedule_steps", "envs", "rollout", "batch", "epochs", "updates", "rate", "actor_rate", "critic_rate", "gamma",
    "gae_lambda", "clip", "entropy", "replay", "learning_starts", "tau", "hidden", "lstm",
)  # fmt: skip
_LayerWidths = Annotated[list[Annotated[int, msgspec.Meta(ge=1)]], msgspec.Meta(min_length=1)]


def setting(
    default: Any,
    help: str,
    *,
    key: str | None = None,
    minimum: float = 0,
    maximum: float | None = None,
    requires: str = "",
    defines_network: bool = False,
) -> Any:
    """Declare a setting as a dataclass field.

    Args:
        default: The value where the preset has none, and for runs that predate the setting.
        help: The description in `matchfit list settings`.
        key: The name that users type, if it differs from the field's name.
        minimum: The lower bound of a number.
        maximum: The upper bound of a number.
        requires: The condition under which the setting has an effect, such as "attention or lstm" or "objective=ppo".
        defines_network: Whether the weights depend on it, in which case `--init-from` inherits its value.
    """
    metadata = {"help": help, "key": key, "minimum": minimum, "maximum": maximum, "requires": requires}
    return field(default=default, metadata=metadata | {"defines_network": defines_network})


def get_fields(*settings_classes: type) -> dict[str, Field]:
    """Return the fields of these classes by their setting keys."""
    return {
        declared.metadata["key"] or declared.name: declared
        for settings_class in settings_classes
        for declared in fields(settings_class)
    }


def read_settings(settings_class: type[SettingsClass], settings: SettingValues) -> SettingsClass:
    """Return an instance of `settings_class` with its values from `settings`. An absent key takes its default."""
    declared_fields = get_fields(settings_class).items()
    return settings_class(**{declared.name: settings[key] for key, declared in declared_fields if key in settings})


def is_active(declared: Field, settings: SettingValues) -> bool:
    """Return whether the field's `requires` condition holds."""
    conditions = [condition.partition("=") for condition in declared.metadata["requires"].split(" or ") if condition]
    is_met = (settings.get(key) == expected if expected else settings.get(key) for key, _, expected in conditions)
    return not conditions or any(is_met)


def sort_keys(keys: Collection[str]) -> list[str]:
    """Return `keys` with the most commonly changed settings first."""
    return list(dict.fromkeys([*(key for key in _COMMON_KEYS if key in keys), *keys]))


def describe_setting(key: str, declared: Field, aliases: Mapping[str, list[str]]) -> str:
    """Return the help text, with any choices, condition and Stable-Baselines3 name."""
    choices = f": {', '.join(get_args(declared.type))}" if get_origin(declared.type) is Literal else ""
    notes = [f"needs {condition}" for condition in filter(None, [declared.metadata["requires"]])]
    notes += [f"SB3: {alias}" for alias, keys in aliases.items() if key in keys][:1]
    return declared.metadata["help"] + choices + (f" ({'; '.join(notes)})" if notes else "")


def validate_setting(key: str, declared: Field, value: Any) -> Any:
    """Return `value` converted to the field's type, or raise an error that gives the valid values."""
    if get_origin(declared.type) is Literal:  # The command line parses `shaping=2015` as a number.
        return _convert_value(key, str(value), declared.type, suggest_name(str(value), get_args(declared.type)))
    if get_origin(declared.type) is tuple:
        return _convert_value(key, np.ravel(value), _LayerWidths, "give a list such as [256, 128]")
    if declared.type is bool:
        return _convert_value(key, value, bool, "give true or false")
    return validate_number(key, value, declared.type, declared.metadata["minimum"], declared.metadata["maximum"])


def validate_number(name: str, value: Any, number_type: Any, minimum: float, maximum: float | None = None) -> Any:
    """Return `value` as a finite `number_type` within the bounds."""
    limits = f"of {minimum} or more" if maximum is None else f"from {minimum} to {maximum}"
    largest = sys.maxsize if number_type is int else sys.float_info.max
    annotation = Annotated[number_type, msgspec.Meta(ge=minimum, le=largest if maximum is None else maximum)]
    return _convert_value(name, value, annotation, f"give a {'whole ' * (number_type is int)}number {limits}")


def _convert_value(name: str, value: Any, annotation: Any, remedy: str) -> Any:
    value = value.tolist() if isinstance(value, np.ndarray | np.generic) else value
    try:
        return msgspec.convert(value, annotation, strict=False)
    except msgspec.ValidationError:
        raise MatchfitError(f"{name} cannot be {value!r}; {remedy}") from None


@dataclass(frozen=True)
class NoSettings:
    pass


@dataclass(frozen=True)
class RunSettings:
    num_envs: int = setting(256, "The number of parallel environments", key="envs", minimum=1, maximum=65_536)
    rollout_length: int = setting(32, "The steps that each environment takes per iteration", key="rollout", minimum=1)
    gamma: float = setting(0.99, "The discount factor", maximum=1)
    schedule_steps: int = setting(
        4_000_000, "The length of all schedules, and of a run without --steps or --minutes", minimum=1
    )
    threads: int = setting(
        1, "The threads for torch and the HFO simulator; 0 is one per usable core, up to 8", maximum=1024
    )
