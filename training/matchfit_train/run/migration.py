"""Reading of run directories and checkpoints of any released format as the current format.

Format 3 differs from format 2 in the names and the grouping of a checkpoint's entries.
"""

import re
from pathlib import Path
from typing import Any

import torch

from matchfit.policy import runs
from matchfit_train.config.run_config import RunConfig
from matchfit_train.gridworld import OBJECT_TYPES
from matchfit_train.networks.odometry import POSE_INPUT
from matchfit_train.run import migration_format1 as format1
from matchfit_train.run.checkpoints import read_checkpoint
from matchfit_train.spaces import AUXILIARY_TARGET, GLOBAL_STATE

Record = dict[str, Any]

# Each table maps format 2's names to format 3's.
_WEIGHT_PATTERNS = {
    r"^(encoder\.(?:parts\.\d+|cells))\.normaliser\.": r"\1.normalizer.",
    r"^encoder\.place_weights$": "encoder.position_weights",
    r"^memory\.attention\.place$": "core.attention.position_bias",
    r"^memory\.": "core.",
}
_STATE_NAMES = {
    "optimiser": "optimizer", "actor_optimiser": "actor_optimizer", "critic_optimiser": "critic_optimizer",
    "random": "rng", "cuda_random": "cuda_rng", "rate_share": "learning_rate_factor",
}  # fmt: skip
_EPISODE_NAMES = {
    "numbers": "episode_ids", "begun": "started_count", "counted": "next_ordered_id", "waiting": "pending",
    "recent": "by_start", "wins": "success_count", "judged": "reports_success",
}  # fmt: skip
_EXPLORATION_NAMES = {
    "seen": "visited", "episodes": "episode_counts", "stale": "idle_steps", "place": "position_hash",
    "clear": "can_advance",
}  # fmt: skip
_RETURN_NAMES = {"discounted": "returns", "squares": "sum_of_squares", "largest": "max_abs_reward"}
_RING_NAMES = {"final": "final_index", "monte_carlo": "monte_carlo_return"}
_SIMULATOR_NAMES = {
    "streams": "rng_states", "bodies": "objects", "tracks": "trackers", "opponents": "opponent_indices",
    "wins": "win_rates",
}  # fmt: skip
_INPUT_NAMES = {"kind": "modality", "groups": "team_sizes"}
_ACTION_NAMES = {"kind": "type", "owned": "parameter_mask", "angles": "angle_indices"}
_TYPE_NAMES = {"hfo_keeper": "hfo_goalie", "parameterised": "parameterized"}


def read_config(directory: Path) -> RunConfig:
    record = runs.read_run(directory)
    return RunConfig.from_dict(_migrate_config(record, record["format"]))


def read_header(path: Path) -> Record:
    return _migrate_header(runs.read_checkpoint_header(path))


def load_checkpoint(path: Path) -> tuple[Record, Record]:
    header, state = read_checkpoint(path)
    header = _migrate_header(header)
    if header["format"] == 1:
        state = format1.migrate_state(state, header)
    return header, _migrate_state(state, header) if header["format"] <= 2 else state


def _rename_keys(record: Record, names: dict[str, str]) -> Record:
    return {names.get(key, key): value for key, value in record.items()}


def _migrate_config(record: Record, version: int) -> Record:
    return format1.migrate_config(record) if version == 1 else record


def _migrate_header(header: Record) -> Record:
    if header["format"] > 2:
        return header
    config = _migrate_config(header["recipe"], header["format"])
    if header["format"] == 1:
        return header | {"config": config, "spaces": format1.get_spaces(header), "selection": {}}

    def rename_spec(spec: Record, names: dict[str, str]) -> Record:
        return _rename_keys(spec | {"kind": _TYPE_NAMES.get(spec["kind"], spec["kind"])}, names)

    spaces = {
        "inputs": [rename_spec(spec, _INPUT_NAMES) for spec in header["spaces"]["inputs"]],
        "actions": rename_spec(header["spaces"]["actions"], _ACTION_NAMES),
        "global_state_size": header["spaces"].get("whole", 0),
        "domain": "hfo" if header["spaces"].get("whole") else "",
    }
    return header | {"config": config, "spaces": spaces}


