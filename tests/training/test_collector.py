"""The collector, on environments that are written directly against the tensor interface."""

import pytest
import torch

from learning import make_config
from matchfit.envs.adapters import make_adapter
from matchfit_train.algorithms import ALGORITHMS
from matchfit_train.collector import Collector
from matchfit_train.config.settings import RunSettings, read_settings
from matchfit_train.envs import EnvStep, TensorEnv
from matchfit_train.spaces import GLOBAL_STATE, Spaces
from matchfit_train.trainer import build_network
from matchfit_train.wrappers import WRAPPERS


class ClockEnv(TensorEnv):
    """Every entry of the observation is the episode's step count. Environment i truncates after i + 2 steps."""

    def __init__(self, spaces, num_envs, device):
        self.spaces, self.num_envs, self.device = spaces, num_envs, torch.device(device)
        self.clock = torch.zeros(num_envs, device=device)

    def get_observation(self):
        shapes = {spec.name: (spec.shape, getattr(torch, spec.dtype)) for spec in self.spaces.inputs}
        return {
            name: self.clock.view(-1, *[1] * len(shape)).expand(-1, *shape).to(dtype, copy=True)
            for name, (shape, dtype) in shapes.items()
        } | (
            {GLOBAL_STATE: self.clock.new_zeros(self.num_envs, size)} if (size := self.spaces.global_state_size) else {}
        )

    def reset(self, seed):
        self.clock.zero_()
        return self.get_observation()

    def step(self, action):
        self.clock += 1
        final_observation = self.get_observation()
        truncated = self.clock == torch.arange(self.num_envs, device=self.device) + 2
        self.clock.masked_fill_(truncated, 0)
        reward, all_false = torch.ones_like(self.clock), torch.zeros_like(truncated)
        return EnvStep(
            self.get_observation(),
            final_observation,
            reward,
            reward,
            all_false,
            truncated,
            reward * torch.nan,
            all_false,
        )

    def reset_where(self, mask, observation):
        self.clock.masked_fill_(mask, 0)

    def state_dict(self):
        return {}

    def load_state_dict(self, state):
        pass


def make_collector(algorithm, task, device, has_wrappers=True, **settings):
    config, spaces = make_config(algorithm, task, envs=2, **settings), Spaces.from_adapter(make_adapter(task))
    network = build_network(config, spaces).to(device)
    learner = ALGORITHMS[algorithm].learner(network, config.settings, torch.device(device))
    env = ClockEnv(spaces, 2, device)
    wrapper_classes = [wrapper for wrapper in WRAPPERS if has_wrappers and wrapper.supports_spaces(spaces)]
    wrappers = [wrapper(env, spaces, config.settings) for wrapper in wrapper_classes]
    return Collector(env, wrappers, learner, read_settings(RunSettings, config.settings), 0, int)


@pytest.mark.parametrize(
    ("algorithm", "task", "settings"),
    [
        ("arppo", "BabyAI-GoToLocal-v0", {"rarity": 0.1, "recall": 0.1, "recurrence": 2}),
        ("hppo", "matchfit/HFO-Keeper-v0", {"lstm": True, "recurrence": 2}),
        ("ppo", "Pendulum-v1", {}),
        ("pddpg", "matchfit/HFO-EmptyGoal-v0", {}),
        ("mpdqn", "matchfit/Platform-v0", {}),
    ],
)
def test_the_loop_never_reads_a_tensors_value(algorithm, task, settings):
    """Tensors on the meta device have shapes but no values, so any branch on a value raises."""
    collector = make_collector(algorithm, task, "meta", rollout=2, **settings)
    with torch.no_grad():
        carry = collector.run_steps(collector.carry)
    assert carry.is_first.is_meta and carry.is_first.shape == (2,)


def test_a_rollout_aligns_observations_flags_and_final_observations():
    collector = make_collector("rppo", "Pendulum-v1", "cpu", has_wrappers=False, rollout=4, recurrence=2)
    rollout = collector.collect()
    assert rollout.observations["obs"][..., 0].T.tolist() == [[0, 1, 0, 1], [0, 1, 2, 0]]
    assert rollout.is_first.T.tolist() == [[1, 0, 1, 0], [1, 0, 0, 1]]
    assert rollout.truncated.T.tolist() == [[0, 1, 0, 1], [0, 0, 1, 0]]
    assert rollout.final_observations["obs"][:, 0].tolist() == [2, 3, 2]
    assert rollout.next_observation["obs"][:, 0].tolist() == [0, 1]
    assert rollout.final_states["h"].any(1).all() and rollout.next_state["h"].any(1).tolist() == [False, True]
    assert (collector.steps, collector.episodes.compute_metrics()["rollout/ep_len_mean"]) == (8, 7 / 3)
