"""A pool of opposing policies, which are sampled by their win rates (Vinyals et al., 2019)."""

from dataclasses import dataclass, field

import numpy as np

from matchfit.policy.base import Policy

SCRIPTED = -1  # The opponent index of the environment's own players.
_WIN_RATE_STEP = 0.005  # The weight of one episode in the moving average.
_MIN_WEIGHT = 0.1


@dataclass
class OpponentPool:
    """`policies` may be replaced while episodes run, and may grow to `capacity` entries."""

    policies: list[Policy] = field(default_factory=list)
    capacity: int = 1
    scripted_fraction: float = 0.0  # The fraction of episodes against the environment's own players.

    def make_win_rates(self) -> np.ndarray:
        return np.full(self.capacity, 0.5)

    def select_opponents(self, win_rates: np.ndarray, uniforms: np.ndarray) -> np.ndarray:
        """Return an index into `policies`, or SCRIPTED, for each random number in [0, 1)."""
        weights = win_rates[: len(self.policies)] + _MIN_WEIGHT
        boundaries = np.cumsum(weights) / weights.sum() * (1 - self.scripted_fraction)
        indices = np.searchsorted(boundaries, uniforms, side="right")
        return np.where(indices < len(boundaries), indices, SCRIPTED)

    def record_result(self, win_rates: np.ndarray, opponent_index: int, opponent_score: float) -> None:
        if opponent_index != SCRIPTED:
            win_rates[opponent_index] += _WIN_RATE_STEP * (opponent_score - win_rates[opponent_index])
