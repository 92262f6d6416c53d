"""Evaluation in the HFO simulator."""

from dataclasses import replace
from typing import Any

import numpy as np

from matchfit.errors import MatchfitError
from matchfit.evaluation.compatibility import get_interface_settings, validate_policy
from matchfit.evaluation.loop import EvalEnv
from matchfit.evaluation.opponent_pool import OpponentPool
from matchfit.evaluation.opponents import OpponentPoolEnv
from matchfit.hfo.envs.env import HFOVectorEnv
from matchfit.hfo.game import world as w
from matchfit.hfo.game.task import Task
from matchfit.policy.base import Policy
from matchfit.policy.signature import Tensors


class HFOEvalEnv(EvalEnv):
    """If a policy plays both sides, success and reward are the attackers'."""

    outcomes = tuple(name.lower() for name in w.OUTCOME_NAMES)

    def __init__(self, task: Task) -> None:
        self.task, self.agent_count = task, task.agents
        self.attackers, self.defenders = task.attackers, task.defenders
        if task.offense_agents:
            self.success_outcomes = frozenset([w.GOAL])
            self.success_means = "the attackers score" + " against the same policy" * bool(task.defense_agents)
        else:
            self.success_outcomes = frozenset([w.CAPTURED, w.OUT_OF_BOUNDS, w.OUT_OF_TIME])
            self.success_means = "the defenders concede no goal"

    def bind_policy(self, policy: Policy) -> None:
        validate_policy(policy, self.task)


class SimulatorEvalEnv(HFOEvalEnv):
    """If `settings` do not specify the features and actions, those of the policy are used."""

    source = "simulator"

    def __init__(self, settings: dict[str, Any], batch_size: int, pool: OpponentPool | None = None) -> None:
        super().__init__(Task.from_settings({key: value for key, value in settings.items() if key != "reward"}))
        if self.task.frames_per_trial <= 0 and self.task.untouched_time <= 0:
            raise MatchfitError("a trial with no time limit may never end; set frames_per_trial")
        self.batch_size = batch_size
        self._settings: dict[str, Any] = settings | {"autoreset_mode": "SameStep"}
        self._pool = pool
        self.env = self._make_env()

    def bind_policy(self, policy: Policy) -> None:
        unspecified = {
            name: value for name, value in get_interface_settings(policy).items() if name not in self._settings
        }
        if (task := replace(self.task, **unspecified)) != self.task:
            self.task, self.env = task, self._make_env(**unspecified)
        super().bind_policy(policy)

    def start_episodes(self, seeds: range) -> np.ndarray:
        return self.env.reset(seed=seeds.start)[0][: len(seeds) * self.agent_count]

    def step(self, env_indices: np.ndarray, outputs: Tensors) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        rows, actions = self.get_rows(env_indices), self.env.action_set
        all_outputs = {spec.name: spec.zeros(self.env.num_envs) for spec in actions.outputs}
        for name, array in all_outputs.items():
            array[rows] = outputs[name]
        try:
            obs, rewards, _, _, info = self.env.step(actions.from_outputs(all_outputs))
        except ValueError as error:
            raise MatchfitError(f"the policy's output is unusable: {error}") from error
        return obs[rows], rewards[env_indices * self.agent_count], info["outcome"][env_indices * self.agent_count]

    def get_scene(self, env_index: int) -> Any:
        return self.env.objects[env_index], self.env.player_indices, self.env.action_set

    def close(self) -> None:
        self.env.close()

    def _make_env(self, **overrides: Any) -> HFOVectorEnv:
        rows, settings = self.batch_size * self.agent_count, self._settings | overrides
        return OpponentPoolEnv(rows, self._pool, **settings) if self._pool else HFOVectorEnv(rows, **settings)
