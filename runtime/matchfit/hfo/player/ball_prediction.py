"""Prediction of a rolling ball's position, and of the time that a player needs to reach it."""

import math

from matchfit.envs.kernels.jit import Record, device_function
from matchfit.hfo.game import world as w
from matchfit.hfo.game.world import get_length

HORIZON = 40  # The number of cycles to predict.


@device_function
def predict_position(ball: Record, cycles: int) -> tuple[float, float]:
    travel = (1 - w.BALL_DECAY**cycles) / (1 - w.BALL_DECAY)
    return ball.x + travel * ball.vx, ball.y + travel * ball.vy


@device_function
def estimate_catch_cycles(player: Record, ball: Record) -> int:
    """Return the cycles that the player needs to reach the ball, including one for a turn if it needs one."""
    sin, cos = math.sin(player.angle), math.cos(player.angle)
    x, y, vx, vy = ball.x - player.x, ball.y - player.y, ball.vx, ball.vy
    own_vx, own_vy, speed, run_distance = player.vx, player.vy, 0.0, 0.0
    for cycle in range(1, HORIZON):
        x, y = x + vx - own_vx, y + vy - own_vy
        vx, vy, own_vx, own_vy = vx * w.BALL_DECAY, vy * w.BALL_DECAY, own_vx * w.PLAYER_DECAY, own_vy * w.PLAYER_DECAY
        if cycle <= player.frozen:
            continue
        speed = speed * w.PLAYER_DECAY + 100 * w.DASH_RATE * player.effort
        run_distance += speed
        forward, lateral = x * cos + y * sin, abs(y * cos - x * sin)
        is_facing = lateral < w.REACH and (forward > 0 or player.is_goalie)
        if get_length(x, y) - w.REACH + 0.1 < (
            run_distance if is_facing else max(run_distance - speed, w.SIDE_DASH_RATE * run_distance)
        ):
            return cycle
    return HORIZON
