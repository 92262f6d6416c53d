"""Known-answer tests of the training formulas."""

import gymnasium
import numpy as np
import pytest
import torch
from torch import distributions

from matchfit.grid.vector import GridVectorEnv
from matchfit_train.buffers.replay import ReplayBuffer
from matchfit_train.buffers.rollout import Rollout
from matchfit_train.encoders.normalizer import Normalizer
from matchfit_train.episodes import EpisodeLog
from matchfit_train.learners.losses import compute_clipped_surrogate, invert_gradients, zero_gradients
from matchfit_train.learners.optimizers import Adam
from matchfit_train.learners.returns import compute_gae, compute_n_step_returns
from matchfit_train.networks.distributions import (
    Categorical,
    Gaussian,
    GaussianMixture,
    Parameterized,
    Product,
)
from matchfit_train.schedules import compute_linear_decay
from matchfit_train.wrappers.normalization import ReturnStatistics
from matchfit_train.wrappers.visit_counts import DiscoveryTracker, VisitTracker

CPU = torch.device("cpu")


@pytest.mark.parametrize("seed", range(5))
def test_gae_sums_discounted_td_errors_within_an_episode(seed):
    torch.manual_seed(seed)
    rewards, values, done = torch.randn(12, 1), torch.randn(13, 1), torch.rand(12, 1) < 0.25
    actual = compute_gae(rewards, values, done, 0.9, 0.8)
    for start_step in range(12):
        total = 0
        for step in range(start_step, 12):
            total += 0.72 ** (step - start_step) * (rewards[step] + 0.9 * values[step + 1] * ~done[step] - values[step])
            if done[step]:
                break
        torch.testing.assert_close(actual[start_step], total)


def test_surrogate_is_the_minimum_of_clipped_and_unclipped_objectives():
    ratios, advantages = torch.tensor([2, 2, 0.5, 0.5]), torch.tensor([1.0, -1, 1, -1])
    assert compute_clipped_surrogate(ratios.log(), advantages, 0.25).tolist() == pytest.approx([1.25, -2, 0.5, -0.75])


def test_linear_decay_reaches_its_final_value_and_stays_constant():
    assert [compute_linear_decay(progress, 0.2, 0.5) for progress in (0, 0.25, 0.5, 2)] == pytest.approx(
        [1, 0.6, 0.2, 0.2]
    )


def test_n_step_returns_stop_at_termination_and_bootstrap_at_truncation():
    terminated, truncated, is_autoreset_step = torch.zeros(3, 4, 3, dtype=torch.bool)
    terminated[1, 1] = truncated[2, 1] = truncated[3, 1] = is_autoreset_step[3, 1] = True
    returns, discount, count = compute_n_step_returns(
        torch.ones(4, 3), terminated, terminated | truncated, is_autoreset_step, 0.5
    )
    assert returns.tolist() == [1.75, 1.5, 1.5, 1]
    assert discount.tolist() == [0.125, 0, 0.25, 0.5]
    assert count.tolist() == [3, 2, 2, 1]


def test_gradients_are_inverted_or_zeroed_at_the_bounds():
    ascent, value = torch.tensor([1.0, -1, 1, -1]), torch.tensor([75.0, 75, 150, 150])
    bounds = torch.tensor(0.0), torch.tensor(100.0)
    assert invert_gradients(ascent, value, *bounds).tolist() == [0.25, -0.75, -0.5, -1.5]
    assert zero_gradients(ascent, value, *bounds).tolist() == [1, -1, 0, 0]


def test_distributions_agree_with_torchs_up_to_their_constants():
    torch.manual_seed(0)
    logits, mean, log_std = torch.randn(1, 5).expand(20_000, 5), torch.randn(1, 2).expand(20_000, 2), torch.randn(2)
    first, second = distributions.Categorical(logits=logits[:, :2]), distributions.Categorical(logits=logits[:, 2:])
    normal, half_log = distributions.Normal(mean, log_std.exp()), 0.5 * np.log(2 * np.pi)

    multi = Product([Categorical(logits[:, :2]), Categorical(logits[:, 2:])], [1, 1])
    actions = multi.sample()
    torch.testing.assert_close(multi.log_prob(actions), first.log_prob(actions[:, 0]) + second.log_prob(actions[:, 1]))
    torch.testing.assert_close(multi.entropy(), first.entropy() + second.entropy())
    torch.testing.assert_close(actions[:, 1].long().bincount() / 20_000, second.probs[0], atol=0.015, rtol=0)

    gaussian = Gaussian(mean, log_std)
    values = gaussian.sample()
    torch.testing.assert_close(gaussian.log_prob(values), (normal.log_prob(values) + half_log).sum(1))
    torch.testing.assert_close(gaussian.entropy(), normal.entropy().sum(1))
    torch.testing.assert_close(values.std(0), log_std.exp(), atol=0, rtol=0.03)

    parameterized = Parameterized(Categorical(logits[:, :2]), gaussian, torch.eye(2))
    action = parameterized.sample()
    parameter_log_prob = (normal.log_prob(action[:, 1:]) + half_log).gather(1, action[:, :1].long())[:, 0]
    torch.testing.assert_close(parameterized.log_prob(action), first.log_prob(action[:, 0]) + parameter_log_prob)
    torch.testing.assert_close(parameterized.entropy(), first.entropy() + first.probs @ normal.entropy()[0])


