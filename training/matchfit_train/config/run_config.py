"""The configuration of a run: everything that determines what it learns."""

import math
import tomllib
from collections.abc import Iterable
from dataclasses import Field, asdict, dataclass, fields
from pathlib import Path
from typing import Any, Self

from matchfit.envs.adapters.base import EnvAdapter
from matchfit.errors import MatchfitError, suggest_name
from matchfit.tables import expand_keys, flatten_table, merge_tables
from matchfit_train.algorithms import ALGORITHMS, Algorithm
from matchfit_train.config.aliases import get_aliases, resolve_aliases
from matchfit_train.config.presets import DEFAULT_PRESET, Default, read_preset, validate_named_preset
from matchfit_train.config.settings import RunSettings, SettingValues, get_fields, is_active, validate_setting
from matchfit_train.encoders import ENCODERS
from matchfit_train.run.selection import SelectionSettings
from matchfit_train.spaces import Spaces
from matchfit_train.wrappers import WRAPPERS
from matchfit_train.wrappers.randomization import OpponentSettings, RandomizationSettings

_FREE_KEYS = ("task_id", "settings.threads", "settings.checkpoint_every")  # These may change when a run resumes.
_DOMAIN_SETTINGS = {"hfo": (RandomizationSettings, OpponentSettings), "turn_based": (OpponentSettings,)}


class UnusedSettingError(MatchfitError):
    """No component of the run reads the setting `name`."""

    def __init__(self, name: str, message: str) -> None:
        super().__init__(message)
        self.name = name


@dataclass(frozen=True)
class RunConfig:
    """The resolved configuration, as run.json and every checkpoint store it."""

    algorithm: str
    env: str
    env_settings: dict[str, Any]
    preset: str
    seed: int
    settings: dict[str, Any]  # Only those that have an effect.
    encoder: str | None = None  # The class name of a custom encoder.
    against: list[str] | None = None  # Each entry is "league", or a policy's name and version.
    wrappers: list[str] | None = None
    action_mask: bool | None = None  # Whether the agent takes the environment's action mask.
    task_id: str | None = None  # Identifies the task, however `env` names it.

    @classmethod
    def resolve(
        cls,
        algorithm: str,
        adapter: EnvAdapter,
        preset: str,
        seed: int,
        overrides: SettingValues,
        encoder: str | None = None,
        inherited: SettingValues | None = None,
        for_gpu: bool = False,
    ) -> Self:
        """Apply the values `inherited` from an earlier run, and then the user's `overrides`, to the defaults."""
        declared, defaults = get_defaults(algorithm, adapter, preset, bool(encoder), for_gpu)
        overrides = adapter.factory.wrapper_settings | dict(overrides)
        aliases = get_aliases(ALGORITHMS[algorithm].preset_sections, declared)
        resolved = resolve_aliases(overrides, aliases)
        values = {key: default.value for key, default in defaults.items()} | dict(inherited or {}) | resolved
        values = {key: validate_setting(key, field, values[key]) for key, field in declared.items()}
        values = select_active(declared, values)
        run_name = f"{algorithm} on {adapter.factory.name}"
        for name in overrides:
            for key in resolve_aliases({name: overrides[name]}, aliases):
                if key not in declared:
                    remedy = suggest_name(key, [*declared, *aliases])
                    raise UnusedSettingError(name, f"{run_name} has no setting {key!r}; {remedy}")
                if key not in values:
                    condition = declared[key].metadata["requires"]
                    message = f"{name} has no effect on {run_name} without {condition}; set that too, or leave it out"
                    raise UnusedSettingError(name, message)
        ALGORITHMS[algorithm].learner.validate_settings(values)
        factory = adapter.factory
        return cls(
            algorithm, factory.name, factory.settings, preset, seed, values, encoder,
            wrappers=factory.wrapper_names or None, action_mask=adapter.actions.is_masked or None,
            task_id=factory.task_id,
        )  # fmt: skip

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_dict(cls, record: dict[str, Any]) -> Self:
        return cls(**{field.name: record[field.name] for field in fields(cls) if field.name in record})

    def list_differences(self, other: "RunConfig") -> list[str]:
        """Describe each difference that prevents this run from resuming as `other`."""
        actual, requested = flatten_table(self.to_dict()), flatten_table(other.to_dict())
        return [
            f"{key.removeprefix('settings.')} = {actual.get(key)}, not {requested.get(key)}"
            for key in actual | requested
            if actual.get(key) != requested.get(key) and key not in _FREE_KEYS
        ]


