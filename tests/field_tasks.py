"""Environments with unusual but common behavior, for the tests of the environment contract."""

import ctypes
import fcntl
import os
import time
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium import spaces
from minigrid.core.grid import Grid
from minigrid.core.mission import MissionSpace
from minigrid.core.world_object import Goal
from minigrid.minigrid_env import MiniGridEnv


class Countdown(gymnasium.Env):
    """Rewards 1 per step and truncates after `length` steps, or after `config["duration"]`."""

    observation_space = spaces.Box(-1, 1, (1,))
    action_space = spaces.Discrete(2)

    def __init__(self, length=5, config=None):
        self.length = sum(config.values()) if config else length

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.step_count = 0
        return self.get_observation(), {}

    def step(self, action):
        self.step_count += 1
        return self.get_observation(), 1.0, False, self.step_count == self.length, {}

    def get_observation(self):
        return np.zeros(1, np.float32)


class Survival(Countdown):
    """Always reports success. Each correct answer to a cue prolongs the episode, up to 80 steps."""

    def get_observation(self):
        self.cue = int(self.np_random.integers(2))
        return np.array([self.cue], np.float32)

    def step(self, action):
        self.step_count += 1
        is_done = action != self.cue or self.step_count == 80
        return self.get_observation(), 1.0, is_done, False, {"is_success": True}


class Constant(Countdown):
    """Returns `value` as its observation from step `first_step` on, even if `space` does not contain it."""

    def __init__(self, space, value, first_step=0):
        super().__init__(length=50)
        self.observation_space, self.value, self.first_step = space, value, first_step

    def get_observation(self):
        return self.value if self.step_count >= self.first_step else self.observation_space.sample()


class Exclusive(Countdown):
    """Holds one of `licenses` file locks from construction until `close`."""

    def __init__(self, directory, licenses=1):
        super().__init__()
        for index in range(licenses):
            self.lock = Path(directory, f"license-{index}").open("w")  # noqa: SIM115
            try:
                return fcntl.flock(self.lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                if index == licenses - 1:
                    raise

    def close(self):
        self.lock.close()


class Hanging(Countdown):
    """Hangs in `step` once the file `trigger` exists, and then records its process ID in `trigger.PID`."""

    def __init__(self, trigger, holds_gil=False, step_seconds=0.0):
        super().__init__()
        self.trigger, self.holds_gil, self.step_seconds = Path(trigger), holds_gil, step_seconds

    def step(self, action):
        if self.step_seconds:
            time.sleep(self.step_seconds)
        if self.trigger.exists():
            self.trigger.with_suffix(f".{os.getpid()}").touch()
            mutex = ctypes.create_string_buffer(64)
            while self.holds_gil:
                ctypes.PyDLL(None).pthread_mutex_lock(mutex)
            time.sleep(3600)
        return super().step(action)


class Faulty(Countdown):
    def __init__(self, fault=""):
        super().__init__()
        self.fault = fault
        assert fault != "assertion"

    def step(self, action):
        if self.fault == "print":
            print("Python output")
            ctypes.CDLL(None).puts(b"buffered C output")
        if self.fault == "file":
            Path("/no/such/level.txt").read_text()
        return super().step(action)


class Approach(gymnasium.Env):
    """Move to within 0.1 of a target in six steps. The observation holds the time, and the limit is a truncation."""

    observation_space = spaces.Box(-np.inf, np.inf, (2,))
    action_space = spaces.Tuple([spaces.Discrete(2), spaces.Tuple([spaces.Box(0, 1, (1,))] * 2)])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.offset, self.step_count = self.np_random.uniform(-2, 2), 0
        return np.array([self.offset, 0], np.float32), {}

    def step(self, action):
        direction, distances = action
        self.offset += (2 * direction - 1) * distances[direction][0]
        self.step_count += 1
        is_success = abs(self.offset) < 0.1
        obs = np.array([self.offset, self.step_count], np.float32)
        return obs, float(is_success), is_success, self.step_count == 6, {"is_success": is_success}


class Gate(MiniGridEnv):
    """The wall between the agent and the goal opens at step 40."""

    def __init__(self, **settings):
        super().__init__(MissionSpace(lambda: "wait for the gate"), grid_size=7, max_steps=120, **settings)

    def _gen_grid(self, width, height):
        self.grid = Grid(width, height)
        self.grid.wall_rect(0, 0, width, height)
        self.grid.vert_wall(3, 0)
        self.put_obj(Goal(), 5, 5)
        self.agent_pos, self.agent_dir = (1, 1), 0

    def step(self, action):
        if self.step_count == 39:
            self.grid.set(3, 3, None)
        return super().step(action)


for env_class in (Countdown, Hanging, Faulty):
    gymnasium.register(f"{env_class.__name__}-v0", env_class)
gymnasium.register("Configured-v0", Countdown, kwargs={"config": {"duration": 3, "overtime": 1}})
