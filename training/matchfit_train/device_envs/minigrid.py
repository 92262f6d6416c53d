"""The MiniGrid engine on tensors."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from matchfit.envs.adapters.base import TRAINING_SEEDS, EnvAdapter
from matchfit.envs.adapters.grid_layouts import LayoutGenerator, can_generate_ahead
from matchfit.envs.adapters.missions import MISSION
from matchfit.envs.kernels import cuda
from matchfit.errors import MatchfitError
from matchfit.grid import layouts, per_env
from matchfit.grid.vector import GridVectorEnv
from matchfit.system.cpus import count_usable_cpus
from matchfit_train.envs import EnvStep, TensorEnv
from matchfit_train.tensors import TensorDict, list_tensors

EPISODES_PER_LAYOUT = 8  # On average, for a layout from the host.
_MIN_POOL_CAPACITY = 4096
_MIN_LAYOUTS_PER_WORKER = 32
_LAYOUT_ARRAYS = ("cells", "agents", "objects", "clauses", "missions")
_POOL_ARRAYS = tuple(f"pool_{name}" for name in _LAYOUT_ARRAYS)
_ARGUMENT_NAMES = {
    per_env.step_env: (
        "cells", "agents", "objects", "clauses", "rng_states", "obs", "plan",
        "actions", "rewards", "terminated", "truncated",
    ),
    per_env.generate_episode: ("cells", "agents", "rng_states", "obs", "plan", "reset_mask"),
    per_env.sample_episode: (
        *_LAYOUT_ARRAYS, *_POOL_ARRAYS, "pool_size", "rng_states", "obs", "reset_mask", "sample_counts",
    ),
}  # fmt: skip

_VERIFIED_ENVS, _VERIFIED_STEPS = 32, 32
_RESET_PROBABILITY = 0.1
_TOLERANCE = 1e-6  # A fused multiply-add can change a reward's last bit. Everything else is an integer.


class GridTensorEnv(TensorEnv):
    """MiniGrid maps that a GPU steps and restarts.

    The first episodes are those of `GridVectorEnv`, and so are all others if the engine has a generator for the map.
    Otherwise they are sampled from a pool of layouts, which `refresh_layouts` replaces from the host.

    Args:
        like: The environment to replicate. `can_generate_ahead(like)` must be true.
        num_envs: The number of environments.
        device: Where the maps are stepped.
        has_mission: Whether observations include the mission.
        max_workers: The maximum number of processes that generate layouts.
    """

    is_device_resident = True

    def __init__(
        self, like: Any, num_envs: int, device: torch.device, has_mission: bool = False, max_workers: int = 0
    ) -> None:
        self.num_envs, self.device = num_envs, device
        self.uses_cuda_kernels = device.type == "cuda"
        self._has_mission = has_mission
        template = GridVectorEnv(like, 1, "SameStep")
        self._uses_pool = template.plan["layout"][0] == layouts.REFERENCE
        worker_count = min(max_workers, num_envs // _MIN_LAYOUTS_PER_WORKER) if self._uses_pool else 0
        self._generator = LayoutGenerator(like, num_envs, worker_count)
        self._state_shapes = {
            name: (num_envs * len(array), *array.shape[1:]) for name, array in template.state_dict().items()
        }

        rows = {name: getattr(template, name) for name in ("rng_states", *template.STATE)}
        rows |= {name: np.zeros(1, bool) for name in ("terminated", "truncated", "reset_mask")}
        rows |= {"actions": np.zeros(1, np.int64), "rewards": np.zeros(1, np.float32)}
        arrays = {"plan": template.plan}
        if self._uses_pool:
            self._pool_batch_capacity = math.ceil(_MIN_POOL_CAPACITY / num_envs)
            rows |= {"missions": template.state_dict()["missions"][None], "sample_counts": np.zeros(1, np.int64)}
            arrays["pool_size"] = np.zeros(1, np.int64)
            for name, pool_name in zip(_LAYOUT_ARRAYS, _POOL_ARRAYS, strict=True):
                arrays[pool_name] = rows[name].repeat(self._pool_batch_capacity * num_envs, 0)
        arrays |= {name: row.repeat(num_envs, 0) for name, row in rows.items()}
        # A record array is stored as bytes. On a CPU, each tensor shares its array's memory.
        self._tensors = {
            name: torch.from_numpy(array.view(np.uint8) if array.dtype.names else array).to(device)
            for name, array in arrays.items()
        }
        self._host_arrays = arrays if device.type == "cpu" else {}
        self._device_arrays = {
            name: cuda.DeviceArray(self._tensors[name].data_ptr(), array.dtype, array.shape)
            for name, array in arrays.items()
        }
        self._is_autoreset_step = torch.zeros(num_envs, dtype=torch.bool, device=device)

    def reset(self, seed: int) -> TensorDict:
        self._write_state(self._restart_pool(seed) if self._uses_pool else self._generator.generate_batch(seed))
        return self._copy_observation()

    def step(self, action: TensorDict) -> EnvStep:
        self._tensors["actions"].copy_(action["action"])
        self._run_stage(per_env.step_env)
        final_observation = self._copy_observation()
        reward, terminated, truncated = (self._tensors[name].clone() for name in ("rewards", "terminated", "truncated"))
        self._start_episodes(terminated | truncated)
        success = (reward > 0).float()  # The engine's rules give a positive reward only for success.
        return EnvStep(
            self._copy_observation(), final_observation, reward, reward, terminated, truncated, success,
            self._is_autoreset_step,
        )  # fmt: skip

    def reset_where(self, mask: Tensor, observation: TensorDict) -> None:
        self._start_episodes(mask)
        for name, tensor in self._view_observation().items():
            torch.where(mask.view(-1, *[1] * (tensor.dim() - 1)), tensor, observation[name], out=observation[name])

    def refresh_layouts(self) -> None:
        """Replace the oldest layouts until one has been generated for every EPISODES_PER_LAYOUT episodes."""
        if self._uses_pool:
            batch_count = int(self._tensors["sample_counts"].sum()) // (EPISODES_PER_LAYOUT * self.num_envs) + 1
            while self._batch_count < batch_count:
                self._add_batch()

    def state_dict(self) -> dict[str, Any]:
        return {
            name: self._tensors[name].to("cpu", copy=True).numpy().view(np.uint8).reshape(shape)
            for name, shape in self._state_shapes.items()
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Restore the episodes in progress. The pool is not saved, so it restarts with a seed derived from them."""
        if self._uses_pool:
            self._restart_pool(self._derive_seed(state["rng_states"].tolist()))
        self._write_state(state)

    def _write_state(self, state: dict[str, np.ndarray]) -> None:
        for name in self._state_shapes:
            self._tensors[name].view(torch.uint8).view(-1).copy_(torch.from_numpy(state[name]).view(-1))

    def _restart_pool(self, seed: int) -> dict[str, np.ndarray]:
        self._batch_count, self._next_seed = 0, seed
        self._tensors["sample_counts"].zero_()
        return self._add_batch()

    def _add_batch(self) -> dict[str, np.ndarray]:
        """Overwrite the pool's oldest batch with a new one, and return that."""
        seed, self._next_seed = self._next_seed, self._derive_seed([self._next_seed])
        batch = self._generator.generate_batch(seed, self._next_seed)
        for name, pool_name in zip(_LAYOUT_ARRAYS, _POOL_ARRAYS, strict=True):
            pool = self._tensors[pool_name].view(torch.uint8).view(self._pool_batch_capacity, -1)
            pool[self._batch_count % len(pool)].copy_(torch.from_numpy(batch[name]).view(-1))
        self._batch_count += 1
        self._tensors["pool_size"].fill_(min(self._batch_count, self._pool_batch_capacity) * self.num_envs)
        return batch

    def _derive_seed(self, entropy: list[int]) -> int:
        return int(np.random.default_rng([*entropy, self.num_envs]).integers(TRAINING_SEEDS, (1 << 63) - self.num_envs))

    def _start_episodes(self, mask: Tensor) -> None:
        self._tensors["reset_mask"].copy_(mask)
        self._run_stage(per_env.sample_episode if self._uses_pool else per_env.generate_episode)

    def _run_stage(self, function: Any) -> None:
        names = _ARGUMENT_NAMES[function]
        if self.uses_cuda_kernels:
            stream = torch.cuda.current_stream(self.device).cuda_stream if self.device.type == "cuda" else 0
            arguments = [self._device_arrays[name] for name in names]
            cuda.launch_kernel(function, arguments, self.num_envs, cuda.get_block_size(self.num_envs), stream)
        else:
            per_env.CPU_LAUNCHERS[function](self.num_envs, tuple(self._host_arrays[name] for name in names))

    def _view_observation(self) -> TensorDict:
        """Return views of the tensors that the next stage overwrites. A mission is cut to the input's length."""
        missions = {MISSION.name: self._tensors["missions"][:, : MISSION.shape[0]]} if self._has_mission else {}
        return {"obs": self._tensors["obs"]} | missions

    def _copy_observation(self) -> TensorDict:
        return {name: tensor.clone() for name, tensor in self._view_observation().items()}


