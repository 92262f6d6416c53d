"""Several players in one match, stepped together."""

from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from matchfit.hfo.client.connection import JoinTarget
from matchfit.hfo.client.player import Player
from matchfit.hfo.game import world as w
from matchfit.policy.base import Closeable


class Team(Closeable):
    """Joins each target in order, and returns at kick-off. Arrays have one row for each player."""

    def __init__(self, targets: Iterable[JoinTarget], timeout: float, is_expected: bool = False) -> None:
        self.players: list[Player] = []
        with ThreadPoolExecutor(22) as executor:  # Connected players must keep replying while the others join.
            try:
                futures = []
                for target in targets:
                    self.players.append(Player(target, timeout, is_expected))
                    futures.append(executor.submit(self.players[-1].start_trial))
                has_started = [future.result() for future in futures]
            except BaseException:
                self.close()
                raise
        first_player = self.players[0]
        sides = first_player.belief.objects["side"] if all(has_started) else np.zeros(0)
        self.attackers, self.defenders = int((sides == w.OFFENSE).sum()), int((sides == w.DEFENSE).sum())
        self.sides = [player.side for player in self.players]
        for player in self.players:
            player.shares_beliefs = self.sides.count(player.side) > 1

    def start_trial(self) -> bool:
        """Continue to the next trial. Return False if there is none."""
        for player in self.players:
            player.acknowledge_trial_end()
        return all([player.start_trial() for player in self.players])  # noqa: C419

    def observe(self, out: np.ndarray, feature_set: int = 0, first_player: int = 0) -> None:
        """Fill the rows of `out` with the features of consecutive players, starting at `first_player`."""
        for row, player in zip(out, self.players[first_player:], strict=False):
            player.observe(row, feature_set)

    def act(
        self,
        action_indices: np.ndarray,
        params: np.ndarray,
        action_table: np.ndarray | None = None,
        first_player: int = 0,
    ) -> None:
        for row, player in enumerate(self.players[first_player : first_player + len(action_indices)]):
            player.act(action_indices[row], params[row], action_table)

    def wait(self, rewards: np.ndarray) -> int | None:
        """Return the trial's outcome after a cycle, or None if the match has finished. Fill `rewards`."""
        statuses = [player.wait() for player in self.players]
        if (outcome := statuses[0]) is None:
            return None
        for row, player in enumerate(self.players):
            rewards[row] = player.compute_reward(outcome)
        return outcome

    def get_scene(self) -> tuple[np.ndarray, list[int]]:
        """Return the first player's estimate of the objects, and the players' indices."""
        return self.players[0].belief.objects, [player.belief.player_index for player in self.players]

    def close(self) -> None:
        for player in self.players:
            player.close()