def test_gaussian_mixture_samples_a_component_and_then_a_value():
    torch.manual_seed(0)
    probabilities, mean, std = (
        torch.tensor([[values]]).expand(20_000, 1, 2) for values in ([0.25, 0.75], [-3.0, 5], [0.5, 1])
    )
    mixture = GaussianMixture(probabilities.log(), mean, std.log())
    sample = mixture.sample()
    first, second = (sample[sample[:, 1] == component, 0] for component in (0, 1))
    actual = len(first) / 20_000, first.mean(), first.std(), second.mean(), second.std()
    assert actual == pytest.approx((0.25, -3, 0.5, 5, 1), abs=0.03)
    density = mixture.compute_log_densities(torch.tensor([[-2.0, 0]]).expand(20_000, 2))[0, 0]
    assert density == pytest.approx(np.log(0.25) - 2 - np.log(0.5))


def test_log_barrier_has_a_gradient_for_improbable_but_not_masked_actions():
    logits = torch.tensor([[0.0, -30, -1e9]], requires_grad=True)
    Categorical(logits).compute_log_barrier().backward()
    assert logits.grad[0].tolist() == pytest.approx([1 / 3, -1 / 3, 0])


def test_adam_matches_torch_adam_with_gradient_clipping():
    torch.manual_seed(0)
    actual_layer, expected_layer, inputs = torch.nn.Linear(3, 2), torch.nn.Linear(3, 2), torch.randn(6, 3)
    expected_layer.load_state_dict(actual_layer.state_dict())
    optimizer, torch_optimizer = (
        Adam(actual_layer, 1.0, beta1=0.8),
        torch.optim.Adam(expected_layer.parameters(), 0.1, betas=(0.8, 0.999)),
    )
    for scale, row in zip((10, 0.01, 10, 0.01, 1, 1), inputs, strict=True):
        optimizer.learning_rate.fill_(0.1)
        optimizer.step(scale * actual_layer(row).square().sum())
        torch_optimizer.zero_grad()
        (scale * expected_layer(row).square().sum()).backward()
        torch.nn.utils.clip_grad_norm_(expected_layer.parameters(), 1.0)
        torch_optimizer.step()
    torch.testing.assert_close(actual_layer.state_dict(), expected_layer.state_dict())


def test_normalizer_tracks_the_moments_of_all_batches():
    torch.manual_seed(0)
    values, normalizer = (
        torch.randn(90, 3).cumsum(0) * torch.tensor([1e-6, 1e4, 0]) + torch.tensor([0, 1e5, 3]),
        Normalizer(3),
    )
    for part in values.split([1, 59, 30]):
        normalizer.update_statistics(part)
    expected = (values - values.mean(0)) / values.std(0, correction=0)
    torch.testing.assert_close(normalizer(values), expected.nan_to_num(0), atol=1e-4, rtol=0)


def test_reward_scale_uses_discounted_returns_and_limits_rewards_to_ten():
    statistics = ReturnStatistics(1, 0.5, CPU)
    for reward, done in ((2, False), (3, True), (4, False)):
        statistics.add_steps(torch.tensor([[reward]]), torch.tensor([[done]]))
    assert statistics.compute_scale() == pytest.approx(((4 + 16 + 16) / 3) ** -0.5)
    statistics.add_steps(torch.zeros(1000, 1), torch.ones(1000, 1, dtype=torch.bool))
    assert statistics.compute_scale() == 10 / 4


def make_filled_replay(n_step, truncated_at=()):
    replay, all_false = ReplayBuffer(30, 0.5, n_step, CPU), torch.zeros(1, 3, dtype=torch.bool)
    for step in range(25):
        label, truncated = torch.tensor([[[0.0], [100], [200]]]) + step, all_false | (step in truncated_at)
        fields = {"observations": {"obs": label}, "reward": torch.ones(1, 3), "truncated": truncated}
        fields |= {"terminated": all_false, "is_autoreset_step": all_false}
        fields |= {"final_observations": {"obs": -label[0]}} if truncated.any() else {}
        replay.add_rollout(Rollout(**{name: {} for name in Rollout._fields} | fields))
    return replay


