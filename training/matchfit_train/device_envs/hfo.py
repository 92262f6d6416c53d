"""The HFO simulator on tensors."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from matchfit.envs.kernels import cuda
from matchfit.errors import MatchfitError
from matchfit.hfo.envs import global_state, per_match
from matchfit.hfo.envs.env import HFOVectorEnv
from matchfit.hfo.game import world as w
from matchfit.hfo.game.task import LINE_UP_SETTINGS, Task
from matchfit_train.envs import EnvStep, TensorEnv
from matchfit_train.spaces import GLOBAL_STATE
from matchfit_train.tensors import TensorDict

_VERIFIED_MATCHES, _VERIFIED_STEPS = 16, 8
_TOLERANCE = 1e-3
_MAX_MISMATCH_FRACTION = 1 / 3  # A GPU rounds differently, which can change a quantized sighting or a tie.
_NUMPY_TYPES = {torch.float32: "f4", torch.int64: "i8", torch.bool: "?"}


class HFOTensorEnv(TensorEnv):
    """Matches with low-level actions. They start on the host, and after that a GPU steps and restarts them.

    Args:
        task: The line-up and the rules.
        num_envs: The number of rows, one for each agent.
        device: Where the matches run.
        provides_global_state: Whether observations include what a centralized critic reads.
        concurrent_matches: The number of matches that share the GPU, if other environments step at the same time.
    """

    is_device_resident = True

    def __init__(
        self,
        task: Task,
        num_envs: int,
        device: torch.device,
        provides_global_state: bool = False,
        concurrent_matches: int = 0,
    ) -> None:
        self.task, self.num_envs, self.device = task, num_envs, device
        self._host = host = HFOVectorEnv(num_envs, autoreset_mode="SameStep", **vars(task))
        self._provides_global_state = provides_global_state
        self._match_count = len(host.objects)
        self._block_size = cuda.get_block_size(max(self._match_count, concurrent_matches))
        self.uses_cuda_kernels = device.type == "cuda"
        self._obs = torch.zeros(host.obs.shape, device=device)
        self._final_obs = torch.zeros_like(self._obs)
        self._is_attacker = torch.tensor(task.get_agent_sides() * self._match_count, device=device) == w.OFFENSE
        self._is_autoreset_step = torch.zeros(num_envs, dtype=torch.bool, device=device)

        arrays = {
            name: getattr(host, name) for name in (*host.state_dict(), "rules", "player_indices") if name != "obs"
        }
        arrays |= {"rows": np.arange(num_envs), "commands": np.zeros((self._match_count, task.agents, 3))}
        if model := host.observation_model:  # Each match needs scratch arrays of its own.
            arrays["matches"] = model.matches
            for name in ("detections", "messages"):
                arrays[name] = np.repeat(getattr(model, name)[None], len(model.matches), 0)
        # On a CPU these bytes are the host's own arrays.
        self._memory = {name: torch.from_numpy(array.view(np.uint8)).to(device) for name, array in arrays.items()}
        self._arrays = {
            name: cuda.DeviceArray(self._memory[name].data_ptr(), array.dtype, array.shape)
            for name, array in arrays.items()
        }

    def reset(self, seed: int) -> TensorDict:
        self._host.objects[:] = self.task.make_objects()
        self._host.reset(seed=seed)
        self.load_state_dict(self._host.state_dict())
        return self.get_observation()

    def step(self, action: TensorDict) -> EnvStep:
        action_types, params = action["action"].contiguous(), action["params"].nan_to_num().contiguous()
        self._obs = torch.empty_like(self._obs)
        reward, outcome = self._obs.new_empty(self.num_envs), torch.empty_like(action_types)
        if self.uses_cuda_kernels:
            self._launch_stages(action_types, params, reward, outcome)
        else:
            self._host.obs = self._obs.numpy()
            self._host.simulate_step(
                *(tensor.numpy() for tensor in (action_types, params, self._final_obs, reward, outcome))
            )
        done, truncated = outcome != w.IN_GAME, outcome == w.OUT_OF_TIME
        success = (done & ((outcome == w.GOAL) == self._is_attacker)).float()
        return EnvStep(
            self.get_observation(), {"obs": self._final_obs}, reward, reward, done ^ truncated, truncated, success,
            self._is_autoreset_step,
        )  # fmt: skip

    def reset_where(self, mask: Tensor, observation: TensorDict) -> None:
        raise NotImplementedError("the agents of a match cannot be reset separately")

    def get_objects(self) -> np.ndarray:
        """Return [matches, objects] on the host."""
        return self._memory["objects"].cpu().numpy().view(w.OBJECT)

    def state_dict(self) -> dict[str, Any]:
        tensors = self._memory | {"obs": self._obs}
        return {name: tensors[name].cpu().numpy().view(np.uint8) for name in self._host.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._obs = torch.from_numpy(state["obs"].view(np.float32)).to(self.device, copy=True)
        for name in state.keys() - {"obs"}:
            self._memory[name].copy_(torch.from_numpy(state[name]))

    def _launch_stages(self, action_types: Tensor, params: Tensor, reward: Tensor, outcome: Tensor) -> None:
        """Do what `HFOVectorEnv.simulate_step` does."""
        host, model, actions = self._host, self._host.observation_model, (action_types, params)
        beliefs = "objects", "matches", "player_indices", "beliefs", "trackers"
        if model:
            self._launch_stage(per_match.plan_commands, ["objects", "rows", "player_indices", *actions])
            self._launch_stage(per_match.plan_from_beliefs, [*beliefs, "rows", *actions], len(model.matches))
        for function, is_used in zip(
            (per_match.plan_goalie, per_match.plan_outfield), host.scripted_roles, strict=True
        ):
            if is_used:
                self._launch_stage(function, ["objects"])
        inputs = "objects", "trials", "rules", "rng_states", "player_indices", host.feature_set, bool(model), "commands"
        self._launch_stage(per_match.step_match, [*inputs, *actions, self._obs, self._final_obs, reward, outcome])
        if model:
            arguments = "rng_states", outcome != w.IN_GAME, host.feature_set, "detections", "messages", self._obs
            self._launch_stage(per_match.observe_match, [*beliefs, *arguments], len(model.matches))

    def _launch_stage(self, function: Any, arguments: Sequence[str | int | Tensor], match_count: int = 0) -> None:
        """A string among `arguments` names one of this environment's arrays."""

        def convert_argument(argument: str | int | Tensor) -> cuda.DeviceArray | int:
            if isinstance(argument, Tensor):
                return cuda.DeviceArray(argument.data_ptr(), np.dtype(_NUMPY_TYPES[argument.dtype]), (*argument.shape,))
            return self._arrays[argument] if isinstance(argument, str) else argument

        stream = torch.cuda.current_stream(self.device).cuda_stream if self.device.type == "cuda" else 0
        converted = [convert_argument(argument) for argument in arguments]
        cuda.launch_kernel(function, converted, match_count or self._match_count, self._block_size, stream)

    def get_observation(self) -> TensorDict:
        if not self._provides_global_state:
            return {"obs": self._obs}
        if not self.uses_cuda_kernels:
            return {"obs": self._obs, GLOBAL_STATE: torch.from_numpy(self._host.get_global_state())}
        state = self._obs.new_empty(self._match_count, global_state.get_size(self._host.objects.shape[1]))
        self._launch_stage(per_match.write_global_state, ["objects", "trials", state])
        return {"obs": self._obs, GLOBAL_STATE: state[:, None].expand(-1, self.task.agents, -1).flatten(0, 1)}


