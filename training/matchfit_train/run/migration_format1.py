"""Migration of format 1, which supported only HFO's low-level actions and MiniGrid's cells.

It stored every setting, whether used or not. Its simulators had other fields, so its episodes in progress restart.
"""

from dataclasses import asdict, replace
from typing import Any

import torch

from matchfit.envs.adapters import make_adapter
from matchfit.envs.spaces.actions import ActionSpec
from matchfit.envs.spaces.observations import InputSpec
from matchfit_train.algorithms import ALGORITHMS
from matchfit_train.config.run_config import get_run_fields, select_active
from matchfit_train.config.settings import read_settings, validate_setting
from matchfit_train.encoders.hfo import HFOEncoder, HFOSettings
from matchfit_train.spaces import Spaces

Record = dict[str, Any]

_WEIGHT_PREFIXES = {  # By algorithm: format 1's prefix, and format 2's.
    "pddpg": {"": "actor."},
    "hppo": {"log_std": "head.log_std"},
    "grid": {"eye.": "encoder.parts.0.", "attention.": "memory.attention.", "lstm.": "memory.lstm."},
}


def migrate_config(record: Record) -> Record:
    """Return the configuration in the current format."""
    algorithm, settings = record["algorithm"], record["settings"]
    if algorithm == "pddpg":
        implied = {"shortcut": settings["geometry"]}
    elif algorithm == "hppo":
        implied = {"shortcut": True, "activation": "relu", "attention": False, "lstm": False}
        implied["initial_std"] = max(settings["initial_std"], 1e-3)
    else:
        implied = {"hidden": [64]}
    declared = get_run_fields(ALGORITHMS[algorithm], _make_spaces(algorithm))
    stored = settings | implied
    values = {key: validate_setting(key, field, stored.get(key, field.default)) for key, field in declared.items()}
    return record | {"settings": select_active(declared, values), "encoder": None}


def get_spaces(header: Record) -> Record:
    """Return a checkpoint's spaces in the current format."""
    return asdict(_make_spaces(header["recipe"]["algorithm"], tuple(header["obs_shape"]), header["actions"]))


def migrate_state(old: Record, header: Record) -> Record:
    """Return a checkpoint's state in format 2. `header` is already in the current format."""
    algorithm = header["config"]["algorithm"]
    prefixes = _WEIGHT_PREFIXES.get(algorithm, _WEIGHT_PREFIXES["grid"])
    state = old | {"network": {_replace_prefix(name, prefixes): weight for name, weight in old["network"].items()}}
    if "steps" not in old:  # A best checkpoint holds only the network.
        return state
    state["sampler"] = {
        "steps": old["steps"],
        "episodes": old["episodes"] | {"judged": True},
        "returns": {},
        "aids": {"Novelty": old.get("views", {})},
    }
    if algorithm != "pddpg":
        return state | {"optimiser": _migrate_optimizer(old["optimiser"], list(state["network"]))}
    state["actor_optimiser"] = _migrate_optimizer(old["actor_optimiser"], list(old["network"]))
    critic_names = [f"critic.{name}" for name in old["critic"]]
    state["critic_optimiser"] = _migrate_optimizer(old["critic_optimiser"], critic_names)
    ring = {"option" if name == "action" else name: column for name, column in old["replay"].items()}
    written, observations = ring.pop("written"), {"obs": _append_action_masks(ring.pop("encoded"), header)}
    ring["final"] = torch.full_like(ring["option"], -1)
    state["replay"] = {"written": written, "finals_written": 0, "obs": observations, "ring": ring, "finals": {}}
    return state


def _make_spaces(algorithm: str, obs_shape: tuple[int, ...] = (), action_count: int = 0) -> Spaces:
    if algorithm in ("hppo", "pddpg"):
        adapter = make_adapter("matchfit/HFO-v0")
        return replace(Spaces.from_adapter(adapter), inputs=(InputSpec("obs", "hfo", "float32", obs_shape),))
    view = InputSpec("obs", "cells", "uint8", obs_shape, ("image",))
    return Spaces((view,), ActionSpec("discrete", (), (action_count,), (0,)))


def _append_action_masks(encoded: torch.Tensor, header: Record) -> torch.Tensor:
    """Format 1 replayed observations without their action masks, which follow from the kickable flag."""
    from matchfit.hfo.player.features import KICKABLE

    (spec,) = Spaces.from_dict(header["spaces"]).inputs
    settings = read_settings(HFOSettings, header["config"]["settings"])
    encoder = HFOEncoder(spec, settings)
    examples = torch.zeros(2, *spec.shape)
    examples[1, KICKABLE] = 1
    masks = encoder.get_action_mask(encoder.prepare(examples))
    is_kickable = encoded[..., -1 if settings.geometry else KICKABLE] > 0
    return torch.cat([encoded, masks[is_kickable.long()]], -1)


def _replace_prefix(name: str, prefixes: dict[str, str]) -> str:
    return next((new + name.removeprefix(old) for old, new in prefixes.items() if name.startswith(old)), name)


def _migrate_optimizer(old: Record, weight_names: list[str]) -> Record:
    """torch's Adam indexes the weights in the module's order."""
    moments = {weight_names[index]: entry for index, entry in old["state"].items()}
    return {
        "steps": next((entry["step"] for entry in moments.values()), torch.zeros(())),
        "first": {name: entry["exp_avg"] for name, entry in moments.items()},
        "second": {name: entry["exp_avg_sq"] for name, entry in moments.items()},
    }
