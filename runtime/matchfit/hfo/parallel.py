"""Any line-up as a PettingZoo parallel environment."""

from typing import Any, ClassVar

from gymnasium import Space
from pettingzoo import ParallelEnv

from matchfit.hfo.envs.env import HFOVectorEnv
from matchfit.hfo.game import world as w
from matchfit.hfo.game.task import Task
from matchfit.hfo.player.reward import RewardFunction


class HFOParallelEnv(ParallelEnv):
    """Agents are named by side and number, such as `offense_11`.

    Args:
        reward: A function that replaces the built-in reward, or its name as `module:function`.
        render_mode: None or "rgb_array".
        **task: The settings of `matchfit/HFO-v0`.
    """

    metadata: ClassVar = {"name": "matchfit_hfo_v0", "render_modes": ["rgb_array"]}

    def __init__(self, reward: RewardFunction | str | None = None, render_mode: str | None = None, **task: Any) -> None:
        self.match = HFOVectorEnv(Task.from_settings(task).agents, reward, autoreset=False, **task)
        players = self.match.objects[0, self.match.player_indices]
        self.possible_agents = [f"{'offense' if p['side'] == w.OFFENSE else 'defense'}_{p['number']}" for p in players]
        self.agents: list[str] = []
        self.render_mode = render_mode

    def observation_space(self, agent: str) -> Space:
        return self.match.single_observation_space

    def action_space(self, agent: str) -> Space:
        return self.match.single_action_space

    def reset(self, seed: int | None = None, options: dict | None = None) -> tuple[dict, dict]:
        self.agents = self.possible_agents.copy()
        return self._map_to_agents(self.match.reset(seed=seed)[0]), {agent: {} for agent in self.agents}

    def step(self, actions: dict[str, Any]) -> tuple[dict, dict, dict, dict, dict]:
        batch = self.match.action_set.make_batch([actions[agent] for agent in self.possible_agents])
        obs, rewards, terminated, truncated, info = self.match.step(batch)
        if info["outcome"][0]:
            self.agents = []
        infos = [
            {"outcome": w.OUTCOME_NAMES[info["outcome"][0]], "is_success": bool(is_success)}
            for is_success in info["is_success"]
        ]
        columns = obs, rewards.tolist(), terminated.tolist(), truncated.tolist(), infos
        return tuple(map(self._map_to_agents, columns))  # type: ignore[return-value]

    def render(self) -> Any:
        return self.match.render()[0] if self.render_mode else None

    def _map_to_agents(self, rows: Any) -> dict[str, Any]:
        return dict(zip(self.possible_agents, rows, strict=True))


parallel_env = HFOParallelEnv
