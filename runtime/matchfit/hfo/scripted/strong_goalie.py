"""The goalie of the strong style. It stays on the bisector of the goal's angle, side-on to the ball."""

import math

import numpy as np

from matchfit.envs.kernels.jit import Record, device_function
from matchfit.hfo.game import world as w
from matchfit.hfo.game.physics import get_tackle_probability
from matchfit.hfo.game.world import clip, get_behavior, get_distance
from matchfit.hfo.player.actions import Command, is_ball_contested
from matchfit.hfo.player.skills.interception import CATCH_REACH, NO_PLAYER, count_intercept_cycles, count_team_cycles
from matchfit.hfo.player.skills.kicking import catch_ball, tackle_ball
from matchfit.hfo.player.skills.movement import intercept_ball
from matchfit.hfo.player.skills.vectors import (
    HORIZON,
    ROLL_DIST,
    get_next_pos,
    get_pos,
    get_vel,
    is_in_box,
    norm,
    to_unit,
)
from matchfit.hfo.scripted.omni_dash import find_save, get_side_on_heading, is_shot, move_to

# Behavior digits:
_ADVANCE, _STAND_OFF, _POST_BIAS, _ANTICIPATION, _RUSH, _AGGRESSION, _TACKLING = 0.0, 1.0, 2.0, 3.0, 4.0, 5.0, 6.0
_SWEEPING = 7.0
_POST = complex(w.HALF_LENGTH, w.GOAL_HALF_WIDTH)


@device_function
def _get_guard_position(player: Record, ball: complex) -> complex:
    """Return a point on the bisector, moved toward the near post. It is nearer to the goal when the ball is near."""
    direction = to_unit(to_unit(_POST - ball) + to_unit(_POST.conjugate() - ball))
    goal_distance = (w.HALF_LENGTH - ball.real) / max(direction.real, 0.01)
    advance = get_behavior(player, _ADVANCE, 0.0, 3.0, 7.0) * clip(0.75 + goal_distance / 60, 0.75, 1.3)
    advance += max(0.0, get_behavior(player, _SWEEPING, 0.0, -40.0, 10.0))  # One goalie in five advances farther.
    post_distance = norm(complex(ball.real, abs(ball.imag)) - _POST) if abs(ball.imag) > _POST.imag - 1 else math.inf
    distance = max(goal_distance - advance, get_behavior(player, _STAND_OFF, 0.0, 2.4, 3.6))
    distance = min(distance, max(post_distance - 0.7, 1.5))
    bias = get_behavior(player, _POST_BIAS, 0.0, 0.0, 0.8) * clip(ball.imag / 5, -1.0, 1.0)
    bias *= min(1.0, goal_distance / 10)
    position = ball + direction * complex(distance, bias)
    return complex(min(position.real, w.HALF_LENGTH - 0.8), clip(position.imag, -7.3, 7.3))


@device_function
def select_command(objects: np.ndarray, player_index: int) -> Command:
    player = objects[player_index]
    ball = objects[0]
    ball_pos = get_pos(ball)
    distance = get_distance(player, ball)
    tackle_probability = get_tackle_probability(player, ball) if distance < w.TACKLE_LENGTH else 0.0
    # A catch does not stop the ball, so a shot that is leaving the player's reach can only be tackled.
    is_leaving = norm(get_vel(ball)) > 1.5 and norm(get_next_pos(ball) - get_next_pos(player)) > w.REACH + 0.5
    if tackle_probability > 0.3 and is_leaving and is_shot(ball_pos, get_vel(ball)):
        return tackle_ball(player, ball)
    if distance < CATCH_REACH - 0.05 and not player.catch_ban and is_in_box(ball_pos):
        return catch_ball(player, ball)
    is_contested = is_ball_contested(objects, player)
    ball_vel = 0j if is_contested else get_vel(ball)
    opponent_cycles = 0 if is_contested else count_team_cycles(objects, w.OFFENSE, NO_PLAYER, ball_vel)
    own_cycles = count_intercept_cycles(player, ball_pos, ball_vel, w.REACH)
    intercept = ball_pos + ball_vel * ROLL_DIST[own_cycles]
    is_goal_bound = is_shot(ball_pos, ball_vel) and opponent_cycles > 2
    allowed_delay = get_behavior(player, _AGGRESSION, 0.0, -2.0, 1.5)  # In cycles.
    is_first = own_cycles <= opponent_cycles + allowed_delay and is_in_box(intercept)
    rush_distance = max(get_behavior(player, _RUSH, 0.0, 0.5, 2.5), get_behavior(player, _RUSH, 0.0, -35.0, 9.0))
    is_rushing = distance < rush_distance and is_in_box(ball_pos)

    error, dash = math.inf, (w.IDLE, 0.0, 0.0)
    if is_goal_bound or is_first or is_rushing:
        error, dash = find_save(player, ball_pos, ball_vel)
    is_lost = is_contested or (is_goal_bound and error > CATCH_REACH)
    if is_lost and tackle_probability > get_behavior(player, _TACKLING, 0.0, 0.6, 1.0):
        return tackle_ball(player, ball)
    if is_goal_bound and (error < w.REACH or intercept.real > w.HALF_LENGTH):
        return dash
    if is_rushing and is_contested and distance < 2.5:
        return dash
    if is_goal_bound or is_first or (is_rushing and distance >= 2.5):
        return intercept_ball(objects, player, ball_vel)

    lead = get_behavior(player, _ANTICIPATION, 0.0, 1.0, 4.0) if opponent_cycles < 2 else 0.0
    threat = ball_pos + ball_vel * ROLL_DIST[min(opponent_cycles, HORIZON)] + get_vel(ball) * lead
    threat = complex(min(threat.real, w.HALF_LENGTH - 0.5), threat.imag)
    position = _get_guard_position(player, threat)
    heading = get_side_on_heading(player, threat - position)
    is_near = norm(threat - position) < 20
    return move_to(player, position, heading, 2.5, 100.0 if is_near else 60.0)
