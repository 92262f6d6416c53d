"""The adapter for a function that returns a Gymnasium vector environment."""

import inspect
from collections.abc import Sequence
from contextlib import closing
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AutoresetMode

from matchfit.envs.adapters.base import TRAINING_SEEDS, AdapterOptions
from matchfit.envs.adapters.checks import check_wrappers
from matchfit.envs.adapters.custom import CustomEnvAdapter
from matchfit.envs.adapters.factory import EnvFactory
from matchfit.envs.adapters.masks import find_mask, get_paired_inputs
from matchfit.envs.spaces.actions import ActionSpec
from matchfit.envs.spaces.observations import InputSpec, read_inputs
from matchfit.envs.vector.base import VectorEnv
from matchfit.envs.vector.native import NativeVectorEnv, get_autoreset_mode
from matchfit.errors import MatchfitError, environment_code
from matchfit.evaluation.loop import EvalEnv
from matchfit.policy.signature import Tensors


class VectorizedAdapter(CustomEnvAdapter):
    """A function with a parameter `num_envs` receives the number of environments. Any other decides it."""

    def __init__(self, factory: EnvFactory, options: AdapterOptions) -> None:
        super().__init__(factory, options)
        with closing(factory.example) as example, environment_code():
            check_wrappers(example)
            if get_autoreset_mode(example) is AutoresetMode.DISABLED:
                raise MatchfitError("the vector environment has autoreset disabled; use NextStep or SameStep")
            masks = _find_masks(example, *example.reset(seed=self.fold_seed(TRAINING_SEEDS)))
        inputs = read_inputs(example.single_observation_space)
        self._set_spaces(inputs, example.single_action_space, None if masks is None else masks[0])
        takes_count = factory.function and "num_envs" in inspect.signature(factory.function).parameters
        self.fixed_num_envs = None if takes_count and "num_envs" not in factory.settings else example.num_envs

    @staticmethod
    def supports_env(factory: EnvFactory) -> bool:
        return isinstance(factory.example, gymnasium.vector.VectorEnv)

    def make_vector_env(self, num_envs: int, thread_count: int = 1) -> VectorEnv:
        keywords: dict[str, Any] = {} if self.fixed_num_envs else {"num_envs": num_envs}
        with environment_code():
            env: Any = self.factory.get_constructor(**keywords)()
        if env.num_envs != num_envs:
            env.close()
            raise MatchfitError(f"envs = {num_envs}, but the function makes {env.num_envs}; leave that setting out")
        if self.actions.is_masked:
            return _MaskedVectorEnv(env, self.inputs, self.actions)
        return NativeVectorEnv(env, self.inputs, records_infos=True)

    def make_eval_env(self, batch_size: int, use_reference: bool = False, renders: bool = False) -> EvalEnv:
        return self._wrap_for_evaluation(
            self.make_vector_env(self.fixed_num_envs or min(batch_size, self.max_instances))
        )


class _MaskedVectorEnv(NativeVectorEnv):
    def __init__(self, env: gymnasium.vector.VectorEnv, inputs: Sequence[InputSpec], actions: ActionSpec) -> None:
        super().__init__(_MaskedObservations(env), get_paired_inputs(inputs), records_infos=True)
        self._actions = actions

    def _make_filler_outputs(self, outputs: Tensors) -> Tensors:
        legal_choices = self._actions.select_choices(self.env.masks).reshape(-1, *self._actions.shape)
        return super()._make_filler_outputs(outputs) | {"action": legal_choices}


class _MaskedObservations(gymnasium.vector.VectorWrapper):
    """Returns (observations, masks) pairs. Where no action will be taken, every action counts as legal."""

    def reset(self, **arguments: Any) -> Any:
        obs, info = self.env.reset(**arguments)
        self.masks: np.ndarray = _find_masks(self.env, obs, info)
        return (obs, self.masks), info

    def step(self, actions: Any) -> Any:
        obs, reward, terminated, truncated, info = self.env.step(actions)
        masks = _find_masks(self.env, obs, info)
        if masks is None:  # Every environment has ended, and none provided a mask.
            masks = np.zeros_like(self.masks)
        if get_autoreset_mode(self.env) is AutoresetMode.NEXT_STEP:
            masks |= ((terminated | truncated) & ~masks.any(1))[:, None]
        elif "final_obs" in info:
            pairs = np.empty(self.num_envs, object)
            for index, final_obs in enumerate(info["final_obs"]):
                pairs[index] = final_obs, np.ones_like(masks[index])
            info = info | {"final_obs": pairs}
        self.masks = masks
        return (obs, masks), reward, terminated, truncated, info


def _find_masks(env: Any, obs: Any, info: dict[str, Any]) -> Any:
    masks = find_mask(env, obs, info)
    if masks is None and hasattr(base := env.unwrapped, "call") and all(base.call("has_wrapper_attr", "action_masks")):
        masks = base.call("action_masks")
    return None if masks is None else np.array(list(masks), bool).reshape(env.num_envs, -1)
