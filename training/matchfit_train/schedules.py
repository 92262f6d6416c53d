"""Schedules of hyperparameters over the course of a run."""

from typing import NamedTuple

_MIN_LEARNING_RATE_FACTOR = 0.02


class Progress(NamedTuple):
    steps: int  # The environment steps so far.
    fraction: float  # `steps` divided by `schedule_steps`.
    convergence_ratio: float  # `steps` divided by the step at which the run converged, or 0 before that.

    def get_convergence_ramp(self, end_ratio: float) -> float:
        """Return a factor that rises from 0 to 1 as `convergence_ratio` rises from `end_ratio - 1` to `end_ratio`."""
        return min(max(self.convergence_ratio - end_ratio + 1, 0.0), 1.0)


def compute_linear_decay(fraction: float, final_value: float, duration: float = 1.0) -> float:
    """Return a factor that falls from 1 to `final_value` as `fraction` rises from 0 to `duration`."""
    remaining = max(0.0, 1 - fraction / duration) if duration else 0.0
    return final_value + (1 - final_value) * remaining


def adapt_learning_rate_factor(factor: float, kl: float, target_kl: float) -> float:
    """Return the next multiplier of the learning rate, which steers `kl` towards `target_kl` (Rudin et al., 2022).

    As a policy's variance shrinks, steps of a constant size change it more, until one destroys it.
    """
    if kl > target_kl:
        return max(factor / 1.3, _MIN_LEARNING_RATE_FACTOR)
    return min(factor * 1.1, 1.0)
