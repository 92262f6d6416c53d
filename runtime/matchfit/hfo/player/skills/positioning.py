"""Play off the ball: keeping the formation, marking, and defending the goal."""

import math

import numpy as np

from matchfit.envs.kernels.jit import Record, device_function
from matchfit.hfo.game import world as w
from matchfit.hfo.game.physics import get_tackle_probability
from matchfit.hfo.game.world import get_behavior, get_distance
from matchfit.hfo.player.actions import NO_COMMAND, Command, can_kick, is_ball_contested
from matchfit.hfo.player.skills.formation import get_home_position
from matchfit.hfo.player.skills.interception import count_intercept_cycles, count_team_cycles
from matchfit.hfo.player.skills.kicking import tackle_ball
from matchfit.hfo.player.skills.movement import intercept_ball, run_to, turn_to
from matchfit.hfo.player.skills.vectors import HORIZON, ROLL_DIST, get_pos, get_turn_degrees, get_vel, is_in_box, norm

ARRIVAL_TOLERANCE = 0.25  # In meters.
_GOAL_AREA = 5.5
_DEPTH, _WIDTH, _PRESSING = 0.0, 1.0, 2.0  # Behavior digits.


@device_function
def get_offside_line(objects: np.ndarray, side: int) -> float:
    """Return the depth of the second-last opponent or the ball. Upstream's players stay onside without the rule."""
    last = second = 0.0
    for index in range(1, len(objects)):
        if objects[index].side != side:
            depth = side * (objects[index].x + objects[index].vx)
            second = max(second, min(last, depth))
            last = max(last, depth)
    return max(second, side * (objects[0].x + objects[0].vx))


@device_function
def _get_dash_power(
    player: Record, ball: Record, teammate_has_ball: bool, is_offside: bool, is_unopposed: bool
) -> float:
    """Return the dash power for moving into formation. A tired player saves stamina until it has recovered."""
    player.is_recovering = player.stamina < (0.7 if player.is_recovering else 0.5) * w.STAMINA_MAX
    gain = w.STAMINA_GAIN * player.recovery
    if player.is_recovering:
        return max(1.0, gain - 25)
    if teammate_has_ball and get_distance(player, ball) < 20:
        return 1.1 * gain
    if is_offside:
        return 100.0
    if is_unopposed and player.side * ball.x > max(25.0, player.side * player.x + 10):
        return 0.5 * gain
    return 1.7 * gain


@device_function
def play_off_ball(objects: np.ndarray, player_index: int) -> Command:
    """Tackle if that is likely to win the ball, intercept if no teammate is sooner, and otherwise keep formation."""
    player = objects[player_index]
    ball = objects[0]
    is_contested = is_ball_contested(objects, player)
    has_ball = can_kick(player, ball)
    ball_vel = 0j if is_contested and not has_ball else get_vel(ball)
    own_cycles = 0 if has_ball else count_intercept_cycles(player, get_pos(ball), ball_vel, w.REACH - 0.1)
    team_cycles = count_team_cycles(objects, player.side, player_index, ball_vel)
    opponent_cycles = 0 if is_contested else count_team_cycles(objects, -player.side, player_index, ball_vel)

    if get_distance(player, ball) < w.TACKLE_LENGTH and get_tackle_probability(player, ball) > (
        0.8 if is_in_box(-player.side * get_pos(ball)) else 0.7
    ):
        is_goal_bound = player.side == w.DEFENSE and ball.x + ball_vel.real * ROLL_DIST[own_cycles] > w.HALF_LENGTH
        goal = player.side * w.HALF_LENGTH
        is_last_chance = (
            own_cycles >= 5
            and norm(goal - get_pos(ball)) < 10
            and abs(get_turn_degrees(player, goal - get_pos(player))) < 45
        )
        if is_contested or is_goal_bound or is_last_chance or opponent_cycles < min(own_cycles, team_cycles) - 3:
            return tackle_ball(player, ball)
    can_press = own_cycles < opponent_cycles + get_behavior(player, _PRESSING, 3.0, 0.0, 14.0)
    if team_cycles > 0 and (own_cycles <= 3 or (own_cycles <= team_cycles and can_press)):
        return intercept_ball(objects, player, ball_vel)

    position = get_home_position(
        player, get_pos(ball) + ball_vel * ROLL_DIST[min(own_cycles, team_cycles, opponent_cycles)]
    )
    position += complex(get_behavior(player, _DEPTH, 0.0, -6.0, 4.0), get_behavior(player, _WIDTH, 0.0, -4.0, 4.0))
    line = get_offside_line(objects, player.side)
    limit = (
        max(line, player.side * (ball.x + ball_vel.real * ROLL_DIST[team_cycles])) if team_cycles < HORIZON else line
    )
    position = complex(player.side * min(player.side * position.real, limit - 1), position.imag)
    is_unopposed = max(own_cycles, team_cycles) < opponent_cycles - 6
    power = _get_dash_power(player, ball, team_cycles == 0, player.side * player.x > line, is_unopposed)
    command = run_to(player, position, max(1.0, 0.1 * get_distance(player, ball)), power)
    return turn_to(player, get_pos(ball) + ball_vel) if command[0] == w.IDLE else command


