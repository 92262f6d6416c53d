"""Observation normalization, as a part of the network."""

import torch
from torch import Tensor, nn

_MAX_STANDARD_DEVIATIONS = 8.0


class Normalizer(nn.Module):
    """Standardizes [N, channels, ...] by each channel's running mean and standard deviation, in any units."""

    count: Tensor
    mean: Tensor
    variance: Tensor
    shift: Tensor
    scale: Tensor

    def __init__(self, channel_count: int, trailing_axes: int = 0) -> None:
        super().__init__()
        shape = (channel_count,) + (1,) * trailing_axes
        self.register_buffer("count", torch.zeros((), dtype=torch.float64))
        self.register_buffer("mean", torch.zeros(shape, dtype=torch.float64))
        self.register_buffer("variance", torch.zeros(shape, dtype=torch.float64))
        self.register_buffer("shift", torch.zeros(shape))
        self.register_buffer("scale", torch.ones(shape))

    def forward(self, values: Tensor) -> Tensor:
        return ((values - self.shift) * self.scale).clamp(-_MAX_STANDARD_DEVIATIONS, _MAX_STANDARD_DEVIATIONS)

    def update_statistics(self, values: Tensor) -> None:
        """Merge the moments of a batch into the running moments (Chan, Golub and LeVeque, 1979)."""
        axes = [0, *range(2, values.dim())]
        variance, mean = torch.var_mean(values.double(), axes, correction=0, keepdim=True)
        self.count += len(values)
        weight = len(values) / self.count
        difference = mean[0] - self.mean
        self.mean += weight * difference
        self.variance += weight * (variance[0] - self.variance + (1 - weight) * difference.square())
        rounding_error = 1e-6 * self.mean.abs() + 1e-12  # This keeps a constant channel at zero.
        self.shift.copy_(self.mean)
        self.scale.copy_(1 / self.variance.sqrt().maximum(rounding_error))
