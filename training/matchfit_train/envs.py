"""The tensor interface through which the collector steps environments."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from matchfit.envs.spaces.actions import ActionSpec
from matchfit.envs.vector.base import VectorEnv
from matchfit.errors import MatchfitError
from matchfit.policy.action_mask import ACTION_MASK
from matchfit.policy.signature import Tensors
from matchfit_train.errors import DivergenceError
from matchfit_train.spaces import GLOBAL_STATE
from matchfit_train.tensors import TensorDict


class EnvStep(NamedTuple):
    """The result of one step. Every tensor has a fixed shape, with one row per environment."""

    observation: TensorDict  # Where an episode has ended, this is the first observation of the next.
    final_observation: TensorDict  # The last observation of an episode. It is valid only where `truncated`.
    reward: Tensor
    task_reward: Tensor  # The reward without bonuses or normalization, for logging.
    terminated: Tensor
    truncated: Tensor  # False where `terminated`.
    success: Tensor  # Where an episode has ended: 1, 0, or NaN if the task does not report success.
    is_autoreset_step: Tensor  # The environment only reset. The step counts as terminated and is not learned from.

    @property
    def done(self) -> Tensor:
        return self.terminated | self.truncated


class TensorEnv(ABC):
    """A vector environment whose inputs and outputs are tensors on `device`."""

    num_envs: int
    device: torch.device
    is_device_resident = False  # Whether stepping never waits for the device, so that a CUDA graph can capture it.

    @abstractmethod
    def reset(self, seed: int) -> TensorDict:
        """Start an episode in every environment. Environment i gets the seed `seed + i`."""

    @abstractmethod
    def step(self, action: TensorDict) -> EnvStep:
        """Step every environment. `action` has the outputs of an exported agent."""

    @abstractmethod
    def reset_where(self, mask: Tensor, observation: TensorDict) -> None:
        """Start new episodes where `mask` is true, and write their first observations into `observation`."""

    def refresh_layouts(self) -> None:  # noqa: B027
        """Replace any initial states that the host generates ahead of time. No CUDA graph may capture this call."""

    @abstractmethod
    def state_dict(self) -> dict[str, Any]:
        """Return the simulator's state, or an empty dictionary if it cannot be saved."""

    @abstractmethod
    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Restore a state that has the keys and shapes of `state_dict()`."""


class HostEnv(TensorEnv):
    """Presents a NumPy vector environment as a `TensorEnv`."""

    def __init__(
        self, env: VectorEnv, actions: ActionSpec, device: torch.device, provides_global_state: bool = False
    ) -> None:
        self.env = env
        self.actions = actions
        self.num_envs = env.num_envs
        self.device = device
        self._provides_global_state = provides_global_state
        self._final_observation: TensorDict = {}

    def reset(self, seed: int) -> TensorDict:
        arrays = self.env.reset(seed)
        self._final_observation = {name: self._to_tensor(np.zeros_like(array)) for name, array in arrays.items()}
        return self._convert_observation(arrays)

    def step(self, action: TensorDict) -> EnvStep:
        arrays = {name: tensor.cpu().numpy() for name, tensor in action.items()}
        if any(np.isnan(array).any() for array in arrays.values()):  # One update can cause this before a loss shows it.
            raise DivergenceError
        step = self.env.step(arrays)
        _validate_finite({"reward": step.reward})
        truncated = self._to_tensor(step.truncated)
        if step.truncated.any():
            for name, array in step.final_obs.items():
                self._final_observation[name][truncated] = self._to_tensor(array)
        return EnvStep(
            self._convert_observation(step.obs),
            self._final_observation,
            self._to_tensor(step.reward.astype(np.float32)),
            self._to_tensor(step.task_reward),
            self._to_tensor(step.terminated),
            truncated,
            self._to_tensor(step.success.astype(np.float32)),
            self._to_tensor(step.is_autoreset_step),
        )

    def reset_where(self, mask: Tensor, observation: TensorDict) -> None:
        if (host_mask := mask.cpu().numpy()).any():
            for name, array in self.env.reset_where(host_mask).items():
                observation[name][mask] = self._to_tensor(array)

    def state_dict(self) -> dict[str, Any]:
        return self.env.state_dict()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.env.load_state_dict(state)

    def _convert_observation(self, arrays: Tensors) -> TensorDict:
        _validate_finite(arrays)
        if self.actions.is_masked:
            self.actions.validate_mask(arrays[ACTION_MASK])
        if self._provides_global_state:
            arrays = arrays | {GLOBAL_STATE: self.env.get_global_state()}
        return {name: self._to_tensor(array) for name, array in arrays.items()}

    def _to_tensor(self, array: np.ndarray) -> Tensor:
        tensor = torch.from_numpy(array)
        return tensor if self.device.type == "cpu" else tensor.pin_memory().to(self.device, non_blocking=True)


def _validate_finite(arrays: Tensors) -> None:
    for name, array in arrays.items():
        if array.dtype.kind == "f" and not np.isfinite(array).all():
            raise MatchfitError(f"the environment returned NaN or infinity in its {name}; fix it, then add --resume")
