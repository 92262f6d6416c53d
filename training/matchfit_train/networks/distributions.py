"""Action distributions over N rows. An action is a float tensor [N, entries]: the choices, then any real values."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

_STANDARD_NORMAL_ENTROPY = 0.5 * math.log(2 * math.pi * math.e)
_LABEL_NOISE = 0.03
_MIN_LOG_PROB = -1e4  # A masked action's log probability is below this.


class Distribution:
    def sample(self) -> Tensor:
        raise NotImplementedError

    def log_prob(self, action: Tensor) -> Tensor:
        """Return [N] log probabilities. A Gaussian's omits its constant, which cancels in a ratio."""
        raise NotImplementedError

    def entropy(self) -> Tensor:
        raise NotImplementedError

    def compute_log_barrier(self) -> Tensor:
        """Return [N] losses that keep every choice in use."""
        raise NotImplementedError


class Categorical(Distribution):
    def __init__(self, logits: Tensor) -> None:
        self.log_probs = logits.log_softmax(-1)

    def sample(self) -> Tensor:
        gumbel_noise = -(-torch.rand_like(self.log_probs).log()).log()
        return (self.log_probs + gumbel_noise).argmax(-1, keepdim=True).float()

    def log_prob(self, action: Tensor) -> Tensor:
        return self.log_probs.gather(-1, action.long()).squeeze(-1)

    def entropy(self) -> Tensor:
        return -(self.log_probs.exp() * self.log_probs).sum(-1)

    def compute_log_barrier(self) -> Tensor:
        """Return −mean log π (Agarwal et al., 2021, section 5.2). A masked action has no gradient.

        This loss leaves a bad action a probability that is inversely proportional to its disadvantage. Under an
        entropy bonus that probability decays exponentially, so the action's parameters are never improved.
        """
        return -self.log_probs.clamp(min=_MIN_LOG_PROB).mean(-1)


class Product(Distribution):
    """Independent distributions, whose actions are concatenated. Part i has `widths[i]` entries."""

    def __init__(self, parts: Sequence[Distribution], widths: Sequence[int]) -> None:
        self.parts = parts
        self.widths = list(widths)

    def sample(self) -> Tensor:
        return torch.cat([part.sample() for part in self.parts], 1)

    def log_prob(self, action: Tensor) -> Tensor:
        pairs = zip(self.parts, action.split(self.widths, 1), strict=True)
        return torch.stack([part.log_prob(entries) for part, entries in pairs]).sum(0)

    def entropy(self) -> Tensor:
        return torch.stack([part.entropy() for part in self.parts]).sum(0)


class Gaussian(Distribution):
    """A diagonal Gaussian. `mean` is [N, values], and `log_std` is [values] or [N, values]."""

    def __init__(self, mean: Tensor, log_std: Tensor) -> None:
        self.mean = mean
        self.log_std = log_std

    def sample(self) -> Tensor:
        return self.mean + self.log_std.exp() * torch.randn_like(self.mean)

    def compute_log_densities(self, values: Tensor) -> Tensor:
        return -0.5 * ((values - self.mean) * (-self.log_std).exp()).square() - self.log_std

    def compute_entropies(self) -> Tensor:
        return self.log_std + _STANDARD_NORMAL_ENTROPY

    def log_prob(self, action: Tensor) -> Tensor:
        return self.compute_log_densities(action).sum(-1)

    def entropy(self) -> Tensor:
        return self.compute_entropies().sum(-1).expand(len(self.mean))


class GaussianMixture:
    """A mixture of Gaussians for each value, which lets training compare values that are far apart.

    The arguments are [N, values, components]. A sample is the values followed by the indices of their components,
    whose choice counts as part of the action.
    """

    def __init__(self, logits: Tensor, mean: Tensor, log_std: Tensor) -> None:
        self.component = Categorical(logits)
        self.mean = mean
        self.log_std = log_std

    def sample(self) -> Tensor:
        component = self.component.sample()
        return torch.cat([self._select_gaussian(component).sample(), component[..., 0]], 1)

    def compute_log_densities(self, sample: Tensor) -> Tensor:
        values, component = sample.unflatten(1, (2, -1)).unbind(1)
        component = component[..., None]
        return self.component.log_prob(component) + self._select_gaussian(component).compute_log_densities(values)

    def compute_marginal_log_densities(self, values: Tensor) -> Tensor:
        """Return the log density of `values` [N, values], whichever components they come from."""
        log_densities = Gaussian(self.mean, self.log_std).compute_log_densities(values[..., None])
        return (self.component.log_probs + log_densities).logsumexp(-1)

    def compute_entropies(self) -> Tensor:
        probabilities = self.component.log_probs.detach().exp()
        return self.component.entropy() + (probabilities * self.log_std).sum(-1) + _STANDARD_NORMAL_ENTROPY

    def _select_gaussian(self, component: Tensor) -> Gaussian:
        index = component.long()
        return Gaussian(self.mean.gather(-1, index)[..., 0], self.log_std.gather(-1, index)[..., 0])


class Parameterized(Distribution):
    """An action type and its parameters, after H-PPO (Fan et al., 2019).

    Only the chosen type's parameters count, which `parameter_mask` [types, values] identifies.
    """

    def __init__(self, choice: Categorical, params: Gaussian | GaussianMixture, parameter_mask: Tensor) -> None:
        self.choice = choice
        self.params = params
        self.parameter_mask = parameter_mask

    def sample(self) -> Tensor:
        return torch.cat([self.choice.sample(), self.params.sample()], 1)

    def log_prob(self, action: Tensor) -> Tensor:
        is_used = self.parameter_mask[action[:, 0].long()]
        log_densities = self.params.compute_log_densities(action[:, 1:])
        return self.choice.log_prob(action[:, :1]) + (log_densities * is_used).sum(-1)

    def compute_imitation_loss(self, labels: Tensor) -> Tensor:
        """Return the negative log likelihood of `labels` [N, 1 + values], or 0 where their type is masked.

        Noise is added to the parameters, because the variance would collapse on a teacher's constant ones.
        """
        values = labels[:, 1:] + _LABEL_NOISE * torch.randn_like(labels[:, 1:])
        if isinstance(self.params, GaussianMixture):
            log_densities = self.params.compute_marginal_log_densities(values)
        else:
            log_densities = self.params.compute_log_densities(values)
        type_log_prob, is_used = self.choice.log_prob(labels[:, :1]), self.parameter_mask[labels[:, 0].long()]
        return torch.where(type_log_prob > _MIN_LOG_PROB, -type_log_prob - (log_densities * is_used).sum(-1), 0)

    def entropy(self) -> Tensor:
        """The weights of the parameters' entropies are detached, so that types with more parameters are not favored."""
        return self.choice.entropy() + (self._compute_usage() * self.params.compute_entropies()).sum(-1)

    def compute_log_barrier(self) -> Tensor:
        barrier = self.choice.compute_log_barrier()
        if isinstance(self.params, GaussianMixture):
            return barrier + (self._compute_usage() * self.params.component.compute_log_barrier()).sum(-1)
        return barrier

    def _compute_usage(self) -> Tensor:
        """Return the probability that each parameter is used."""
        return self.choice.log_probs.detach().exp() @ self.parameter_mask
