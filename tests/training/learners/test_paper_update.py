"""`pddpg --preset paper` against Hausknecht and Stone's update, written out in NumPy with no autograd."""

import numpy as np
import pytest
import torch

from learning import make_trainer
from matchfit_train.tensors import map_tensors

LOW = np.array([-1, -1, -1, -1, 0, -180, -180, -180, 0, -180])
HIGH = np.array([1, 1, 1, 1, 100, 180, 180, 180, 100, 180])
FEATURE_COUNT = 59
AUTHORS_CODE_SETTINGS = {"tau": 1e-3, "target_every": 1, "unit_params": False, "first_value": 1.0}


def get_weights(module):
    return [parameter.detach().double().numpy() for parameter in module.parameters()]


def forward(weights, inputs):
    """Return the input of each layer, followed by the network's output."""
    activations = [inputs]
    for index in range(0, len(weights), 2):
        pre_activations = activations[-1] @ weights[index].T + weights[index + 1]
        activations.append(
            pre_activations
            if index == len(weights) - 2
            else np.where(pre_activations > 0, pre_activations, 0.01 * pre_activations)
        )
    return activations


def backward(weights, activations, output_gradient):
    """Return the gradients with respect to the weights and to the input, given the gradient at the output."""
    gradients = []
    for layer in reversed(range(len(activations) - 1)):
        gradients = [output_gradient.T @ activations[layer], output_gradient.sum(0), *gradients]
        output_gradient = output_gradient @ weights[2 * layer]
        if layer:
            output_gradient = np.where(activations[layer] > 0, output_gradient, 0.01 * output_gradient)
    return gradients, output_gradient


class ReferenceNetwork:
    def __init__(self, module, epsilon):
        self.epsilon = epsilon
        self.weights = get_weights(module)
        self.target = get_weights(module)
        self.first_moments = [0 * weight for weight in self.weights]
        self.second_moments = [0 * weight for weight in self.weights]
        self.norms = []

    def step(self, gradients):
        self.norms.append(norm := np.sqrt(sum((gradient**2).sum() for gradient in gradients)))
        step_count = len(self.norms)
        for index, gradient in enumerate(gradients):
            clipped = gradient * min(1, 10 / norm)
            self.first_moments[index] = 0.95 * self.first_moments[index] + 0.05 * clipped
            self.second_moments[index] = 0.999 * self.second_moments[index] + 0.001 * clipped**2
            deviation = np.sqrt(self.second_moments[index] / (1 - 0.999**step_count))
            self.weights[index] -= (
                1e-3 * self.first_moments[index] / (1 - 0.95**step_count) / (deviation + self.epsilon)
            )

    def update_target(self, tau):
        for target, weight in zip(self.target, self.weights, strict=True):
            target += tau * (weight - target)


def update_networks(actor, critic, states, actions, rewards, next_states, done, low, high):
    next_actions = forward(actor.target, next_states)[-1]
    next_values = forward(critic.target, np.hstack([next_states, next_actions]))[-1]
    targets = rewards + 0.99 * next_values * ~done
    activations = forward(critic.weights, np.hstack([states, actions]))
    critic.step(backward(critic.weights, activations, (activations[-1] - targets) / 32)[0])

    actor_activations = forward(actor.weights, states)
    activations = forward(critic.weights, np.hstack([states, actor_activations[-1]]))
    output_gradient = backward(critic.weights, activations, -np.ones((32, 1)))[1][:, FEATURE_COUNT:]
    distance_to_bound = np.where(output_gradient < 0, high - actor_activations[-1], actor_activations[-1] - low)
    actor.step(backward(actor.weights, actor_activations, output_gradient * distance_to_bound / (high - low))[0])


@pytest.mark.parametrize(
    ("overrides", "bounds", "is_clipped"),
    [
        pytest.param({}, (-1, 1), False, id="the preset"),
        pytest.param(
            {"tau": 0.2, "target_every": 5, "adam_epsilon": 1e-6}, (-1, 1), False, id="a shorter last target period"
        ),
        pytest.param(AUTHORS_CODE_SETTINGS, (LOW, HIGH), False, id="the authors' code", marks=pytest.mark.slow),
        pytest.param(
            AUTHORS_CODE_SETTINGS | {"init_std": 0.2, "hidden": [96, 48, 24]}, (LOW, HIGH), True, id="clipped"
        ),
    ],
)
def test_update_matches_the_numpy_reference(overrides, bounds, is_clipped):
    trainer = make_trainer("pddpg", "matchfit/HFO-EmptyGoal-v0", "paper", replay=4096, **overrides)
    for _ in range(120):
        trainer.run_iteration()
    learner = trainer.learner
    settings = learner.settings
    actor, critic = (
        ReferenceNetwork(module, settings.adam_epsilon) for module in (learner.network.actor, learner.critic)
    )
    initial_weights = get_weights(learner.network.actor), get_weights(learner.critic)
    learner.actor_optimizer.learning_rate.fill_(learner.settings.actor_learning_rate)
    learner.critic_optimizer.learning_rate.fill_(learner.settings.critic_learning_rate)

    torch.manual_seed(0)
    candidates = learner.replay.sample(2048)
    # Sorting by discount puts every terminal transition in the batch.
    batch = map_tensors(lambda column: column[candidates.discount.argsort(stable=True)[: 8 * 32]], candidates)
    learner.run_updates(batch)
    assert (batch.discount == 0).any()
    for target_period in batch.split_rows(32 * settings.target_interval):
        for minibatch in target_period.split_rows(32):
            states, next_states = (
                obs["obs"][:, :FEATURE_COUNT].numpy() for obs in (minibatch.observations, minibatch.next_observations)
            )
            rewards, done = minibatch.returns.numpy()[:, None], minibatch.discount.numpy()[:, None] == 0
            update_networks(
                actor, critic, states, minibatch.fields["action"].numpy(), rewards, next_states, done, *bounds
            )
        for _ in target_period.split_rows(32):
            actor.update_target(settings.tau)
            critic.update_target(settings.tau)

    assert (min(actor.norms) > 10 and min(critic.norms) > 10) == is_clipped
    for module, expected, initial in [
        (learner.network.actor, actor.weights, initial_weights[0]),
        (learner.critic, critic.weights, initial_weights[1]),
        (learner.target_actor, actor.target, initial_weights[0]),
        (learner.target_critic, critic.target, initial_weights[1]),
    ]:
        for actual_weight, expected_weight, initial_weight in zip(get_weights(module), expected, initial, strict=True):
            rounding = np.finfo(np.float32).eps * np.linalg.norm(initial_weight)  # Targets barely move.
            assert (
                np.linalg.norm(actual_weight - expected_weight)
                < 0.01 * np.linalg.norm(expected_weight - initial_weight) + rounding
            )
