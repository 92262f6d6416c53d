"""Objectives and gradient transformations, as pure functions."""

import torch
from torch import Tensor


def compute_clipped_surrogate(log_ratio: Tensor, advantages: Tensor, clip_range: float) -> Tensor:
    """Return PPO's objective for each sample (Schulman et al., 2017, equation 7)."""
    assert log_ratio.shape == advantages.shape
    ratio = log_ratio.clamp(max=10).exp()
    return torch.minimum(ratio * advantages, ratio.clamp(1 - clip_range, 1 + clip_range) * advantages)


def invert_gradients(ascent: Tensor, value: Tensor, low: Tensor, high: Tensor) -> Tensor:
    """Scale each gradient by the fraction of the range left in its direction (Hausknecht and Stone, 2016, section 5).

    Beyond a bound that fraction is negative, which reverses the gradient.
    """
    assert ascent.shape == value.shape
    return ascent * torch.where(ascent > 0, high - value, value - low) / (high - low).clamp(min=1e-30)


def zero_gradients(ascent: Tensor, value: Tensor, low: Tensor, high: Tensor) -> Tensor:
    """Zero the gradient of each value that is outside its bounds (Hausknecht and Stone, 2016, section 5)."""
    assert ascent.shape == value.shape
    return ascent * ((value > low) & (value < high))
