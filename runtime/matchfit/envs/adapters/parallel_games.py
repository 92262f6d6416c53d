"""PettingZoo parallel environments as a vector environment, with one row per agent."""

from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from matchfit.envs.adapters.masks import get_paired_inputs, read_mask
from matchfit.envs.spaces.actions import ActionSpec
from matchfit.envs.spaces.observations import InputSpec, stack_observations
from matchfit.envs.vector.base import INFO_WINDOW_SIZE, VectorEnv, VectorStep, concatenate_rows, select_numbers
from matchfit.errors import environment_code
from matchfit.policy.prediction import select_action, to_env_actions
from matchfit.policy.signature import Tensors


def read_global_state(game: Any) -> np.ndarray:
    """Return the flattened `state()`, or an empty array if the environment has none."""
    try:
        return np.asarray(game.state(), np.float32).ravel()
    except NotImplementedError:
        return np.zeros(0, np.float32)


class ParallelGamesEnv(VectorEnv):
    """The row of an agent that is not in the game takes autoreset steps, which are not learned from."""

    @environment_code()
    def __init__(
        self, make_game: Callable[[], Any], num_envs: int, inputs: Sequence[InputSpec], actions: ActionSpec
    ) -> None:
        self.games = [make_game()]
        self.agents = list(self.games[0].possible_agents)
        self.games += [make_game() for _ in range(num_envs // len(self.agents) - 1)]
        self.num_envs = num_envs
        self._inputs = get_paired_inputs(inputs) if actions.is_masked else inputs
        self._actions = actions
        self._observations: list[list[Any]] = [[] for _ in self.games]  # The latest of each agent, in each game.
        self._recent_infos: deque[dict[str, float]] = deque(maxlen=INFO_WINDOW_SIZE)

    @environment_code()
    def reset(self, seed: int) -> Tensors:
        for index in range(len(self.games)):
            self._reset_game(index, seed + index)
        return stack_observations(self._inputs, [obs for game in self._observations for obs in game])

    @environment_code()
    def step(self, outputs: Tensors, env_indices: np.ndarray | None = None) -> VectorStep:
        agent_count = len(self.agents)
        rows = np.arange(self.num_envs) if env_indices is None else env_indices
        actions = to_env_actions(self._actions.layout, outputs)
        rewards, success = np.zeros(len(rows)), np.full(len(rows), np.nan)
        terminated, truncated, is_absent = np.zeros((3, len(rows)), bool)
        observations, final_observations = [], []
        for first_row in range(0, len(rows), agent_count):
            game = self.games[index := rows[first_row] // agent_count]
            active = {agent: first_row + offset for offset, agent in enumerate(self.agents) if agent in game.agents}
            obs, reward, terminations, truncations, infos = game.step(
                {agent: select_action(actions, row) for agent, row in active.items()}
            )
            self._store_observations(index, obs, infos)
            for row, agent in enumerate(self.agents, first_row):
                is_absent[row] = agent not in active
                rewards[row] = reward.get(agent, 0) if agent in active else 0
                terminated[row] = is_absent[row] or terminations[agent]
                truncated[row] = not terminated[row] and truncations[agent]
                if agent in active and (terminated[row] or truncated[row]):
                    info = select_numbers(infos.get(agent, {}))
                    success[row] = info.get("is_success", np.nan)
                    self._recent_infos.extend([info] * (env_indices is None))
                if truncated[row]:
                    final_obs = self._observations[index][row - first_row]
                    final_observations.append(stack_observations(self._inputs, [final_obs]))
            if not game.agents and env_indices is None:
                self._reset_game(index, None)
            observations += self._observations[index]
        obs, final_obs = stack_observations(self._inputs, observations), concatenate_rows(final_observations)
        return VectorStep(obs, rewards, terminated, truncated, success, final_obs, is_absent, rewards)

    def apply_to_env(self, env_index: int, function: Callable[[Any], Any]) -> Any:
        return function(self.games[env_index // len(self.agents)])

    def get_global_state(self) -> np.ndarray:
        return np.stack([read_global_state(game) for game in self.games]).repeat(len(self.agents), axis=0)

    def get_recent_infos(self) -> list[dict[str, float]]:
        return list(self._recent_infos)

    def close(self) -> None:
        while self.games:
            self.games.pop().close()

    def _reset_game(self, index: int, seed: int | None) -> None:
        self._observations[index] = []
        self._store_observations(index, *self.games[index].reset(seed=seed))

    def _store_observations(self, index: int, obs: dict[Any, Any], infos: dict[Any, Any]) -> None:
        """An absent agent keeps its last observation, or borrows another agent's. Its action is discarded."""
        if self._actions.is_masked:
            size, agents = sum(self._actions.sizes), self.games[index].agents
            obs = {
                agent: (value, read_mask(None, value, infos.get(agent, {}), size, agent not in agents))
                for agent, value in obs.items()
                if agent in self.agents
            }
        previous = self._observations[index] or [obs[self.games[index].agents[0]]] * len(self.agents)
        self._observations[index] = [obs.get(agent, old) for agent, old in zip(self.agents, previous, strict=True)]
