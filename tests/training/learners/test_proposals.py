"""The multiple action proposals of `pddpg` and `mpdqn`."""

import numpy as np
import pytest
import torch
from gymnasium import spaces

from learning import make_trainer
from toy_tasks import ContextualBanditEnv


class DeceptiveBandit(ContextualBanditEnv):
    """The reward rises towards x = 1 almost everywhere, and has a higher peak around x = -0.6."""

    observation_space = spaces.Discrete(2)
    action_space = spaces.Tuple([spaces.Discrete(1), spaces.Box(-1, 1, (1,))])

    def get_observation(self):
        return self.cue

    def score_action(self, action):
        x = action[1][0]
        return float(0.5 * x + 1.5 * np.exp(-(((x + 0.6) / 0.1) ** 2))), abs(x + 0.6) < 0.1


@pytest.mark.slow
@pytest.mark.parametrize(
    ("algorithm", "overrides", "expected"), [("pddpg", {}, -0.6), ("mpdqn", {}, -0.6), ("mpdqn", {"proposals": 1}, 1)]
)
def test_proposals_find_the_optimum_that_a_single_one_misses(algorithm, overrides, expected):
    trainer = make_trainer(algorithm, DeceptiveBandit, learning_starts=500, batch=64, **overrides)
    for _ in range(250):
        trainer.run_iteration()
    outputs, _ = trainer.network.act({"obs": torch.arange(2)}, {})
    assert outputs["params"][:, 0].tolist() == pytest.approx([expected] * 2, abs=0.15)


def test_the_selected_proposal_has_the_best_legal_score():
    network = make_trainer("pddpg", "matchfit/Platform-v0", proposals=2).network
    proposals = torch.tensor([[9.0, 1, 0, 1, 1, 1], [0, 0, 2, 2, 2, 2]]).repeat(2, 1)  # Three scores, three parameters.
    mask = torch.tensor([[0, 0, 0], [-1e9, 0, 0]])
    assert network.select_proposal(proposals, mask).equal(proposals[:2])


@pytest.mark.parametrize("bounding", ["invert", "squash"])
def test_proposals_start_spread_over_each_parameters_range(bounding):
    actor = make_trainer("mpdqn", "matchfit/Platform-v0", bounding=bounding).network.actor
    for weight in actor.parameters():
        weight.data.zero_()
    expected = torch.tensor([-0.75, -0.25, 0.25, 0.75])[:, None].expand(-1, 3)
    torch.testing.assert_close(actor(torch.zeros(1, 9)).sort(0).values, expected)
