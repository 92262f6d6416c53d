"""Construction of the environment and the snapshot pool of a run with `mixed_line_ups`."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import torch

from matchfit.envs.adapters.hfo import HFOAdapter
from matchfit.errors import MatchfitError
from matchfit.evaluation.compatibility import get_trained_task
from matchfit.hfo.game.task import INTERFACE_SETTINGS, LINE_UP_SETTINGS
from matchfit.policy.base import Policy
from matchfit.policy.local import OnnxPolicy
from matchfit_train.config.run_config import RunConfig
from matchfit_train.device_envs.hfo import HFOTensorEnv, make_verified_env
from matchfit_train.league.env import FrozenPolicy, MixedLineUpEnv
from matchfit_train.league.line_ups import make_scripted_task, plan_shards
from matchfit_train.league.pool import SNAPSHOT_SIDES, PoolSettings, SnapshotPool
from matchfit_train.league.teachers import LabeledEnv
from matchfit_train.networks.base import Network
from matchfit_train.tensors import TensorDict

_SELECTION_LINE_UP = (3, 0, 3)


class _ExportedPolicy:
    """Presents an ONNX agent, which runs on the host, as a `FrozenPolicy`."""

    is_static = False

    def __init__(self, policy: OnnxPolicy, device: torch.device) -> None:
        self._policy, self._device = policy, device

    def make_initial_state(self, batch_size: int) -> TensorDict:
        specs = self._policy.signature.state
        return {spec.name: torch.from_numpy(spec.zeros(batch_size)).to(self._device) for spec in specs}

    def step(self, observation: TensorDict, state: TensorDict) -> tuple[TensorDict, TensorDict]:
        inputs = {"obs": observation["obs"]}, state
        arguments = ({name: tensor.cpu().numpy() for name, tensor in tensors.items()} for tensors in inputs)
        outputs, state = (
            {name: torch.from_numpy(array).to(self._device) for name, array in arrays.items()}
            for arrays in self._policy.run(*arguments)
        )
        return outputs, state


def validate_mixed_line_ups(adapter: HFOAdapter, opponents: Sequence[Policy]) -> None:
    """Raise MatchfitError unless the task and every opponent fit all line-ups."""
    task = adapter.task
    is_padded = (task.features, task.actions, task.flat_actions) == ("padded", "low", False)
    if not (is_padded and task.has_opponents) or adapter.settings.get("reward"):
        raise MatchfitError(
            "mixed_line_ups needs features=padded, actions=low, the built-in reward, and agents on one side only; "
            "use matchfit/HFO-Offense-v0 or matchfit/HFO-Defense-v0, or set mixed_line_ups=false"
        )
    for policy in opponents:
        trained = get_trained_task(policy)
        fits = trained and all(getattr(trained, name) == getattr(task, name) for name in INTERFACE_SETTINGS)
        if not (isinstance(policy, OnnxPolicy) and fits):
            raise MatchfitError(
                f"{policy.name} cannot play mixed line-ups; give a local agent with features=padded, such as "
                "hppo-offense or hppo-defense, or set mixed_line_ups=false"
            )


def make_league(
    config: RunConfig,
    adapter: HFOAdapter,
    opponents: Sequence[Policy],
    make_network: Callable[[], Network] | None,
    directory: Path,
    device: torch.device,
) -> tuple[MixedLineUpEnv, SnapshotPool]:
    """Return the training environment and its pool, and make `adapter` evaluate checkpoints at three against three.

    Args:
        config: The run's configuration.
        adapter: The task, which decides the learner's side and the rules.
        opponents: Agents that each keep a slot for the whole run.
        make_network: Returns a network for a snapshot. With None, the run plays no snapshots and only its own side.
        directory: The run directory.
        device: Where the matches run.
    """
    task = adapter.make_task(adapter.get_training_settings())
    own_side = task.get_agent_sides()[0]
    selection_task = make_scripted_task(task, own_side, *_SELECTION_LINE_UP)
    adapter.selection_settings |= {name: getattr(selection_task, name) for name in LINE_UP_SETTINGS}

    networks = [make_network().to(device).eval().requires_grad_(False) for _ in SNAPSHOT_SIDES] if make_network else []
    slots: list[FrozenPolicy] = [*networks]
    slot_sides = list(SNAPSHOT_SIDES[: len(networks)])
    for policy in opponents:
        trained = get_trained_task(policy)
        assert trained and isinstance(policy, OnnxPolicy)
        if trained.get_agent_sides()[0] == own_side and not networks:
            raise MatchfitError(f"{policy.name} plays the learner's own side; add --against league, or leave it out")
        slots.append(_ExportedPolicy(policy, device))
        slot_sides.append(trained.get_agent_sides()[0])
    shards = plan_shards(task, config.settings["envs"], slot_sides, config.settings["scripted_share"], bool(networks))
    match_count = sum(len(shard.controllers) for shard in shards)
    env_class = LabeledEnv if config.settings.get("distillation") else HFOTensorEnv
    make_env = partial(make_verified_env, device=device, concurrent_matches=match_count, env_class=env_class)
    env = MixedLineUpEnv(shards, slots, make_env)
    names = [policy.name for policy in opponents]
    pool_settings = PoolSettings(directory, config.seed, config.settings["schedule_steps"], task.opponents, names)
    return env, SnapshotPool(env, networks, pool_settings)
