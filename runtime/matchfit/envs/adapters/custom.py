"""What the adapters for users' environments share: their spaces, masks, seeds and worker processes."""

import logging
import pickle
import resource
import statistics
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from typing import Any

import cloudpickle
import numpy as np
from gymnasium import spaces

from matchfit.envs.adapters.base import SELECTION_SEEDS, TRAINING_SEEDS, EnvAdapter
from matchfit.envs.adapters.masks import add_mask_input
from matchfit.envs.spaces.actions import read_actions
from matchfit.envs.spaces.observations import InputSpec
from matchfit.envs.vector.asynchronous import AsyncVectorEnv
from matchfit.envs.vector.base import VectorEnv
from matchfit.evaluation.gym import GymEvalEnv
from matchfit.evaluation.loop import EvalEnv
from matchfit.policy.action_mask import ACTION_MASK
from matchfit.policy.signature import concatenate_tensors
from matchfit.system.cpus import count_usable_cpus

log = logging.getLogger(__name__)

SLOW_STEP_SECONDS = 3e-4  # Above this, worker processes save more time than their messages cost.
_MAX_WAITING_WORKERS = 16
_PROBE_STEPS, _PROBE_SECONDS = 20, 0.1
_SEED_MODULUS = 535_822_291  # A prime a million below 2²⁹, which leaves space for the consecutive seeds of a batch.


class CustomEnvAdapter(EnvAdapter):
    worker_count = 0

    def fold_seed(self, seed: int) -> int:
        """Many environments accept only seeds below 2³¹, so each of the three seed ranges gets a part of those."""
        return ((seed >= SELECTION_SEEDS) + (seed >= TRAINING_SEEDS)) * (1 << 29) + seed % _SEED_MODULUS

    def _set_spaces(self, inputs: tuple[InputSpec, ...], action_space: spaces.Space, mask: Any) -> None:
        """Set `inputs`, `actions` and `preset_name`. `mask` is an example of the action mask, or None."""
        self.inputs, self.actions = inputs, read_actions(action_space)
        if mask is not None and self.actions.sizes and self.options.uses_masks:
            self.inputs = add_mask_input(inputs, self.actions, mask)
            self.actions = replace(self.actions, is_masked=True)
        self.preset_name = "images" if any(spec.modality == "image" for spec in inputs) else "gymnasium"

    def _wrap_for_evaluation(self, vector_env: VectorEnv, eval_env_class: type[GymEvalEnv] = GymEvalEnv) -> EvalEnv:
        name, time_limit = self.factory.name, self.factory.time_limit
        return eval_env_class(vector_env, name, self.inputs, self.actions, self.fold_seed, time_limit, self.agent_count)

    def _measure_worker_count(self, probe: VectorEnv) -> int:
        """Time a few steps of one instance, and close it. A slow one gets a worker per CPU, or more if it waits."""
        rng = np.random.default_rng(0)
        wall_times: list[float] = []
        cpu_times: list[float] = []
        with closing(probe):
            obs = probe.reset(self.fold_seed(TRAINING_SEEDS))
            initial_wait_count = _count_waits()
            while len(wall_times) < 3 or (len(wall_times) < _PROBE_STEPS and sum(wall_times) < _PROBE_SECONDS):
                masks = obs[ACTION_MASK] if self.actions.is_masked else [None] * probe.num_envs
                outputs = concatenate_tensors([self.actions.sample_uniform(rng, mask) for mask in masks])
                start_time, start_cpu_time = time.perf_counter(), time.process_time()
                obs = probe.step(outputs).obs
                wall_times.append(time.perf_counter() - start_time)
                cpu_times.append(time.process_time() - start_cpu_time)
            has_waited = _count_waits() - initial_wait_count > len(wall_times) / 2
        cpu_seconds = statistics.median(cpu_times)
        wall_seconds = statistics.median(wall_times) if has_waited else cpu_seconds  # Preemption is not waiting.
        if wall_seconds < SLOW_STEP_SECONDS:
            return 0
        return _MAX_WAITING_WORKERS if cpu_seconds < wall_seconds / 3 else count_usable_cpus()

    def _distribute_instances(self, make_shard: Callable[[int], VectorEnv], num_envs: int) -> VectorEnv:
        """Return `make_shard(num_envs)`, split over worker processes if the environment is slow."""
        worker_count = min(self.worker_count, num_envs // self.agent_count)
        spec = self.factory.spec
        if worker_count < 2 or (spec and str(spec.entry_point).startswith("__main__:")):
            return make_shard(num_envs)
        try:
            cloudpickle.dumps(make_shard)
        except (TypeError, pickle.PicklingError) as error:
            log.info("%s is slow, but runs in this process: %s", self.factory.name, error)
            return make_shard(num_envs)
        return AsyncVectorEnv(make_shard, num_envs, worker_count, self.agent_count)


def _count_waits() -> int:
    """Return the number of voluntary context switches of this process."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_nvcsw