def _rename_weights(weights: Record) -> Record:
    for pattern, replacement in _WEIGHT_PATTERNS.items():
        weights = {re.sub(pattern, replacement, name): tensor for name, tensor in weights.items()}
    return weights


def _migrate_state(old: Record, header: Record) -> Record:
    state = _rename_keys({"rate_share": 1.0} | old, _STATE_NAMES)
    for name in state.keys() & {"network", "average"}:
        state[name] = _rename_weights(state[name])
    if "sampler" not in old:  # A best checkpoint holds only the network.
        return {"network": state["network"]}
    for name in state.keys() & {"optimizer", "actor_optimizer", "critic_optimizer"}:
        state[name] |= {moment: _rename_weights(state[name][moment]) for moment in ("first", "second")}
    settings, steps = header["config"]["settings"], header["steps"]
    state["average_count"] = torch.tensor(steps // (settings["envs"] * settings["rollout"]))
    state["collector"] = _migrate_sampler(old)
    if "replay" in old:
        state["replay"] = _migrate_replay(old["replay"])
    if "unlearnt" in old:
        converged_at = old["sampler"]["episodes"]["converged_at"]
        progress = [steps, steps / settings["schedule_steps"], steps / converged_at if converged_at else 0.0]
        state["pending"] = {"batch": _migrate_batch(old["unlearnt"], settings), "progress": progress}
    return state


def _migrate_sampler(old: Record) -> Record:
    sampler = old["sampler"]
    episodes = _rename_keys(sampler["episodes"], _EPISODE_NAMES)
    episodes |= {"by_end": episodes["by_start"], "finished_count": episodes["next_ordered_id"]}
    exploration = _rename_keys(sampler["aids"].get("Novelty", {}), _EXPLORATION_NAMES)
    if exploration:  # Format 2 has one bit for each object type.
        exploration["recall"] = torch.from_numpy(exploration["objects"][..., None] >> OBJECT_TYPES & 1)
    returns = _rename_keys(sampler["returns"], _RETURN_NAMES)
    returns |= {"returns": torch.from_numpy(returns["returns"])} if returns else {}
    collector = {"steps": sampler["steps"], "episodes": episodes}
    collector["wrappers"] = {"GridExploration": exploration, "RewardNormalizer": returns}
    if "envs" in sampler:
        collector["env"] = {
            re.sub(r"^\w+", lambda match: _SIMULATOR_NAMES.get(match[0], match[0]), name): array
            for name, array in sampler["envs"].items()
        }
        collector["observation"] = {name: torch.from_numpy(array) for name, array in sampler["obs"].items()}
        collector["state"] = old.get("state", {})
        collector["is_first"] = old.get("starts", torch.from_numpy(episodes["lengths"] == 0))
    return collector


def _migrate_replay(replay: Record) -> Record:
    outcomes = _rename_keys(replay["ring"], _RING_NAMES)
    return {
        "written_count": replay["written"],
        "final_count": replay["finals_written"],
        "observations": replay["obs"],
        "fields": {"action_type": outcomes.pop("option"), "action": outcomes.pop("decided")},
        "outcomes": outcomes,
        "final_observations": replay["finals"],
    }


def _migrate_batch(rollout: Record, settings: Record) -> Record:
    observations = _rename_keys(rollout["obs"], {"kept pose": POSE_INPUT, "whole state": GLOBAL_STATE})
    fields = _rename_keys(rollout["steps"], {"starts": "is_first", "counts": "weight"})
    if "seen" in fields:
        observations[AUXILIARY_TARGET] = fields.pop("seen")
    if settings.get("sharpness", 1) == 1:
        del fields["sharpness"]
    return {"observations": observations, "fields": fields, "state": rollout["state"]}