def get_defaults(
    algorithm_name: str, adapter: EnvAdapter, preset: str, has_custom_encoder: bool = False, for_gpu: bool = False
) -> tuple[dict[str, Field], dict[str, Default]]:
    """Return the fields that a run's components declare, and each one's default value with its origin.

    With `for_gpu`, each section of the preset is followed by its counterpart whose name ends in `_cuda`.
    """
    spaces = Spaces.from_adapter(adapter)
    algorithm = _find_algorithm(algorithm_name, adapter.factory.name, spaces)
    declared = get_run_fields(algorithm, spaces, has_custom_encoder)
    if preset != DEFAULT_PRESET:
        validate_named_preset(preset, algorithm_name)
    file_name = adapter.preset_name if preset == DEFAULT_PRESET else preset
    defaults = {key: Default(field.default, "built-in") for key, field in declared.items()}
    suffixes = ("", "_cuda") if for_gpu else ("",)
    sections = [section + suffix for section in ("run", *algorithm.preset_sections) for suffix in suffixes]
    defaults |= read_preset(file_name, sections, adapter.agent_count)
    defaults |= {key: Default(value, algorithm_name) for key, value in algorithm.settings.items()}
    match_count = max(1, defaults["envs"].value // adapter.agent_count)
    defaults["envs"] = defaults["envs"]._replace(value=match_count * adapter.agent_count)
    if adapter.fixed_num_envs:
        defaults |= _fit_to_env_count(defaults, adapter.fixed_num_envs)
    return declared, {key: defaults[key] for key in declared}


def _fit_to_env_count(defaults: dict[str, Default], num_envs: int) -> dict[str, Default]:
    """Return the defaults for exactly `num_envs` environments, with about the same data for each update."""
    ratio, origin = defaults["envs"].value / num_envs, f"the vector environment's {num_envs} rows"
    multiple = defaults["recurrence"].value if "recurrence" in defaults else 1
    rollout_length = multiple * math.ceil(ratio * defaults["rollout"].value / multiple)
    values = {"envs": num_envs, "rollout": rollout_length}
    if "updates" in defaults:
        values["updates"] = round(defaults["updates"].value * rollout_length / defaults["rollout"].value / ratio)
    return {key: Default(value, origin) for key, value in values.items()}


def get_run_fields(algorithm: Algorithm, spaces: Spaces, has_custom_encoder: bool = False) -> dict[str, Field]:
    """Return the fields of all components of a run, by setting key."""
    encoders = [] if has_custom_encoder else [ENCODERS[spec.modality] for spec in spaces.encoded_inputs]
    wrappers = [wrapper for wrapper in WRAPPERS if wrapper.supports_spaces(spaces)]
    return get_fields(
        RunSettings,
        *algorithm.learner.get_settings_classes(spaces),
        *(encoder.Settings for encoder in encoders),
        *(wrapper.Settings for wrapper in wrappers),
        *_DOMAIN_SETTINGS.get(spaces.domain, ()),
        SelectionSettings,
    )


def select_active(declared: dict[str, Field], settings: SettingValues) -> dict[str, Any]:
    """Return the settings that have an effect. A setting that requires an inactive one is inactive too."""
    active = {key: value for key, value in settings.items() if is_active(declared[key], settings)}
    return active if len(active) == len(settings) else select_active(declared, active)


def _find_algorithm(name: str, env_name: str, spaces: Spaces) -> Algorithm:
    if name not in ALGORITHMS:
        raise MatchfitError(f"there is no algorithm {name!r}; {suggest_name(name, ALGORITHMS)}")
    action_type = spaces.actions.type
    if action_type not in ALGORITHMS[name].action_types:
        supported = ", ".join(other for other, entry in ALGORITHMS.items() if action_type in entry.action_types)
        raise MatchfitError(
            f"{name} does not train on {env_name}, whose actions are {action_type.replace('_', '-')}; "
            f"choose from {supported}"
        )
    return ALGORITHMS[name]


def split_settings(overrides: SettingValues) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the training settings, and the environment's, which are given as `env.KEY` or in the table `env`."""
    training = {key: value for key, value in overrides.items() if key != "env" and not key.startswith("env.")}
    if not isinstance(table := overrides.get("env", {}), dict):
        raise MatchfitError(f"env must be a table of the environment's settings, got {table!r}; write env.KEY=VALUE")
    dotted = {key.removeprefix("env."): value for key, value in overrides.items() if key.startswith("env.")}
    return training, merge_tables(table, expand_keys(dotted))


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError as error:
        raise MatchfitError(f"{path} is not UTF-8 text; save it as UTF-8") from error
    except tomllib.TOMLDecodeError as error:
        raise MatchfitError(f"{path} is not valid TOML: {error}") from error


def read_overrides(config_path: Path | None, assignments: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    """Return the settings of a `--config` file, overridden by the `--set` assignments."""
    return (read_toml(config_path) if config_path else {}) | dict(assignments)
