"""The scripted attackers and defenders. They use the skills that are available to agents."""

import numpy as np

from matchfit.envs.kernels.jit import Record, device_function
from matchfit.hfo.game import world as w
from matchfit.hfo.player.actions import Command, can_kick, is_ball_contested
from matchfit.hfo.player.skills.dribbling import (
    Dribble,
    continue_dribble,
    faces_backwards,
    find_best_dribble,
    start_dribble,
    turn_around,
)
from matchfit.hfo.player.skills.hold_ball import get_facing_point, keep_ball
from matchfit.hfo.player.skills.kicking import kick_directly
from matchfit.hfo.player.skills.multi_step_kick import kick_to
from matchfit.hfo.player.skills.passing import Pass, find_best_pass
from matchfit.hfo.player.skills.positioning import play_off_ball
from matchfit.hfo.player.skills.shooting import (
    CHANCE_VALUE,
    FOR_SELF,
    SHOOTING_RANGE,
    evaluate_position,
    find_best_shot,
)
from matchfit.hfo.player.skills.vectors import get_pos, norm
from matchfit.hfo.scripted import strong_attacker

_RANGE, _FORCED_RANGE, _AIM = 3.0, 4.0, 5.0  # Behavior digits, after those of `positioning`.


@device_function
def has_ball(objects: np.ndarray, player: Record) -> bool:
    """Return whether the player can kick, and no teammate is nearer to the ball."""
    if not can_kick(player, objects[0]):
        return False
    for index in range(1, len(objects)):
        if objects[index].side == player.side and w.get_distance(objects[index], objects[0]) < w.get_distance(
            player, objects[0]
        ):
            return False
    return True


@device_function
def _aim_away_from_goalie(objects: np.ndarray, player: Record) -> complex:
    """Return a randomized attacker's target for a shot that may be blocked."""
    target_y = w.get_behavior(player, _AIM, 0.0, 5.0, 6.7)
    for index in range(1, len(objects)):
        goalie = objects[index]
        if (
            goalie.is_goalie
            and ((get_pos(goalie) - get_pos(player)) * (w.HALF_LENGTH - get_pos(player)).conjugate()).imag > 0
        ):
            target_y = -target_y
    return complex(w.HALF_LENGTH, target_y)


@device_function
def play_ball(objects: np.ndarray, player: Record) -> Command:
    """Shoot if that will score. Otherwise select the pass or dribble whose target has the highest value."""
    ball = objects[0]
    goal = complex(player.side * w.HALF_LENGTH, 0.0)
    current_target = player.dribble_target if player.dash_count else get_pos(ball)
    is_turning = player.turn_count > 0
    next_command = continue_dribble(objects, player)
    if norm(goal - get_pos(player)) < w.get_behavior(player, _RANGE, SHOOTING_RANGE, 10.0, SHOOTING_RANGE):
        target, speed = find_best_shot(objects, player)
        if speed == 0 and norm(goal - get_pos(player)) < w.get_behavior(player, _FORCED_RANGE, 0.0, -10.0, 22.0):
            target, speed = _aim_away_from_goalie(objects, player), w.BALL_MAX_SPEED
        if speed > 0:
            player.turn_count = player.dash_count = 0
            return kick_to(objects, player, target, speed, 0.99)
    if is_turning and next_command[0] != w.IDLE:
        return next_command

    dribble = Dribble(
        min(CHANCE_VALUE, evaluate_position(objects, player.side, get_pos(ball), FOR_SELF, -np.inf)), 0j, 0, 0
    )
    if next_command[0] != w.IDLE:
        dribble = Dribble(evaluate_position(objects, player.side, current_target, FOR_SELF, -np.inf), 0j, 0, 0)
    for is_long in (True, False):
        dribble = find_best_dribble(objects, player, is_long, dribble)
    best = Pass(dribble.value, 0j, 0.0)
    for index in range(1, len(objects)):
        if objects[index].side == player.side and objects[index].number != player.number:
            best = find_best_pass(objects, player, objects[index], best)
    if next_command[0] != w.IDLE and best.speed == 0 and dribble.dash_count == 0:
        return next_command

    player.turn_count = player.dash_count = 0
    if is_ball_contested(objects, player):  # A contested ball is kicked at the goal, or crossed from a wing.
        is_cross = player.side * player.x > w.BOX_X and abs(player.y) > 10
        return kick_directly(player, ball, complex(player.side * 45.0, 0.0) if is_cross else goal, w.BALL_MAX_SPEED)
    if faces_backwards(objects, player):
        return turn_around(objects, player)
    if best.speed > 0:
        return kick_to(objects, player, best.target, best.speed, 0.96)
    return (
        start_dribble(player, ball, dribble)
        if dribble.dash_count
        else keep_ball(objects, player, get_facing_point(player))
    )


@device_function
def play_without_ball(objects: np.ndarray, player_index: int) -> Command:
    next_command = continue_dribble(objects, objects[player_index])
    return play_off_ball(objects, player_index) if next_command[0] == w.IDLE else next_command


@device_function
def select_command(objects: np.ndarray, player_index: int) -> Command:
    player = objects[player_index]
    if w.has_strong_style(player):
        command = strong_attacker.select_command(objects, player_index)
        if command[0] != w.IDLE:
            return command
    if has_ball(objects, player):
        return play_ball(objects, player)
    return play_without_ball(objects, player_index)
