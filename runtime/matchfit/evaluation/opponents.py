"""Policies as opponents in the simulator."""

from typing import Any

import numpy as np

from matchfit.errors import MatchfitError
from matchfit.evaluation.compatibility import get_opponent_task
from matchfit.evaluation.opponent_pool import SCRIPTED, OpponentPool
from matchfit.hfo import simulator
from matchfit.hfo.envs.env import HFOVectorEnv
from matchfit.hfo.game import world as w
from matchfit.hfo.game.task import Task
from matchfit.hfo.player.action_sets import ActionSet
from matchfit.hfo.player.feature_sets import make_observation_space
from matchfit.policy.base import Policy


class _Opponent:
    def __init__(self, policy: Policy, task: Task, match_count: int) -> None:
        self.policy = policy
        self.task = get_opponent_task(policy, task)
        self.player_indices = self.task.get_agent_indices()
        self.actions = ActionSet(self.task)
        self.players = policy.start(match_count * len(self.player_indices))
        self.obs = np.empty((self.players.count, *make_observation_space(self.task).shape), np.float32)

    def plan_actions(self, objects: np.ndarray, matches: np.ndarray) -> None:
        rows = (matches[:, None] * len(self.player_indices) + np.arange(len(self.player_indices))).ravel()
        obs = self.obs[: len(rows)]
        simulator.observe_players(objects, matches, self.player_indices, self.task.feature_set, obs)
        outputs = self.players.step(obs, rows)
        try:
            action_indices, params = self.actions.decode(self.actions.from_outputs(outputs), len(rows))
        except ValueError as error:
            raise MatchfitError(f"the output of {self.policy.name} is unusable: {error}") from error
        simulator.plan_actions(objects, matches, self.player_indices, self.actions.action_table, action_indices, params)


class OpponentPoolEnv(HFOVectorEnv):
    """Samples each trial's opponent from a pool, in proportion to its win rate (Vinyals et al., 2019)."""

    STATE = (*HFOVectorEnv.STATE, "opponent_indices", "win_rates")

    def __init__(self, num_envs: int, pool: OpponentPool, **settings: Any) -> None:
        super().__init__(num_envs, **settings)
        self.pool = pool
        self.opponent_indices = np.full(len(self.objects), SCRIPTED)
        self.win_rates = pool.make_win_rates()
        self._opponents: dict[int, _Opponent] = {}
        self._sync_with_pool()

    def close_extras(self, **kwargs: Any) -> None:
        for opponent in self._opponents.values():
            opponent.players.close()

    def _start_episodes(self) -> np.ndarray:
        self._sync_with_pool()
        self.win_rates[:] = 0.5
        obs = super()._start_episodes()
        self._sample_opponents(np.ones(len(self.objects), bool))
        return obs

    def simulate_step(
        self, action: np.ndarray, params: np.ndarray, final_obs: np.ndarray, reward: np.ndarray, outcome: np.ndarray
    ) -> None:
        self._sync_with_pool()
        for index, opponent in self._opponents.items():
            if len(matches := np.flatnonzero(self.opponent_indices == index)):
                opponent.plan_actions(self.objects, matches)
        super().simulate_step(action, params, final_obs, reward, outcome)
        outcomes = outcome[:: self.task.agents]
        done = outcomes != w.IN_GAME
        if done.any():
            for index, match_outcome in zip(self.opponent_indices[done].tolist(), outcomes[done].tolist(), strict=True):
                self.pool.record_result(
                    self.win_rates, index, (match_outcome == w.GOAL) != bool(self.task.offense_agents)
                )
            self._sample_opponents(done)

    def _sync_with_pool(self) -> None:
        for index, policy in enumerate(self.pool.policies):
            if index in self._opponents and self._opponents[index].policy is policy:
                continue
            if index in self._opponents:
                self._opponents[index].players.close()
            self._opponents[index] = _Opponent(policy, self.task, len(self.objects))
            self.win_rates[index] = 0.5

    def _sample_opponents(self, is_starting: np.ndarray) -> None:
        uniforms = self.objects["behavior_seed"][is_starting, 0]
        self.opponent_indices[is_starting] = self.pool.select_opponents(self.win_rates, uniforms)
        is_policy_controlled = self.objects["is_policy_controlled"]
        is_policy_controlled[is_starting] = False
        for index, opponent in self._opponents.items():
            is_assigned = is_starting & (self.opponent_indices == index)
            is_policy_controlled[np.ix_(is_assigned, opponent.player_indices)] = True
            opponent.players.reset(is_assigned.repeat(len(opponent.player_indices)))
