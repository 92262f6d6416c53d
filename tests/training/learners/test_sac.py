import pytest
import torch
from torch.distributions import Normal, TanhTransform, TransformedDistribution

import matchfit
from learning import make_trainer
from matchfit_train import train
from matchfit_train.networks.stochastic import sample_squashed_gaussian


def test_squashed_density_matches_the_change_of_variables():
    torch.manual_seed(0)
    mean, log_std = torch.randn(2, 50, 3, dtype=torch.float64)
    sample, log_densities = sample_squashed_gaussian(mean, log_std - 1)
    expected = TransformedDistribution(Normal(mean, (log_std - 1).exp()), TanhTransform()).log_prob(sample)
    torch.testing.assert_close(log_densities, expected)


def test_replayed_history_reproduces_the_features_of_acting():
    trainer = make_trainer("sac", "CartPole-v1", lstm=True, learning_starts=10**6, normalise_observations=False)
    for _ in range(40):
        trainer.run_iteration()
    learner, network = trainer.learner, trainer.network
    batch = learner.replay.sample(200)
    assert batch.history["is_first"][:, 1:].any()
    state = {name: batch.fields[f"state/{name}"] for name in ("h", "c")}
    expected = network.core(network.encoder(batch.observations), state, None)[0]
    torch.testing.assert_close(
        learner.compute_features(batch.observations, batch.history, batch.fields["is_first"]), expected
    )


def test_each_type_is_valued_from_only_its_own_parameters():
    critic = make_trainer("sac", "matchfit/Platform-v0").learner.critic
    features, params = torch.randn(6, 9), torch.rand(6, 3, requires_grad=True)
    values, action_type = critic.compute_all_values(features, params), torch.arange(6) % 3
    torch.testing.assert_close(values[:, torch.arange(6), action_type], critic(features, action_type, params))
    assert torch.autograd.grad(values[..., 1].sum(), params)[0].any(0).tolist() == [False, True, False]


@pytest.mark.slow
@pytest.mark.long
def test_pendulum_is_solved_in_6000_steps(tmp_path):
    train("sac", "Pendulum-v1", tmp_path, steps=6000)
    assert matchfit.evaluate(tmp_path, episodes=100)["mean_return"] > -200
