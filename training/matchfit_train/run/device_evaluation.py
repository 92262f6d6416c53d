"""Checkpoint evaluation on a device-resident environment."""

from copy import deepcopy
from typing import NamedTuple

import torch
from torch import Tensor

from matchfit.envs.adapters.base import SELECTION_SEEDS
from matchfit.evaluation.loop import Episode
from matchfit_train.cuda_graphs import make_graphed
from matchfit_train.envs import TensorEnv
from matchfit_train.networks.base import Network
from matchfit_train.tensors import TensorDict, zero_rows

_STEPS_PER_CALL = 8  # The host checks only this often whether every episode has ended.


class _Carry(NamedTuple):
    observation: TensorDict
    state: TensorDict
    is_running: Tensor  # Whether the row is still in its first episode.
    totals: Tensor  # [3, rows]: the successes, steps and return of that episode.


class DeviceEvaluator:
    """Plays the first episode of every environment with greedy actions. Episode i has the i-th selection seed.

    Args:
        env: An environment whose episodes always end and report success.
        network: The architecture of the networks to evaluate.
        agent_count: The number of adjacent rows that share an episode.
    """

    def __init__(self, env: TensorEnv, network: Network, agent_count: int) -> None:
        self._env = env
        self._network = deepcopy(network).eval()
        self._agent_count = agent_count
        self._run_steps = make_graphed(self.run_steps, env.device, network.is_static)

    @torch.no_grad()
    def play_episodes(self, network: Network) -> list[Episode]:
        self._network.load_state_dict(network.state_dict())
        row_count, device = self._env.num_envs, self._env.device
        carry = _Carry(
            self._env.reset(SELECTION_SEEDS),
            self._network.make_initial_state(row_count),
            torch.ones(row_count, dtype=torch.bool, device=device),
            torch.zeros(3, row_count, device=device),
        )
        while carry.is_running.any():
            carry = self._run_steps(carry)
        return [
            Episode(index, "success" if success else "failure", bool(success), int(steps), total_reward)
            for index, (success, steps, total_reward) in enumerate(carry.totals[:, :: self._agent_count].T.tolist())
        ]

    def run_steps(self, carry: _Carry) -> _Carry:
        observation, state, is_running, totals = carry
        for _ in range(_STEPS_PER_CALL):
            outputs, state = self._network.step(observation, state)
            step = self._env.step(outputs)
            done = step.done
            terms = torch.stack([done & (step.success == 1), is_running, step.task_reward])
            totals = totals + terms * is_running
            observation, state, is_running = step.observation, zero_rows(state, done), is_running & ~done
        return _Carry(observation, state, is_running, totals)