def make_grid_env(adapter: EnvAdapter, num_envs: int, device: torch.device) -> GridTensorEnv | None:
    """Return the map on `device`, or None if it needs the host. On a GPU, first compare a few steps with the CPU's."""
    like, has_mission = adapter.factory.example, MISSION in adapter.inputs
    if adapter.actions.is_masked or not can_generate_ahead(like):
        return None
    if device.type != "cuda":
        return GridTensorEnv(like, num_envs, device, has_mission)
    verify_engine(GridTensorEnv(like, _VERIFIED_ENVS, device, has_mission), like)
    return GridTensorEnv(like, num_envs, device, has_mission, max_workers=count_usable_cpus() - 1)


def verify_engine(env: GridTensorEnv, like: Any, step_count: int = _VERIFIED_STEPS) -> None:
    """Apply the same random actions and resets to `env` and the CPU engine, and raise MatchfitError if they differ."""
    has_mission = MISSION.name in env.reset(seed=0)
    reference = GridTensorEnv(like, env.num_envs, torch.device("cpu"), has_mission)
    reference.reset(seed=0)
    rng = np.random.default_rng(0)
    for step_index in range(step_count):
        actions = torch.from_numpy(rng.integers(like.action_space.n, size=env.num_envs))
        reset_mask = torch.from_numpy(rng.random(env.num_envs) < _RESET_PROBABILITY)
        results = []
        for engine in (env, reference):
            step = engine.step({"action": actions.to(engine.device)})
            engine.reset_where(reset_mask.to(engine.device), step.observation)
            results.append(torch.cat([tensor.flatten().float() for tensor in list_tensors(step)]).cpu())
        if not torch.allclose(results[0], results[1], rtol=0, atol=_TOLERANCE):
            raise MatchfitError(
                f"the MiniGrid engine on {env.device} differs from the CPU's at step {step_index}; "
                "install the numba-cuda of constraints.txt, or use --device cpu"
            )
