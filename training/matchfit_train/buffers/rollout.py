"""The preallocated buffer that the collector fills, and the rollout that learners receive."""

from collections.abc import Callable
from typing import NamedTuple

from torch import Tensor

from matchfit_train.envs import EnvStep
from matchfit_train.tensors import TensorDict, list_tensors, map_tensors

Preprocessor = Callable[[TensorDict, TensorDict], tuple[TensorDict, TensorDict]]


class Rollout(NamedTuple):
    """T consecutive steps of B environments. Tensors are [T, B, ...] unless noted, and observations are prepared."""

    observations: TensorDict
    is_first: Tensor  # Whether the step is the first of its episode.
    fields: TensorDict  # From the learner's `select_action`.
    initial_state: TensorDict  # [B, ...]: the recurrent state before the first step.
    states: TensorDict  # The state after each step, before it is reset at the end of an episode.
    reward: Tensor
    task_reward: Tensor
    terminated: Tensor
    truncated: Tensor
    success: Tensor
    is_autoreset_step: Tensor
    final_observations: TensorDict  # [N, ...]: what each truncated step led to, in row-major order. Empty if N is 0.
    final_states: TensorDict  # [N, ...]
    next_observation: TensorDict  # [B, ...]: the input of the step that follows the rollout.
    next_state: TensorDict  # [B, ...]
    reward_scale: float = 1.0  # The learner multiplies rewards by this when it uses them.
    value_offset: float = 0.0  # An on-policy critic estimates the return minus this, before that multiplication.

    @property
    def done(self) -> Tensor:
        return self.terminated | self.truncated


class RolloutBuffer:
    """Storage for `length` steps. It is allocated at the first write, which determines the shapes."""

    def __init__(self, length: int) -> None:
        self.length = length
        self._rows: list[list[Tensor]] = []  # For each time step, a view of each tensor.

    def write_step(
        self, time: int, observation: TensorDict, is_first: Tensor, fields: TensorDict, state: TensorDict, step: EnvStep
    ) -> None:
        transition = observation, is_first, fields, state, step._replace(observation={})
        if not self._rows:
            self._storage = map_tensors(lambda tensor: tensor.new_empty(self.length, *tensor.shape), transition)
            self._rows = [[tensor[index] for tensor in list_tensors(self._storage)] for index in range(self.length)]
        for destination, source in zip(self._rows[time], list_tensors(transition), strict=True):
            destination.copy_(source)

    def to_rollout(
        self, initial_state: TensorDict, next_observation: TensorDict, next_state: TensorDict, prepare: Preprocessor
    ) -> Rollout:
        """Return the contents. Final observations are stored raw, and only the valid ones pass through `prepare`."""
        observations, is_first, fields, states, steps = self._storage
        final_observations: TensorDict = {}
        final_states: TensorDict = {}
        if steps.truncated.any():
            index = steps.truncated.nonzero(as_tuple=True)
            # An entry that the environment does not supply at the end, such as the global state, is one step old.
            inputs = observations | steps.final_observation, states
            final_observations, final_states = prepare(*map_tensors(lambda tensor: tensor[index], inputs))
        return Rollout(
            observations, is_first, fields, initial_state, states,
            steps.reward, steps.task_reward, steps.terminated, steps.truncated, steps.success, steps.is_autoreset_step,
            final_observations, final_states, next_observation, next_state,
        )  # fmt: skip
