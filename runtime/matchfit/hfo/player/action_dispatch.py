"""Every action of upstream's interface, under its number, and its conversion to a body command."""

from typing import cast

import numpy as np

from matchfit.envs.kernels.jit import device_function, kernel
from matchfit.hfo.game import world as w
from matchfit.hfo.player.actions import NO_COMMAND, Command, can_kick, translate_action
from matchfit.hfo.player.high_level_features import decode_position
from matchfit.hfo.player.skills import (
    dribble_to,
    dribbling,
    kicking,
    movement,
    multi_step_kick,
    pass_action,
    positioning,
    shooting,
)
from matchfit.hfo.player.skills.vectors import get_pos

_POWER, _DEGREES, _COORDINATE, _SPEED, _NUMBER = (0, 100), (-180, 180), (-1, 1), (0, w.BALL_MAX_SPEED), (1, 11)
# The range of each action's parameters.
PARAMETERS: dict[str, list[tuple[float, float]]] = {
    "dash": [_POWER, _DEGREES],
    "turn": [_DEGREES],
    "tackle": [_DEGREES],
    "kick": [_POWER, _DEGREES],
    "kick_to": [_COORDINATE, _COORDINATE, _SPEED],
    "move_to": [_COORDINATE, _COORDINATE],
    "dribble_to": [_COORDINATE, _COORDINATE],
    "intercept": [],
    "move": [],
    "shoot": [],
    "pass": [_NUMBER],
    "dribble": [],
    "catch": [],
    "noop": [],
    "quit": [],
    "reduce_angle_to_goal": [],
    "mark_player": [_NUMBER],
    "defend_goal": [],
    "go_to_ball": [],
    "reorient": [],
}
NAMES = list(PARAMETERS)
(
    DASH, TURN, TACKLE, KICK, KICK_TO, MOVE_TO, DRIBBLE_TO, INTERCEPT, MOVE, SHOOT, PASS, DRIBBLE, CATCH, NOOP, QUIT,
    REDUCE_ANGLE_TO_GOAL, MARK_PLAYER, DEFEND_GOAL, GO_TO_BALL, REORIENT,
) = cast(list[int], np.arange(len(NAMES)))  # fmt: skip


@device_function
def _run_skill(
    objects: np.ndarray, player_index: int, action: int, first: float, second: float, third: float
) -> Command:
    player = objects[player_index]
    ball = objects[0]
    if action == MOVE:
        return positioning.play_off_ball(objects, player_index)
    if action == DRIBBLE:
        return dribbling.dribble_to_goal(objects, player)
    if action == DRIBBLE_TO:
        return dribble_to.dribble_to(objects, player, decode_position(player.side, first, second))
    if action in (MOVE_TO, GO_TO_BALL):
        target = decode_position(player.side, first, second) if action == MOVE_TO else get_pos(ball)
        return movement.run_to(player, target, positioning.ARRIVAL_TOLERANCE, 100.0)
    if action == INTERCEPT:
        return movement.intercept_ball(objects, player, movement.estimate_ball_velocity(objects, player))
    if action == REDUCE_ANGLE_TO_GOAL:
        return positioning.reduce_angle(objects, player)
    if action == MARK_PLAYER:
        return positioning.mark_player(objects, player, int(first))
    if action == DEFEND_GOAL:
        return positioning.defend_goal(objects, player)
    if action == CATCH and player.is_goalie:
        return kicking.catch_ball(player, ball)
    if action == REORIENT:
        return dribbling.continue_dribble(objects, player)
    if action == SHOOT and can_kick(player, ball):
        return shooting.shoot_at_goal(objects, player)
    if action == PASS and can_kick(player, ball):
        return pass_action.pass_to(objects, player_index, int(first))
    if action == KICK_TO and can_kick(player, ball):
        return multi_step_kick.kick_to(
            objects, player, decode_position(player.side, first, second), max(0.0, third), 0.99
        )
    return NO_COMMAND


@kernel
def dispatch_action(
    objects: np.ndarray, player_index: int, action: int, first: float, second: float, third: float
) -> Command:
    """Return the body command for an action. Parameters that the action does not have are ignored."""
    player = objects[player_index]
    if action in (DASH, KICK):
        command_type, power, degrees = action, first, second
    elif action in (TURN, TACKLE):
        command_type, power, degrees = action, 0.0, first
    else:
        command_type, power, degrees = _run_skill(objects, player_index, action, first, second, third)
    if action not in (DRIBBLE, REORIENT):
        player.turn_count = player.dash_count = 0
    return translate_action(player, objects[0], command_type, power, degrees)


# The columns of an action table: the action, the index of its first parameter, and for PASS and MARK_PLAYER
# the target player's rank by distance.
ACTION, COLUMN, RANK = range(3)


@device_function
def _get_number_by_rank(objects: np.ndarray, player_index: int, side: int, rank: int) -> float:
    for other_index in range(1, len(objects)):
        if (
            other_index != player_index
            and objects[other_index].side == side
            and w.get_distance_rank(objects, player_index, other_index) == rank
        ):
            return float(objects[other_index].number)
    return 0.0


@kernel
def decode_action(
    objects: np.ndarray, player_index: int, entry: np.ndarray, params: np.ndarray
) -> tuple[int, float, float, float]:
    """Return the action and its three parameters for an `entry` of an action table. `params` is for all entries."""
    action = entry[ACTION]
    column = entry[COLUMN]
    first = float(params[column]) if column < len(params) else 0.0
    second = float(params[column + 1]) if column + 1 < len(params) else 0.0
    third = float(params[column + 2]) if column + 2 < len(params) else 0.0
    if action in (PASS, MARK_PLAYER):
        side = objects[player_index].side if action == PASS else -objects[player_index].side
        first = _get_number_by_rank(objects, player_index, side, entry[RANK])
    return action, first, second, third
