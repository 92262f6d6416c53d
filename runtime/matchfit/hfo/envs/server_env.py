"""Running servers as a vector environment, for training and fine-tuning against them."""

from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from matchfit.errors import MatchfitError
from matchfit.hfo.client.player import OUTCOME_LOST
from matchfit.hfo.client.team import Team
from matchfit.hfo.envs.env import HFOVectorEnv
from matchfit.hfo.game import world as w
from matchfit.hfo.player.reward import reset_reward_state
from matchfit.hfo.server.launcher import Server


class ServerVectorEnv(HFOVectorEnv):
    """One server for each match. `reset` restarts all of them."""

    STATE = ()

    def __init__(self, num_envs: int, hfo_root: Path | None = None, **settings: Any) -> None:
        super().__init__(num_envs, autoreset_mode="SameStep", **settings)
        if (self.task.opponents, self.task.starts, self.task.senses) != ("base", "base", "full"):
            raise MatchfitError(
                "training on a server requires opponents=base, starts=base and senses=full; leave out other values"
            )
        self.hfo_root, self._exit_stack = hfo_root, ExitStack()
        self._teams: list[tuple[Team, slice]] = []

    def _start_episodes(self) -> np.ndarray:
        self._exit_stack.close()
        self.obs, agents = np.empty_like(self.obs), self.task.agents
        # Seeds start at 2^30, so that they differ from those of `play --seed`.
        flags = [["--fullstate", f"--seed={(1 << 30) + int(low) % (1 << 30)}"] for low in self.rng_states["low"]]
        servers = [
            self._exit_stack.enter_context(Server(self.task, server_flags, self.hfo_root)) for server_flags in flags
        ]
        teams = [
            self._exit_stack.enter_context(Team(server.iterate_targets(), 10, is_expected=True)) for server in servers
        ]
        self._teams = [(team, slice(i * agents, (i + 1) * agents)) for i, team in enumerate(teams)]
        for team, rows in self._teams:
            for player in team.players:
                player.belief.objects["shaping"] = self.objects["shaping"][0]
                reset_reward_state(player.belief.objects, player.belief.player_index)
            team.observe(self.obs[rows], self.feature_set)
        return self.obs

    def get_global_state(self) -> np.ndarray:
        self.objects[:] = [team.get_scene()[0] for team, _ in self._teams]
        return super().get_global_state()

    def simulate_step(
        self, action: np.ndarray, params: np.ndarray, final_obs: np.ndarray, reward: np.ndarray, outcome: np.ndarray
    ) -> None:
        for team, rows in self._teams:
            team.act(action[rows], params[rows], self.action_set.action_table)
        for team, rows in self._teams:
            status = team.wait(reward[rows])
            if status:
                team.observe(final_obs[rows], self.feature_set)
            if status is None or (status and not team.start_trial()):
                raise MatchfitError("an HFO server ended its match during training; add --resume to continue")
            outcome[rows] = w.OUT_OF_TIME if status == OUTCOME_LOST else status
            team.observe(self.obs[rows], self.feature_set)

    def close_extras(self, **kwargs: Any) -> None:
        self._exit_stack.close()
