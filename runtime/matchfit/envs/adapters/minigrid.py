"""The adapter for MiniGrid and BabyAI maps, including custom ones."""

import sys
from dataclasses import replace
from functools import partial
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from matchfit.envs.adapters.base import TRAINING_SEEDS, AdapterOptions
from matchfit.envs.adapters.factory import EnvFactory
from matchfit.envs.adapters.generic import GymnasiumAdapter
from matchfit.envs.adapters.missions import MISSION, MissionBytes, MissionVectorEnv
from matchfit.envs.spaces.observations import InputSpec, read_inputs
from matchfit.envs.vector.base import VectorEnv
from matchfit.envs.vector.native import NativeVectorEnv
from matchfit.envs.vector.sync import EnvConstructor
from matchfit.envs.vector.wrappers import iterate_wrappers
from matchfit.evaluation.gym import GymEvalEnv
from matchfit.evaluation.loop import EvalEnv

_MAX_CODES = (10, 5, 3)  # Of a cell's object type, color and state. The state of the agent's cell is its heading.
_MISSION_PROBE_EPISODES = 24
_STANDARD_KEYS = {"image", "direction", "mission"}
_DEFAULT_WRAPPERS = (gymnasium.wrappers.OrderEnforcing, gymnasium.wrappers.PassiveEnvChecker)


class MiniGridAdapter(GymnasiumAdapter):
    """A map that is observed as pixels or as a flat vector uses the encoders and defaults of any other task."""

    may_loop = True

    def __init__(self, factory: EnvFactory, options: AdapterOptions) -> None:
        super().__init__(factory, options)
        if self.inputs[0].modality == "cells":
            self.preset_name = "minigrid"

    @staticmethod
    def supports_env(factory: EnvFactory) -> bool:
        env = factory.example.unwrapped
        return "minigrid" in sys.modules and isinstance(env, sys.modules["minigrid"].minigrid_env.MiniGridEnv)

    def make_vector_env(self, num_envs: int, thread_count: int = 1) -> VectorEnv:
        return self._make_engine(num_envs) or self._make_instances(num_envs)

    def make_eval_env(self, batch_size: int, use_reference: bool = False, renders: bool = False) -> EvalEnv:
        if engine := None if use_reference else self._make_engine(batch_size):
            return self._wrap_for_evaluation(engine, EngineEvalEnv)
        is_egocentric = all(
            isinstance(wrapper, _DEFAULT_WRAPPERS) for wrapper in iterate_wrappers(self.factory.example)
        )
        vector_env = self._make_instances(batch_size, renders)
        return self._wrap_for_evaluation(vector_env, ReferenceEvalEnv if is_egocentric else GymEvalEnv)

    def make_shared_eval_env(self, vector_env: VectorEnv) -> EvalEnv | None:
        return None

    def fold_seed(self, seed: int) -> int:
        return seed

    def _read_inputs(self) -> tuple[InputSpec, ...]:
        """The view is the input `obs`. The direction is left out, and so is a mission that never changes."""
        space = self.factory.example.observation_space
        if not isinstance(space, spaces.Dict):
            return tuple(map(self._detect_cells, read_inputs(space)))
        extra_spaces = {key: child for key, child in space.items() if key not in _STANDARD_KEYS}
        inputs = list(read_inputs(spaces.Dict(extra_spaces))) if extra_spaces else []
        if "image" in space.spaces:
            (view,) = read_inputs(space["image"])
            inputs.insert(0, self._detect_cells(replace(view, path=("image",))))
        if [spec.modality for spec in inputs] == ["cells"] and self._has_varying_mission():
            inputs.append(MISSION)
        return tuple(inputs)

    def _has_varying_mission(self) -> bool:
        seeds = range(TRAINING_SEEDS, TRAINING_SEEDS + _MISSION_PROBE_EPISODES)
        missions = (self.factory.example.reset(seed=seed)[0].get("mission") for seed in seeds)
        first = next(missions)
        return isinstance(first, str) and any(mission != first for mission in missions)

    def _detect_cells(self, view: InputSpec) -> InputSpec:
        """Cells and pixels have the same space, so the values of an observation decide."""
        if view.dtype != "uint8" or len(view.shape) != 3 or view.shape[2] != len(_MAX_CODES):
            return view
        obs = view.select_from(self.factory.example.reset(seed=TRAINING_SEEDS)[0])
        return (
            replace(view, modality="cells") if (obs <= np.array(_MAX_CODES)).all() and _has_standard_codes() else view
        )

    def _get_constructor(self, renders: bool = False) -> EnvConstructor:
        return partial(_make_instance, super()._get_constructor(renders), MISSION in self.inputs)

    def _make_engine(self, num_envs: int) -> VectorEnv | None:
        from matchfit.grid.vector import GridVectorEnv, plan_of

        if self.actions.is_masked or plan_of(self.factory.example) is None:
            return None
        env_class = MissionVectorEnv if MISSION in self.inputs else NativeVectorEnv
        return env_class(GridVectorEnv(self.factory.example, num_envs, "SameStep"), [replace(self.inputs[0], path=())])


class EngineEvalEnv(GymEvalEnv):
    source = "batched engine"
    scene_type = "grid"

    def get_scene(self, env_index: int) -> Any:
        return self.envs.apply_to_env(env_index, lambda engine: (*engine.scene(env_index), engine.missions[env_index]))


class ReferenceEvalEnv(GymEvalEnv):
    source = "stock MiniGrid"
    scene_type = "grid"

    def get_scene(self, env_index: int) -> Any:
        return self.envs.apply_to_env(env_index, _get_scene)


class SuccessInfo(gymnasium.Wrapper):
    """Adds `is_success` where the map's rules define success. A positive reward alone does not."""

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        obs, reward, terminated, truncated, info = self.env.step(action)
        if (terminated or truncated) and "is_success" not in info:
            from matchfit.grid.reference.envs import infer_success

            info = info | {"is_success": infer_success(self.unwrapped, terminated, float(reward))}
        return obs, reward, terminated, truncated, info


def _has_standard_codes() -> bool:
    """The cell encoder maps every unknown code to zeros, so it distinguishes only one custom object type or color."""
    from minigrid.core.constants import COLOR_TO_IDX, OBJECT_TO_IDX

    tables = zip((OBJECT_TO_IDX, COLOR_TO_IDX), _MAX_CODES, strict=False)
    return all(sum(code > max_code for code in table.values()) <= 1 for table, max_code in tables)


def _make_instance(make_env: EnvConstructor, has_mission: bool) -> gymnasium.Env:
    """`SuccessInfo` is the innermost wrapper, so that it sees the map's reward without another wrapper's bonus."""
    holder = gymnasium.Wrapper(make_env())
    *_, innermost = iterate_wrappers(holder)
    innermost.env = SuccessInfo(innermost.env)
    return MissionBytes(holder.env) if has_mission else holder.env


def _get_scene(env: Any) -> tuple[np.ndarray, int, int, int, str]:
    base = env.unwrapped
    return base.grid.encode(), int(base.agent_pos[0]), int(base.agent_pos[1]), int(base.agent_dir), base.mission