@device_function
def mark_player(objects: np.ndarray, player: Record, number: int) -> Command:
    """Stand between the opponent `number` and the ball's holder. Return NO_COMMAND if no other opponent holds it."""
    marked_index = holder_index = 0
    for index in range(1, len(objects)):
        other = objects[index]
        if other.side == player.side:
            continue
        if other.number == number:
            marked_index = index
        if get_distance(other, objects[0]) < 5 and (
            holder_index == 0 or get_distance(player, other) > get_distance(player, objects[holder_index])
        ):
            holder_index = index
    if marked_index == 0 or holder_index == 0 or get_distance(objects[marked_index], objects[0]) < 5:
        return NO_COMMAND
    return run_to(
        player, 0.9 * get_pos(objects[marked_index]) + 0.1 * get_pos(objects[holder_index]), ARRIVAL_TOLERANCE, 100.0
    )


@device_function
def _interpolate_by_distance(ball: complex, a: complex, b: complex) -> complex:
    """Return the point between `a` and `b` that divides them in the ratio of their squared distances from `ball`."""
    fraction = norm(a - ball) ** 2 / max(1e-9, norm(a - ball) ** 2 + norm(b - ball) ** 2)
    return a + (b - a) * fraction


@device_function
def defend_goal(objects: np.ndarray, player: Record) -> Command:
    """Stay on the edge of the goal area, nearer to the post that is nearer to the ball."""
    post = complex(-player.side * (w.HALF_LENGTH - _GOAL_AREA), w.GOAL_HALF_WIDTH)
    return run_to(
        player, _interpolate_by_distance(get_pos(objects[0]), post, post.conjugate()), ARRIVAL_TOLERANCE, 100.0
    )


@device_function
def reduce_angle(objects: np.ndarray, player: Record) -> Command:
    """Move close to the ball, in the widest angle that teammates leave open between it and the posts."""
    ball = get_pos(objects[0])
    goal_x = -player.side * w.HALF_LENGTH
    edge = best_start = complex(goal_x, -w.GOAL_HALF_WIDTH)
    best_end = far_post = edge.conjugate()
    max_angle = 0.0
    crossing = -w.GOAL_HALF_WIDTH
    while crossing < w.GOAL_HALF_WIDTH:  # Scan the open intervals from post to post.
        next_edge = far_post
        next_crossing = w.GOAL_HALF_WIDTH
        for index in range(1, len(objects)):
            offset = get_pos(objects[index]) - ball
            if (
                objects[index].side == player.side
                and objects[index].number != player.number
                and player.side * offset.real < 0
            ):
                y = ball.imag + offset.imag * (goal_x - ball.real) / offset.real
                if crossing < y < next_crossing:
                    next_edge = get_pos(objects[index])
                    next_crossing = y
        rotation = (next_edge - ball) * (edge - ball).conjugate()
        angle = abs(math.atan2(rotation.imag, rotation.real))
        if angle > max_angle:
            max_angle = angle
            best_start = edge
            best_end = next_edge
        edge = next_edge
        crossing = next_crossing
    return run_to(
        player, 0.9 * ball + 0.1 * _interpolate_by_distance(ball, best_start, best_end), ARRIVAL_TOLERANCE, 100.0
    )
