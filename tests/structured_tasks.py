"""Small environments with action masks, nested actions or several agents."""

import gymnasium
import numpy as np
from gymnasium import spaces
from pettingzoo import AECEnv, ParallelEnv

UNIT = spaces.Box(-1, 1, (1,))
ACTION_SPACES = {
    "discrete": spaces.Discrete(4, start=1),
    "multi_discrete": spaces.MultiDiscrete([2, 2]),
    "parameterized": spaces.Tuple([spaces.Discrete(4), UNIT]),
    "composite": spaces.Dict(arm=spaces.Tuple([spaces.Discrete(2), UNIT]), grip=spaces.Discrete(2)),
}


class Masked(gymnasium.Env):
    """Raises at an illegal action. `form` says where the mask is, and `actions` names an entry of ACTION_SPACES."""

    def __init__(self, form="info", actions="discrete", dead_end_step=None):
        self.form, self.actions, self.dead_end_step = form, actions, dead_end_step
        self.action_space = ACTION_SPACES[actions]
        has_key = form == "observation"
        self.observation_space = spaces.Dict(x=UNIT, action_mask=spaces.MultiBinary(4)) if has_key else UNIT
        if form == "method":
            self.action_masks = lambda: self.mask

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self._observe()

    def step(self, action):
        assert self.action_space.contains(action), action
        columns = {
            "discrete": lambda: [action - 1],
            "multi_discrete": lambda: [action[0], 2 + action[1]],
            "parameterized": lambda: [action[0]],
            "composite": lambda: [action["arm"][0], 2 + action["grip"]],
        }[self.actions]()
        assert self.mask[columns].all(), f"{action} is illegal under {self.mask}"
        self.time += 1
        obs, info = self._observe()
        return obs, float(columns[0]), False, self.time == 5, info | {"column": columns[0]}

    def _observe(self):
        self.mask = np.zeros(4, np.int8)
        if self.time not in (5, self.dead_end_step):
            self.mask[[self.np_random.integers(2), 2 + self.np_random.integers(2)]] = 1
        obs = self.np_random.uniform(-1, 1, 1).astype(np.float32)
        if self.form == "observation":
            return {"x": obs, "action_mask": self.mask}, {}
        return obs, {"action_mask": self.mask} if self.form == "info" else {}


def make_masked_vector(num_envs=4, form="info", mode="NextStep"):
    return gymnasium.vector.SyncVectorEnv([lambda: Masked(form)] * num_envs, autoreset_mode=mode)


def make_fixed_vector():
    return make_masked_vector(3)


class Nested(gymnasium.Env):
    """One step, which succeeds if every part of the action matches the binary cue."""

    observation_space = spaces.Dict(cue=spaces.Discrete(2), extra=spaces.Tuple([UNIT]))

    def __init__(self, has_choices=True):
        boxes = spaces.Dict(left=spaces.Box(0, 10, (2,), np.float64), right=UNIT)
        choices = spaces.Tuple([spaces.Discrete(2, start=5), spaces.MultiBinary(2)])
        self.action_space = spaces.Dict({"boxes": boxes} | ({"choices": choices} if has_choices else {}))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.obs = {"cue": int(self.np_random.integers(2)), "extra": (np.zeros(1, np.float32),)}
        return self.obs, {}

    def step(self, action):
        assert self.action_space.contains(action), action
        cue = self.obs["cue"]
        matches = [*((action["boxes"]["left"] > 5) == cue), (action["boxes"]["right"][0] < 0) == cue]
        if "choices" in action:
            matches += [action["choices"][0] == 5 + cue, *(action["choices"][1] == [cue, 1 - cue])]
        return self.obs, float(np.mean(matches)), True, False, {"is_success": all(matches)}


class Agreement(ParallelEnv):
    """Each agent must repeat its own cue. The second agent leaves after one step, and the first after three."""

    metadata = {"name": "agreement"}  # noqa: RUF012
    possible_agents = ("first", "second")

    def observation_space(self, agent):
        return spaces.Discrete(2)

    action_space = observation_space

    def state(self):
        return 1000.0 * np.array(list(self.cues.values()))

    def reset(self, seed=None, options=None):
        self.rng = np.random.default_rng(seed) if seed is not None else self.rng
        self.agents, self.time = list(self.possible_agents), 0
        self.cues = {agent: int(self.rng.integers(2)) for agent in self.agents}
        return dict(self.cues), {agent: {} for agent in self.agents}

    def step(self, actions):
        assert list(actions) == self.agents
        self.time += 1
        rewards = {agent: float(action == self.cues[agent]) for agent, action in actions.items()}
        terminations = {agent: agent == "second" for agent in actions}
        truncations = dict.fromkeys(actions, self.time == 3)
        self.agents = ["first"] * (self.time < 3)
        return {agent: self.cues[agent] for agent in actions}, rewards, terminations, truncations, {}


class Nim(AECEnv):
    """Players take one or two stones in turn, and whoever takes the last wins. A multiple of three loses."""

    metadata = {"name": "nim"}  # noqa: RUF012
    possible_agents = ("first", "second")

    def observation_space(self, agent):
        return spaces.Dict(observation=spaces.Discrete(12), action_mask=spaces.MultiBinary(2))

    def action_space(self, agent):
        return spaces.Discrete(2)

    def observe(self, agent):
        return {"observation": self.stones, "action_mask": (self.stones > np.arange(2)).astype(np.int8)}

    def reset(self, seed=None, options=None):
        self.agents, self.agent_selection, self.stones = list(self.possible_agents), "first", 11
        self.rewards, self._cumulative_rewards, self.terminations, self.truncations = (
            dict.fromkeys(self.agents, 0) for _ in range(4)
        )
        self.infos = {agent: {} for agent in self.agents}

    def step(self, action):
        if self.terminations[self.agent_selection]:
            self._was_dead_step(action)
            return
        self.stones -= action + 1
        assert self.stones >= 0
        if not self.stones:
            self.rewards = {agent: 1 if agent == self.agent_selection else -1 for agent in self.agents}
            self.terminations = dict.fromkeys(self.agents, True)
            self._accumulate_rewards()
        self.agent_selection = self.agents[1 - self.agents.index(self.agent_selection)]


class Drift(gymnasium.Env):
    """A dot moves left or right over an RGB image. Only two frames together show the direction to report."""

    observation_space = spaces.Box(0, 255, (8, 16, 3), np.uint8)
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.column, self.direction, self.time = self.np_random.integers(16), self.np_random.integers(2), 0
        return self._draw(), {}

    def step(self, action):
        self.time += 1
        self.column = (self.column + 8 * self.direction - 4) % 16
        success = self.time == 2 and action == self.direction
        return self._draw(), float(success), self.time == 2, False, {"is_success": success}

    def _draw(self):
        image = np.zeros((8, 16, 3), np.uint8)
        image[:, self.column // 4 * 4] = 255
        return image
