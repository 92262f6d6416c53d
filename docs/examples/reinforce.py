"""A complete learner in one file: REINFORCE (Williams, 1992) with standardized returns. It has no environment loop."""

import torch

import matchfit_train
from matchfit_train.algorithms import ALGORITHMS, PLAIN, Algorithm
from matchfit_train.defaults import PPO
from matchfit_train.learners.base import Learner, UpdateSettings
from matchfit_train.learners.returns import compute_gae
from matchfit_train.networks.actor_critic import ActorCritic
from matchfit_train.networks.base import PolicyOutput
from matchfit_train.tensors import flatten_time


class ReinforceLearner(Learner):
    def __init__(self, network, settings, device):
        super().__init__(network, settings, device)
        self.optimizer = torch.optim.RMSprop(network.parameters(), lr=1e-3)

    @staticmethod
    def get_settings_classes(spaces):
        return UpdateSettings, *ActorCritic.get_settings_classes(spaces)

    @staticmethod
    def build_network(encoder, spaces, settings):
        return ActorCritic(encoder, spaces, settings)

    def select_action(self, observation, state):
        prediction = self.network(observation, state)
        action = prediction.distribution.sample()
        outputs = self.network.undo_reflection(self.network.head.to_outputs(action), observation)
        return PolicyOutput(outputs, {"action": action}, prediction.state)

    def learn(self, rollout, progress):
        zero_values = rollout.reward.new_zeros(len(rollout.reward) + 1, rollout.reward.shape[1])
        returns = compute_gae(rollout.reward, zero_values, rollout.done, self.run_settings.gamma, 1.0)
        advantages = (returns - returns.mean(1, keepdim=True)) / (returns.std() + 1e-8) * ~rollout.is_autoreset_step
        observations = flatten_time(rollout.observations)
        distribution = self.network(observations, rollout.initial_state, rollout.is_first).distribution
        loss = -(distribution.log_prob(rollout.fields["action"].flatten(0, 1)) * advantages.flatten()).mean()
        self.optimizer.zero_grad()
        loss.backward()
        self.optimizer.step()
        self.network.encoder.update_statistics(observations)
        return {"train/policy_gradient_loss": loss.item()}

    def get_components(self):
        return {"network": self.network, "optimizer": self.optimizer}


ALGORITHMS["reinforce"] = Algorithm("REINFORCE", ReinforceLearner, PLAIN, PPO)

if __name__ == "__main__":
    matchfit_train.train("reinforce", "CartPole-v1", "runs/reinforce", steps=30_000)
