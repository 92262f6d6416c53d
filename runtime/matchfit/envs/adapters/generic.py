"""The adapter for any Gymnasium environment. Success is `info["is_success"]` at the last step, if the task has it."""

from functools import partial
from typing import Any

import gymnasium
from gymnasium.vector import AutoresetMode

from matchfit.envs.adapters.base import TRAINING_SEEDS, AdapterOptions
from matchfit.envs.adapters.checks import check_reset, check_wrappers
from matchfit.envs.adapters.custom import CustomEnvAdapter
from matchfit.envs.adapters.factory import EnvFactory
from matchfit.envs.adapters.masks import MaskedObservation, find_mask, get_paired_inputs
from matchfit.envs.spaces.observations import InputSpec, read_inputs
from matchfit.envs.vector.asynchronous import AsyncVectorEnv
from matchfit.envs.vector.base import VectorEnv
from matchfit.envs.vector.native import NativeVectorEnv, get_autoreset_mode
from matchfit.envs.vector.sync import EnvConstructor, SyncVectorEnv
from matchfit.errors import environment_code
from matchfit.evaluation.loop import EvalEnv


class GymnasiumAdapter(CustomEnvAdapter):
    def __init__(self, factory: EnvFactory, options: AdapterOptions) -> None:
        super().__init__(factory, options)
        example = factory.example
        check_wrappers(example)
        with environment_code():
            mask = find_mask(example, *check_reset(example, self.fold_seed(TRAINING_SEEDS)))
        self._set_spaces(self._read_inputs(), example.action_space, mask)
        if type(example.unwrapped).__name__ == "AtariEnv" and _is_single_frame(self.inputs):
            self.preset_name = "atari"
        mask_input = self.inputs[-1:] if self.actions.is_masked else ()
        self.worker_count = self._measure_worker_count(self._bind_shard(lambda: example, mask_input)(1))

    @staticmethod
    def supports_env(factory: EnvFactory) -> bool:
        return isinstance(factory.example, gymnasium.Env)

    def make_vector_env(self, num_envs: int, thread_count: int = 1) -> VectorEnv:
        return self._make_native_env(num_envs) or self._make_instances(num_envs)

    def make_eval_env(self, batch_size: int, use_reference: bool = False, renders: bool = False) -> EvalEnv:
        native_env = self._make_native_env(batch_size) if self._is_built_in and not renders else None
        return self._wrap_for_evaluation(
            native_env or self._make_instances(min(batch_size, self.max_instances), renders)
        )

    def make_shared_eval_env(self, vector_env: VectorEnv) -> EvalEnv | None:
        """A user who lowers `envs` may have a simulator that allows no further instance."""
        is_limited = isinstance(vector_env, SyncVectorEnv | AsyncVectorEnv) and vector_env.num_envs < self.max_instances
        return self._wrap_for_evaluation(vector_env) if is_limited else None

    def _read_inputs(self) -> tuple[InputSpec, ...]:
        return read_inputs(self.factory.example.observation_space)

    def _get_constructor(self, renders: bool = False) -> EnvConstructor:
        can_render = "rgb_array" in self.factory.example.metadata.get("render_modes", ())
        return self.factory.get_constructor(renders and can_render)

    def _make_instances(self, num_envs: int, renders: bool = False) -> VectorEnv:
        return self._distribute_instances(self._bind_shard(self._get_constructor(renders), self.inputs), num_envs)

    def _bind_shard(self, make_env: EnvConstructor, inputs: tuple[InputSpec, ...]) -> partial[SyncVectorEnv]:
        """Return a picklable function from a number of environments to a vector environment."""
        if self.actions.is_masked:
            make_env, inputs = partial(_make_masked, make_env, sum(self.actions.sizes)), get_paired_inputs(inputs)
        return partial(SyncVectorEnv, make_env, inputs=inputs, actions=self.actions)

    def _make_native_env(self, num_envs: int) -> VectorEnv | None:
        """Return the registered vector environment, if there is one and it is equivalent to the single one."""
        spec, example = self.factory.spec, self.factory.example
        has_wrappers = self.factory.wrappers or (spec and spec.additional_wrappers)
        if not spec or not spec.vector_entry_point or has_wrappers or self.actions.is_masked:
            return None
        autoreset: dict[str, Any] = {"autoreset_mode": "SameStep"} if self._is_built_in else {}
        try:
            env = gymnasium.make_vec(spec.id, num_envs, "vector_entry_point", **self.factory.keywords | autoreset)
        except TypeError:  # It lacks a setting that the single environment accepts.
            return None
        has_same_spaces = (
            env.single_observation_space == example.observation_space
            and env.single_action_space == example.action_space
        )
        if not has_same_spaces or get_autoreset_mode(env) is AutoresetMode.DISABLED:  # Some add preprocessing.
            env.close()
            return None
        return NativeVectorEnv(env, self.inputs, records_infos=not self._is_built_in)

    @property
    def _is_built_in(self) -> bool:
        """matchfit's vector environments give row i the episode of `seed + i`, and can reset in the same step."""
        return bool(self.factory.spec and str(self.factory.spec.vector_entry_point).startswith("matchfit."))


def _is_single_frame(inputs: tuple[InputSpec, ...]) -> bool:
    """Return whether the observation is one gray or color image, and not RAM or a stack of frames."""
    (spec, *others) = inputs
    return not others and spec.modality == "image" and (len(spec.shape) == 2 or spec.shape[2:] in ((1,), (3,)))


def _make_masked(make_env: EnvConstructor, mask_size: int) -> gymnasium.Env:
    return MaskedObservation(make_env(), mask_size)
