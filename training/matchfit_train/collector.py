"""The collector: the only training loop that steps environments."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from matchfit.envs.adapters.base import TRAINING_SEEDS
from matchfit_train.buffers.rollout import Rollout, RolloutBuffer
from matchfit_train.config.settings import RunSettings
from matchfit_train.cuda_graphs import make_graphed
from matchfit_train.envs import TensorEnv
from matchfit_train.episodes import EpisodeLog
from matchfit_train.networks.base import Network, PolicyOutput
from matchfit_train.schedules import Progress
from matchfit_train.tensors import TensorDict, map_tensors, zero_rows
from matchfit_train.wrappers.base import Wrapper


class BehaviorPolicy(Protocol):
    network: Network

    def select_action(self, observation: TensorDict, state: TensorDict) -> PolicyOutput: ...


class Carry(NamedTuple):
    """What one step passes to the next."""

    raw_observation: TensorDict
    raw_state: TensorDict  # Before `Network.prepare`, which advances the state of the preprocessing.
    observation: TensorDict
    state: TensorDict
    is_first: Tensor  # Whether the next step is the first of its episode.


class Collector:
    """Runs a policy in `env` and returns rollouts. It owns the recurrent state and the step count.

    Args:
        env: The environments.
        wrappers: Changes to training's observations, rewards and episodes, in the order in which they apply.
        policy: The behavior policy, which is usually a learner.
        settings: The rollout's length and the schedule's.
        seed: The run's seed.
        fold_seed: Maps a 63-bit seed to one that the environment accepts.
    """

    carry: Carry

    def __init__(
        self,
        env: TensorEnv,
        wrappers: Sequence[Wrapper],
        policy: BehaviorPolicy,
        settings: RunSettings,
        seed: int,
        fold_seed: Callable[[int], int],
    ) -> None:
        self.env = env
        self.wrappers = wrappers
        self.network = policy.network
        self.settings = settings
        self.steps = 0
        self.episodes = EpisodeLog(env.num_envs)
        self._buffer = RolloutBuffer(settings.rollout_length)
        self._seed = seed
        self._fold_seed = fold_seed
        # With a device-resident environment the entire loop is one CUDA graph. Otherwise its network calls are.
        graphs_loop = self.network.is_static and env.is_device_resident
        graphs_calls = self.network.is_static and not graphs_loop
        self._run_loop = make_graphed(self.run_steps, env.device, graphs_loop)
        self._select_action = make_graphed(policy.select_action, env.device, graphs_calls)
        self._prepare = make_graphed(self.network.prepare, env.device, graphs_calls)
        self.restart_episodes()

    @property
    def progress(self) -> Progress:
        converged_at = self.episodes.converged_at
        convergence_ratio = self.steps / converged_at if converged_at else 0.0
        return Progress(self.steps, self.steps / self.settings.schedule_steps, convergence_ratio)

    @torch.no_grad()
    def collect(self) -> Rollout:
        """Step every environment `rollout` times. The result's tensors are overwritten by the next call."""
        for wrapper in self.wrappers:
            wrapper.set_progress(self.progress)
        initial_state = self.carry.state
        self.carry = self._run_loop(self.carry)
        rollout = self._buffer.to_rollout(initial_state, self.carry.observation, self.carry.state, self.network.prepare)
        previous_steps = self.steps
        self.steps += int((~rollout.is_autoreset_step).count_nonzero())
        self.episodes.add_rollout(rollout, previous_steps, self.steps)
        for wrapper in self.wrappers:
            rollout = wrapper.transform_rollout(rollout, self.progress)
        return rollout

    def restart_episodes(self) -> None:
        """Discard the episodes in progress, and reset every environment with a seed that depends on the step count."""
        rng = np.random.default_rng([self._seed, self.steps])
        seed = int(rng.integers(TRAINING_SEEDS, (1 << 63) - self.env.num_envs))
        observation = self.env.reset(self._fold_seed(seed))
        self.episodes.discard_unfinished()
        for wrapper in self.wrappers:
            observation = wrapper.start_episodes(observation)
        is_first = torch.ones(self.env.num_envs, dtype=torch.bool, device=self.env.device)
        self.carry = self._make_carry(observation, self.network.make_initial_state(self.env.num_envs), is_first)

    def state_dict(self) -> dict[str, Any]:
        state = {"steps": self.steps, "episodes": self.episodes.state_dict()}
        state["wrappers"] = {type(wrapper).__name__: wrapper.state_dict() for wrapper in self.wrappers}
        if env_state := self.env.state_dict():
            carry = self.carry
            state |= {"env": env_state, "observation": carry.raw_observation}
            state |= {"state": carry.raw_state, "is_first": carry.is_first}
        return state

    def load_state_dict(self, state: dict[str, Any]) -> bool:
        """Restore `state`, and return whether its episodes continue. They restart if the simulator was not saved."""
        self.steps = state["steps"]
        self.episodes.load_state_dict(state["episodes"])
        for wrapper in self.wrappers:
            wrapper.load_state_dict(state["wrappers"].get(type(wrapper).__name__, {}))
        if "env" not in state or _get_shapes(state["env"]) != _get_shapes(self.env.state_dict()):
            self.restart_episodes()
            return False
        self.env.load_state_dict(state["env"])
        # Older checkpoints lack the entries that only training reads, which then come from the reset for one step.
        saved = self.carry.raw_observation | state["observation"], state["state"], state["is_first"]
        self.carry = self._make_carry(*map_tensors(lambda tensor: tensor.to(self.env.device), saved))
        return True

    def run_steps(self, carry: Carry) -> Carry:
        """Fill the buffer. No branch depends on a tensor's value, so the loop never has to wait for a GPU."""
        for time in range(self.settings.rollout_length):
            output = self._select_action(carry.observation, carry.state)
            step = self.env.step(output.action)
            for wrapper in self.wrappers:
                step = wrapper.transform_step(step, output.action)
            state = self.network.record_action(output.state, output.action)
            self._buffer.write_step(time, carry.observation, carry.is_first, output.fields, state, step)
            done = step.done
            carry = self._make_carry(step.observation, zero_rows(state, done), done)
        return carry

    @torch.no_grad()
    def _make_carry(self, raw_observation: TensorDict, raw_state: TensorDict, is_first: Tensor) -> Carry:
        return Carry(raw_observation, raw_state, *self._prepare(raw_observation, raw_state), is_first)


def _get_shapes(arrays: dict[str, Any]) -> dict[str, tuple[int, ...]]:
    return {name: tuple(array.shape) for name, array in arrays.items()}
