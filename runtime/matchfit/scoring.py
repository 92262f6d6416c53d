"""`matchfit.evaluate`: score any policy on any environment."""

import logging
import math
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

from matchfit.envs.adapters import make_adapter
from matchfit.envs.adapters.base import EnvAdapter
from matchfit.envs.adapters.factory import EnvFactory, UnknownSettingError, get_task_id, validate_recorded_env
from matchfit.envs.adapters.wrapper_names import validate_recorded_wrappers
from matchfit.envs.vector.sync import EnvConstructor
from matchfit.errors import MatchfitError
from matchfit.evaluation.loop import Episode, play_episodes
from matchfit.evaluation.statistics import summarize_episodes
from matchfit.policy.base import Policy
from matchfit.policy.loader import load
from matchfit.tables import expand_keys, merge_tables

log = logging.getLogger(__name__)

SEED_COUNT = 1 << 60
_SEED_STRIDE = 0x9E3779B97F4A7C1  # 2⁶⁰ divided by the golden ratio, whose multiples are maximally far apart.


def evaluate(
    policy: str | os.PathLike[str] | Policy,
    env: str | EnvConstructor | None = None,
    episodes: int = 1000,
    seed: int = 0,
    *,
    settings: Mapping[str, Any] | None = None,
    wrappers: Sequence[str] | None = None,
    against: str | os.PathLike[str] | Policy | None = None,
    sample: bool = False,
    stock: bool = False,
    batch: int = 250,
    replay: str | os.PathLike[str] | None = None,
    on_episode: Callable[[Episode], None] | None = None,
) -> dict[str, Any]:
    """Play episodes, and return the metrics that `matchfit evaluate --json` prints.

    Args:
        policy: Anything that `matchfit.load` accepts or returns.
        env: An environment id, `module:Id`, `module:function`, or a function that returns a new environment. The
            default is the policy's own task. The environment settings of training apply whenever `env` is that task.
        episodes: The number of episodes.
        seed: Different seeds play different episodes, none of which training or checkpoint selection used.
        settings: The environment's settings, which override those of training.
        wrappers: The wrappers to apply, each as `module:name`. The default is those of training.
        against: A policy that plays the other side.
        sample: Sample actions from the policy's distribution instead of taking the greedy ones.
        stock: Use MiniGrid's reference implementation instead of the batched engine.
        batch: The maximum number of simultaneous episodes. It does not affect the result.
        replay: Record a replay to this .html or .gif file.
        on_episode: Receives each episode as it ends.
    """
    if episodes < 1 or batch < 1 or not 0 <= seed < SEED_COUNT:
        raise MatchfitError(
            f"episodes and batch must be at least 1 and seed in [0, 2⁶⁰), got {episodes}, {batch} and {seed}"
        )
    with ExitStack() as stack:
        loaded_policy = _load_policy(policy, stack)
        overrides = expand_keys({key.removeprefix("env."): value for key, value in (settings or {}).items()})
        adapter = _make_adapter(loaded_policy, env, overrides, wrappers, has_opponents=bool(against))
        if opponent := against and _load_policy(against, stack):
            adapter.set_opponents([opponent], capacity=1, scripted_fraction=0.0)
        recorder = None
        if replay:
            from matchfit.evaluation.replay import Recorder

            recorder = Recorder(Path(replay), loaded_policy.name)
        finished = []
        with adapter.make_eval_env(min(batch, episodes), stock, renders=bool(replay)) as eval_env:
            try:
                for episode in play_episodes(loaded_policy, eval_env, episodes, get_first_seed(seed), sample, recorder):
                    finished.append(episode)
                    if on_episode:
                        on_episode(episode)
            finally:
                if recorder and finished:
                    recorder.write_replay(finished)
    result = {"policy": loaded_policy.name, "env": adapter.factory.name, "source": eval_env.source, "seed": seed}
    result |= {"env_settings": adapter.factory.settings}
    result |= {"wrappers": adapter.factory.wrapper_names} if adapter.factory.wrapper_names else {}
    result |= {"against": opponent.name} if opponent else {}
    return result | {"success_means": eval_env.success_means} | summarize_episodes(finished)


def _load_policy(policy: str | os.PathLike[str] | Policy, stack: ExitStack) -> Policy:
    return policy if isinstance(policy, Policy) else stack.enter_context(load(policy))


def get_first_seed(seed: int) -> int:
    """Return the seed of episode 0. Adjacent values of `seed` map far apart, so that they share no episode."""
    return int(seed) * _SEED_STRIDE % SEED_COUNT


def _make_adapter(
    policy: Policy,
    env: str | EnvConstructor | None,
    overrides: dict[str, Any],
    wrappers: Sequence[str] | None,
    has_opponents: bool,
) -> EnvAdapter:
    """Apply the environment settings and wrappers of training if `env` is the policy's task, however it is named."""
    metadata = policy.metadata
    if env is None:
        if not (env := metadata.get("env")):
            raise MatchfitError(f"{policy.name} does not record what it was trained on; give --env")
        validate_recorded_env(env, policy.name)
    task_id = metadata.get("task_id") or get_task_id(metadata.get("env", ""))
    trained_settings, trained_wrappers = metadata.get("env_settings", {}), metadata.get("wrappers") or ()
    settings = merge_tables(trained_settings, overrides)
    if (trained_settings or trained_wrappers) and not _is_same_task(env, settings, task_id):
        unused = [f"{name}={value}" for name, value in trained_settings.items() if name not in overrides]
        if unused := unused + list(trained_wrappers if wrappers is None else ()):
            log.warning(
                "%s was trained on %s with %s, which do not apply here", policy.name, task_id, ", ".join(unused)
            )
        settings, trained_wrappers = overrides, ()
    if wrappers is None:
        validate_recorded_wrappers(wrappers := trained_wrappers, policy.name)
    adapter = make_adapter(env, settings, wrappers, has_opponents=has_opponents)
    if adapter.factory.task_id == task_id:  # The simulator may allow no more instances than training opened.
        adapter.max_instances = min(adapter.max_instances, metadata.get("settings", {}).get("envs", math.inf))
    return adapter


def _is_same_task(env: str | EnvConstructor, settings: dict[str, Any], task_id: str) -> bool:
    """Return whether `env` is the task `task_id` and accepts `settings`."""
    factory = EnvFactory(env, settings)
    if factory.spec and (factory.spec.id != task_id or str(factory.spec.entry_point).startswith("matchfit.")):
        return factory.spec.id == task_id
    try:
        with closing(factory.example):
            return factory.task_id == task_id
    except UnknownSettingError:
        return False
