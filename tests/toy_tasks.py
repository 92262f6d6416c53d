"""Small environments whose optimal policy is known."""

import os
import time

import gymnasium
import numpy as np
from gymnasium import spaces


class ContextualBanditEnv(gymnasium.Env):
    """A contextual bandit: the agent observes a binary cue and acts once."""

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue = int(self.np_random.integers(2))
        self.time = 0
        return self.get_observation(), {}

    def step(self, action):
        assert self.action_space.contains(action), action
        reward, success = self.score_action(action)
        return self.get_observation(), reward, True, False, {"is_success": success}


def _make_image_case(shape, dtype, maximum):
    def encode_cue(cue):
        image = np.zeros(shape, dtype)
        image.reshape(2, -1)[cue] = maximum
        return image

    return spaces.Box(0, maximum, shape, dtype), encode_cue


OBSERVATIONS = {
    "vector": (spaces.Box(-np.inf, np.inf, (2,), np.float64), lambda cue: np.array([5e4 + 100 * cue, 7])),
    "scalar": (spaces.Box(0, 1e-3, ()), lambda cue: np.array(1e-3 * cue, np.float32)),
    "discrete": (spaces.Discrete(2, start=5), lambda cue: 5 + cue),
    "multi": (spaces.MultiDiscrete([3, 2]), lambda cue: np.array([2, cue])),
    "binary": (spaces.MultiBinary(3), lambda cue: np.array([1, cue, 0], np.int8)),
    "image": _make_image_case((20, 14, 3), np.uint8, 255),
    "planes": _make_image_case((2, 9, 9), np.float32, 1),
    "grayscale": _make_image_case((50, 10), np.uint8, 3),
    "stack": _make_image_case((2, 8, 8, 3), np.uint8, 255),
    "nested": (
        spaces.Dict(action=spaces.Box(0, 1, (1,)), state=spaces.Tuple([spaces.Discrete(3), spaces.Discrete(2)])),
        lambda cue: {"action": np.ones(1, np.float32), "state": (1, cue)},
    ),
}


class ObservationSpaceEnv(ContextualBanditEnv):
    """A contextual bandit whose observation space is `OBSERVATIONS[space_name]`."""

    action_space = spaces.Discrete(2, start=-1)

    def __init__(self, space_name):
        self.observation_space, self.encode_cue = OBSERVATIONS[space_name]

    def get_observation(self):
        return self.encode_cue(self.cue)

    def score_action(self, action):
        return float(action + 1 == self.cue), action + 1 == self.cue


class ActionSpaceEnv(ContextualBanditEnv):
    """The cue selects the correct action type, and its optimal parameter in a range of width `scale`."""

    observation_space = spaces.Discrete(2)

    def __init__(self, space_name, scale=1.0):
        self.space_name, self.scale = space_name, scale
        box, choice = spaces.Box(scale, 2 * scale, (1,)), spaces.Discrete(2)
        self.action_space = {
            "multi": spaces.MultiDiscrete([2, 3], start=[0, 4]),
            "box": spaces.Box(scale, 2 * scale, (1, 2), np.float64),
            "nested": spaces.Tuple([choice, spaces.Tuple([box, box])]),
            "flat": spaces.Tuple([choice, box, box]),
            "shared": spaces.Tuple([choice, spaces.Box(scale, 2 * scale, (2,))]),
            "empty": spaces.Tuple([choice, spaces.Tuple([spaces.Box(0, 1, (0,)), box])]),
        }[space_name]

    def get_observation(self):
        return self.cue

    def score_action(self, action):
        cue = self.cue
        if self.space_name == "multi":
            is_correct = action.tolist() == [cue, 6 - cue]
            return float(is_correct), is_correct
        if self.space_name == "box":
            action_type, value = cue, action[0, cue]
        else:
            action_type, values = action[0], action[1:] if self.space_name == "flat" else action[1]
            value = np.append(values[action_type], 1.25 * self.scale)[0]
        error = abs(value / self.scale - (1.25, 1.75)[cue])
        return self.scale * (action_type == cue) * (1 - error), action_type == cue and error < 0.1


class DelayedCueEnv(ActionSpaceEnv):
    """The cue is observed only at the first step, and only the sixth action is rewarded."""

    observation_space = spaces.Box(-1, 1, (2,))

    def __init__(self):
        super().__init__("nested")

    def get_observation(self):
        return np.array([(2 * self.cue - 1) * (self.time == 0), self.time == 5], np.float32)

    def step(self, action):
        self.time += 1
        return super().step(action) if self.time == 6 else (self.get_observation(), 0.0, False, False, {})


class ConstantRewardEnv(ActionSpaceEnv):
    """Rewards 1 per step until it truncates. A critic that bootstraps at truncation learns 1 / (1 − γ)."""

    def step(self, action):
        self.time += 1
        return 0, 1.0, False, self.time == 2, {}

    def get_observation(self):
        return 0


class SlowStepEnv(ObservationSpaceEnv):
    def __init__(self, step_seconds=0.002, fail_at=None):
        super().__init__("vector")
        self.step_seconds, self.fail_at, self.step_count = step_seconds, fail_at, 0

    def reset(self, *, seed=None, options=None):
        np.random.RandomState(seed)  # Like many environments, this rejects seeds of 2³² and above.
        return super().reset(seed=seed)

    def step(self, action):
        time.sleep(self.step_seconds)
        self.step_count += 1
        if self.step_count == self.fail_at:
            raise ZeroDivisionError("simulator failure")
        return super().step(action)

    def get_process_id(self):
        return os.getpid()


gymnasium.register("Recall-v0", entry_point=DelayedCueEnv)
