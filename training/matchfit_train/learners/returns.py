"""Advantages and returns, as pure functions."""

import torch
from torch import Tensor


def compute_gae(rewards: Tensor, values: Tensor, done: Tensor, gamma: float, gae_lambda: float) -> Tensor:
    """Return generalized advantage estimates [T, B] (Schulman et al., 2016, equation 16).

    Args:
        rewards: [T, B]. At a truncated step, the reward must include the discounted value of the final observation.
        values: [T + 1, B].
        done: [T, B]. No estimate crosses the end of an episode.
        gamma: The discount factor.
        gae_lambda: The decay of the weights on longer returns.
    """
    assert rewards.shape == done.shape == values[1:].shape
    discounts = gamma * ~done
    advantages = rewards + discounts * values[1:] - values[:-1]
    for step in reversed(range(len(advantages) - 1)):
        advantages[step].addcmul_(discounts[step], advantages[step + 1], value=gae_lambda)
    return advantages


def compute_n_step_returns(
    rewards: Tensor, terminated: Tensor, done: Tensor, is_invalid: Tensor, gamma: float
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the terms of the n-step return (Sutton and Barto, 2018, equation 7.1), from arguments of shape [B, n].

    The sum stops after a step that ends its episode, and before an invalid step.

    Returns:
        The discounted sum of rewards [B], the discount on the value that follows [B], and the number of steps [B].
    """
    assert rewards.dim() == 2 and rewards.shape == terminated.shape == done.shape == is_invalid.shape
    is_after_end = done.cumsum(1) > done.long()
    is_used = ~is_after_end & (is_invalid.cumsum(1) == 0)
    weights = gamma ** torch.arange(rewards.shape[1], device=rewards.device)
    step_count = is_used.sum(1)
    return (rewards * weights * is_used).sum(1), gamma**step_count * ~(terminated & is_used).any(1), step_count
