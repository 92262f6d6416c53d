"""Conversion of a low-level action to a body command, as in upstream's client."""

import math

import numpy as np

from matchfit.envs.kernels.jit import Record, device_function, kernel
from matchfit.hfo.game import world as w
from matchfit.hfo.game.physics import limit_dash_power
from matchfit.hfo.game.world import clip, get_distance, get_length
from matchfit.hfo.player.ball_prediction import estimate_catch_cycles, predict_position

Command = tuple[int, float, float]  # Type, power, and direction in degrees.
NO_COMMAND = (w.IDLE, 0.0, 0.0)  # A skill's result when it does not apply.

_KICK_SAFETY_MARGIN = 0.055  # The client treats a ball this close to the limit of its reach as not kickable.


@device_function
def can_kick(player: Record, ball: Record) -> bool:
    distance = get_distance(player, ball)
    if distance <= w.REACH - _KICK_SAFETY_MARGIN:
        return True
    if distance >= w.REACH - 0.001:
        return False
    # It ignores the margin if the ball would otherwise roll far away, or leave the pitch.
    cycles = estimate_catch_cycles(player, ball)
    x, y = predict_position(ball, cycles)
    return cycles >= 10 or abs(x) > w.HALF_LENGTH or abs(y) > w.HALF_WIDTH


@device_function
def is_ball_contested(objects: np.ndarray, player: Record) -> bool:
    """Return whether an opponent may be able to kick the ball, with a margin that grows with distance."""
    ball, nearest, min_distance = objects[0], 0, math.inf
    for i in range(1, len(objects)):
        if objects[i].side != player.side and not objects[i].frozen and get_distance(objects[i], ball) < min_distance:
            nearest, min_distance = i, get_distance(objects[i], ball)
    if min_distance > w.REACH + 0.5:
        return False
    margin = min(0.25, 0.02 * get_distance(player, ball)) + min(0.25, 0.02 * get_distance(player, objects[nearest]))
    return min_distance < w.REACH + margin


@device_function
def translate_action(player: Record, ball: Record, action: int, power: float, degrees: float) -> Command:
    """Return the command to send, and set `player.action_succeeded` to whether the action is possible."""
    player.action_succeeded = not player.frozen and action != w.IDLE and (action != w.KICK or can_kick(player, ball))
    if not player.action_succeeded:
        return w.IDLE if player.frozen else w.TURN, 0.0, 0.0
    if abs(degrees) > 180:
        degrees = math.degrees(w.wrap_angle(math.radians(degrees)))
    if action == w.DASH:
        return action, limit_dash_power(player, power), w.DASH_STEP * w.round_to_even(degrees / w.DASH_STEP)
    if action == w.TURN:  # Compensate for inertia.
        return action, 0.0, clip(degrees * (1 + w.INERTIA * get_length(player.vx, player.vy)), -180.0, 180.0)
    return action, clip(power, 0.0, 100.0), degrees


@kernel
def make_command(objects: np.ndarray, player_index: int, action: int, params: np.ndarray) -> Command:
    """Return the body command for one of the four low-level actions. `params` has the parameters of all four."""
    if action == w.DASH:
        power, degrees = float(params[0]), float(params[1])
    elif action == w.KICK:
        power, degrees = float(params[4]), float(params[5])
    else:
        power, degrees = 0.0, float(params[action + 1])
    return translate_action(objects[player_index], objects[0], action, power, degrees)
