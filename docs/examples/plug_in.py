"""A custom encoder and a custom PPO objective, registered in `ENCODERS` and `ALGORITHMS`."""

import torch
from torch import Tensor

import matchfit_train
from matchfit_train.algorithms import ALGORITHMS, PLAIN, Algorithm
from matchfit_train.defaults import PPO
from matchfit_train.encoders import ENCODERS
from matchfit_train.encoders.vector import VectorEncoder
from matchfit_train.learners.on_policy import OnPolicyLearner


class QuadraticEncoder(VectorEncoder):
    """Concatenates each feature and its square."""

    def __init__(self, source, settings) -> None:
        super().__init__(source, settings)
        self.size *= 2

    def forward(self, prepared: Tensor) -> Tensor:
        features = super().forward(prepared)
        return torch.cat([features, features.square() / 8], 1)


class KLPenaltyPPO(OnPolicyLearner):
    """PPO with a fixed KL penalty instead of clipping (Schulman et al., 2017, equation 8)."""

    def objective(self, log_ratio: Tensor, advantages: Tensor) -> Tensor:
        return log_ratio.exp() * advantages - (log_ratio.exp() - 1 - log_ratio)


ENCODERS["vector"] = QuadraticEncoder
ALGORITHMS["klppo"] = Algorithm("PPO with a KL penalty", KLPenaltyPPO, PLAIN, PPO)

if __name__ == "__main__":
    matchfit_train.train("klppo", "CartPole-v1", "runs/klppo", steps=15_000)
