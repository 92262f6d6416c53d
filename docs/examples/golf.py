"""A custom task with parameterized actions: `matchfit train hppo --env golf:Golf-v0 --out runs/golf`."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

DRIVE, PUTT = range(2)
DISTANCE_NOISE = (0.05, 0.01)  # The relative standard deviation for each club.
HOLE_RADIUS = 1.0  # In meters.
MAX_STROKES = 6


class Golf(gymnasium.Env):
    """Choose a club and a distance until the ball is in the hole. The observation is the offset to it, in meters."""

    observation_space = spaces.Box(-2000, 2000, (1,))
    action_space = spaces.Tuple(
        [spaces.Discrete(2), spaces.Tuple([spaces.Box(20, 200, (1,)), spaces.Box(-20, 20, (1,))])]
    )

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self.offset = self.np_random.uniform(10, 200)
        self.stroke_count = 0
        return np.array([self.offset], np.float32), {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict]:
        club, distances = action
        previous_distance = abs(self.offset)
        self.offset -= distances[club][0] * self.np_random.normal(1, DISTANCE_NOISE[club])
        self.stroke_count += 1
        is_success = abs(self.offset) < HOLE_RADIUS
        reward = is_success + (previous_distance - abs(self.offset)) / 200 - 0.05
        return (
            np.array([self.offset], np.float32),
            reward,
            is_success,
            self.stroke_count == MAX_STROKES,
            {"is_success": is_success},
        )


gymnasium.register("Golf-v0", entry_point=Golf)