def test_replay_returns_matching_next_observations_after_the_buffer_wraps():
    sample = make_filled_replay(n_step=3).sample(500)
    assert (sample.next_observations["obs"] - sample.observations["obs"] == 3).all()
    assert set((sample.observations["obs"] % 100).flatten().tolist()) == set(range(15, 22))


def test_replay_uses_the_final_observation_of_a_truncation_while_it_is_stored():
    sample = make_filled_replay(n_step=2, truncated_at=(16, 18, 20, 24)).sample(500)
    columns = sample.observations["obs"][:, 0], sample.next_observations["obs"][:, 0], sample.discount, sample.is_valid
    actual = {
        obs: (next_obs, discount)
        for obs, next_obs, discount, is_valid in zip(*(column.tolist() for column in columns), strict=True)
        if is_valid
    }
    assert (actual[115], actual[119], actual[120], actual[121]) == ((116, 0.5), (-120, 0.25), (-120, 0.5), (123, 0.25))
    assert 116 not in actual


def test_finished_episode_has_monte_carlo_returns():
    replay = make_filled_replay(n_step=1, truncated_at=(21, 24))
    replay.compute_monte_carlo_returns(torch.tensor([[False, True, False]]))
    assert replay.outcomes["monte_carlo_return"][1:5, 1].nan_to_num(-1).tolist() == [-1, 1.75, 1.5, 1]


def test_convergence_waits_for_a_long_unfinished_episode():
    log, first, all_false = EpisodeLog(2), np.array([True, False]), np.zeros(2, bool)
    for step in range(200):
        log.add_step(np.zeros(2), first, first * 1.0, all_false, step)
    assert log.converged_at is None
    log.add_step(np.zeros(2), ~first, np.zeros(2), all_false, 200)
    assert log.converged_at == 200


def test_endless_episode_does_not_make_the_episode_log_grow_without_bound():
    log, done = EpisodeLog(1000), np.arange(1000) > 0
    for step in range(120):
        log.add_step(np.ones(1000), done, np.full(1000, np.nan), np.zeros(1000, bool), step)
    assert len(log.pending) <= 100_000
    assert log.compute_metrics()["rollout/ep_rew_mean"] == 1 and "rollout/success_rate" not in log.compute_metrics()


def test_a_state_is_new_once_per_episode_and_position_and_is_counted_over_episodes():
    env = GridVectorEnv(gymnasium.make("MiniGrid-Empty-16x16-v0"), 1, "SameStep")
    visits = VisitTracker(1, (7, 7, 3), CPU)
    for episode in (1, 2):
        visits.reset_where(torch.tensor([True]))
        visits.visit_views(torch.from_numpy(env.reset(seed=0)[0]))
        visited_poses = {env.scene(0)[1:]}
        for action in np.random.default_rng(1).choice(4, (50, 1), p=[0.15, 0.15, 0.6, 0.1]):
            visits.move_agents(torch.from_numpy(action))
            is_new, hashes = visits.visit_views(torch.from_numpy(env.step(action)[0]))
            assert is_new == (env.scene(0)[1:] not in visited_poses)
            assert visits.count_episodes(hashes, is_new) == episode or not is_new
            visited_poses.add(env.scene(0)[1:])


def test_each_cell_and_each_object_is_discovered_once():
    env = gymnasium.make("MiniGrid-DoorKey-8x8-v0").unwrapped
    view = env.reset(seed=1)[0]["image"]
    visits = VisitTracker(1, (7, 7, 3), CPU)
    discoveries = DiscoveryTracker(visits, (7, 7, 3))

    def visit_view():
        visits.visit_views(torch.from_numpy(view[None]))
        return discoveries.visit_views(torch.from_numpy(view[None]))

    def get_visible_cells():
        return {(x, y) for x in range(8) for y in range(8) if (cell := env.relative_coords(x, y)) and view[cell][0]}

    visit_view()
    seen_cells, has_carried = get_visible_cells(), False
    for action in np.random.default_rng(0).choice(5, 400, p=[0.2, 0.2, 0.3, 0.2, 0.1]):
        view = env.step(action)[0]["image"]
        visits.move_agents(torch.tensor([action]))
        cell_count, object_count = visit_view()
        assert cell_count == len(get_visible_cells() - seen_cells)
        seen_cells |= get_visible_cells()
        if action == 3:
            assert object_count == (env.carrying is not None and not has_carried)
        has_carried |= env.carrying is not None
    assert has_carried