def make_verified_env(
    task: Task,
    num_envs: int,
    device: torch.device,
    provides_global_state: bool = False,
    concurrent_matches: int = 0,
    env_class: type[HFOTensorEnv] = HFOTensorEnv,
) -> HFOTensorEnv:
    """Return an `HFOTensorEnv`. On a GPU, first raise MatchfitError unless a few steps equal the CPU's."""
    if device.type == "cuda":
        for variant in list_verified_tasks(task):
            env = HFOTensorEnv(variant, _VERIFIED_MATCHES * variant.agents, device, provides_global_state)
            verify_simulator(env, variant)
    return env_class(task, num_envs, device, provides_global_state, concurrent_matches)


def list_verified_tasks(task: Task) -> list[Task]:
    """Return `task` with full state and, if it uses sight, a smaller line-up with sight, which runs the same kernels.

    Each sighting may be quantized differently on a GPU, so large line-ups with sight often differ from the CPU's.
    """
    count_names = [name for name in LINE_UP_SETTINGS if name.endswith(("_agents", "_npcs"))]
    smaller: dict[str, Any] = {name: min(getattr(task, name), 1) for name in count_names}
    return [replace(task, senses="full"), *[replace(task, senses="sight", **smaller)] * (task.senses != "full")]


def verify_simulator(
    env: HFOTensorEnv,
    task: Task,
    step_count: int = _VERIFIED_STEPS,
    max_mismatch_fraction: float = _MAX_MISMATCH_FRACTION,
) -> None:
    """Take the same random actions in `env` and in the CPU simulator, and raise MatchfitError if they differ."""
    actual = env.reset(seed=0)
    reference = HFOTensorEnv(task, env.num_envs, torch.device("cpu"), GLOBAL_STATE in actual)
    reference.reset(seed=0)
    rng, is_equal = np.random.default_rng(0), torch.ones(env.num_envs, dtype=torch.bool)
    for _ in range(step_count):
        params = rng.uniform(w.PARAMS_LOW, w.PARAMS_HIGH, (env.num_envs, len(w.PARAMS_LOW))).astype(np.float32)
        action = {"action": torch.from_numpy(rng.integers(4, size=env.num_envs)), "params": torch.from_numpy(params)}
        steps = env.step({name: tensor.to(env.device) for name, tensor in action.items()}), reference.step(action)
        columns = [[*step.observation.values(), step.reward[:, None], step.done[:, None]] for step in steps]
        is_equal &= ((torch.cat(columns[0], 1).cpu() - torch.cat(columns[1], 1)).abs() < _TOLERANCE).all(1)
    if (mismatch_count := int((~is_equal).sum())) > max_mismatch_fraction * env.num_envs:
        raise MatchfitError(
            f"the HFO simulator on {env.device} differs from the CPU's in {mismatch_count} of {env.num_envs} rows; "
            "install the numba-cuda of constraints.txt, or use --device cpu"
        )
