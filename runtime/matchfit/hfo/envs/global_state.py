"""The global state of a match, for a centralized critic (Lowe et al., 2017). Policies never receive it."""

import numpy as np

from matchfit.envs.kernels.jit import kernel
from matchfit.hfo.game import world as w

_TRIAL_SIZE, _PLAYER_SIZE = 5, 8


def get_size(object_count: int) -> int:
    return _TRIAL_SIZE + _PLAYER_SIZE * (object_count - 1)


@kernel
def write_states(objects: np.ndarray, trials: np.ndarray, out: np.ndarray) -> None:
    """Write one row of `out` for each match, with the players in a fixed order. Each value is within about ±1."""
    for match_index in range(len(objects)):
        ball, trial, row = objects[match_index, 0], trials[match_index], out[match_index]
        row[0] = ball.vx
        row[1] = ball.vy
        row[2] = trial.capture_steps
        row[3] = min(trial.untouched_steps / 100, 1.0)
        row[4] = min(trial.steps / 500, 1.0)
        for index in range(1, objects.shape[1]):
            player = objects[match_index, index]
            is_scripted = not player.is_policy_controlled
            offset = _TRIAL_SIZE + _PLAYER_SIZE * (index - 1)
            row[offset] = (player.x - 35) / 15
            row[offset + 1] = player.y / 15
            row[offset + 2] = player.stamina / w.STAMINA_MAX - 0.5
            row[offset + 3] = player.frozen / w.TACKLE_CYCLES
            row[offset + 4] = player.is_policy_controlled
            row[offset + 5] = is_scripted * w.get_style(player)
            row[offset + 6] = is_scripted * 3 * player.extra_reach
            row[offset + 7] = is_scripted * (3 * player.extra_speed - 3 * player.reaction_handicap)
