"""Tasks on which no default was tuned, except Catch. `scale` multiplies rewards, action bounds and observations."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces


class Catch(gymnasium.Env):
    """Move a paddle under a falling ball, seen as an 84 × 84 RGB image."""

    observation_space = spaces.Box(0, 255, (84, 84, 3), np.uint8)
    action_space = spaces.Discrete(3)
    CELLS, PIXELS = 12, 7

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self.column, self.paddle = self.np_random.integers(self.CELLS, size=2)
        self.row = 0
        return self._render_image(), {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict]:
        self.paddle = np.clip(self.paddle + action - 1, 0, self.CELLS - 1)
        self.row += 1
        landed = self.row == self.CELLS - 1
        caught = landed and self.paddle == self.column
        return self._render_image(), float(landed * (2 * caught - 1)), landed, False, {"is_success": caught}

    def _render_image(self) -> np.ndarray:
        cells = np.zeros((self.CELLS, self.CELLS, 3), np.uint8)
        cells[self.row, self.column, 0] = cells[-1, self.paddle, 1] = 255
        return cells.repeat(self.PIXELS, 0).repeat(self.PIXELS, 1)


class Courier(gymnasium.Env):
    """Drive by a vector to a parcel, grip it with a force that suits its weight, and drive it home. Parameterized."""

    def __init__(self, scale: float = 1.0) -> None:
        self.scale = scale
        self.observation_space = spaces.Box(-np.inf, np.inf, (6,))
        boxes = spaces.Tuple([spaces.Box(-0.5 * scale, 0.5 * scale, (2,)), spaces.Box(0, 2 * scale, (1,))])
        self.action_space = spaces.Tuple([spaces.Discrete(2), boxes])

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self.position, self.parcel = self.np_random.uniform(-1, 1, (2, 2))
        self.weight = self.np_random.uniform(0.3, 1.7)
        self.loaded = False
        self.step_count = 0
        return self._get_observation(), {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict]:
        action_type, (drive, (force,)) = action
        self.step_count += 1
        previous_distance = self._get_distance()
        reward = -0.02
        if action_type == 0:
            self.position = self.position + drive / self.scale
            reward += previous_distance - self._get_distance()
        elif not self.loaded and previous_distance < 0.25 and abs(force / self.scale - self.weight) < 0.25:
            self.loaded = True
            reward += 1
        is_delivered = self.loaded and self._get_distance() < 0.15
        return (
            self._get_observation(),
            self.scale * (reward + is_delivered),
            is_delivered,
            self.step_count == 30,
            {"is_success": is_delivered},
        )

    def _get_distance(self) -> float:
        return float(np.linalg.norm(self.position - (0 if self.loaded else self.parcel)))

    def _get_observation(self) -> np.ndarray:
        return np.array([*self.position * self.scale, *self.parcel * self.scale, self.weight, self.loaded], np.float32)


class Tank(gymnasium.Env):
    """Pump a leaking tank to a level, and hold it there. Continuous, with a `Dict` observation."""

    def __init__(self, scale: float = 1.0) -> None:
        self.scale = scale
        self.observation_space = spaces.Dict(levels=spaces.Box(0, np.inf, (2,)), leak=spaces.Discrete(3))
        self.action_space = spaces.Box(0, scale, (1,))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[dict, dict]:
        super().reset(seed=seed)
        self.level, self.target_level = self.np_random.uniform(0.5, 2, 2)
        self.leak = int(self.np_random.integers(3))
        self.step_count = 0
        return self._get_observation(), {}

    def step(self, action: Any) -> tuple[dict, float, bool, bool, dict]:
        self.step_count += 1
        self.level += float(action[0]) / self.scale - (0.15 + 0.1 * self.leak) * self.level
        error = abs(self.level - self.target_level)
        return self._get_observation(), -self.scale * error, False, self.step_count == 30, {"is_success": error < 0.05}

    def _get_observation(self) -> dict:
        return {"levels": np.array([self.level, self.target_level], np.float32) * self.scale, "leak": self.leak}


class Errand(gymnasium.Env):
    """Be told which of three doors to knock at and how hard, and then wait four to eight steps. It needs recurrence."""

    observation_space = spaces.Box(-1, 1, (5,))
    action_space = spaces.Tuple([spaces.Discrete(3), spaces.Box(0, 10, (1,))])

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self.door = self.np_random.integers(3)
        self.force = self.np_random.uniform(1, 9)
        self.remaining_steps = self.np_random.integers(4, 9)
        return np.array([*np.eye(3)[self.door], self.force / 10, 0], np.float32), {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict]:
        door, (force,) = action
        self.remaining_steps -= 1
        obs = np.array([0, 0, 0, 0, self.remaining_steps == 0], np.float32)
        if self.remaining_steps >= 0:
            return obs, 0.0, False, False, {}
        error = abs(force - self.force)
        return (
            obs,
            float((door == self.door) * (1 - error / 10)),
            True,
            False,
            {"is_success": door == self.door and error < 1},
        )


for _task in (Catch, Courier, Tank, Errand):
    gymnasium.register(f"{_task.__name__}-v0", _task)
