"""The start and the end of a trial."""

import numpy as np

from matchfit.envs.kernels.jit import Record, device_function
from matchfit.envs.kernels.rng import integer, uniform
from matchfit.hfo.game import world as w
from matchfit.hfo.game.world import clip, get_distance

# Each attacker starts in a different one of these squares, in units of _SQUARE_SIZE from the ball.
_SQUARES = np.array([(-1, -1), (-1, 1), (1, 1), (1, -1), (0, 2), (0, -2), (-2, -2), (-2, 2), (2, 2), (2, -2)])
_SQUARE_SIZE, _START_Y = 10.5, 0.8 * w.HALF_WIDTH
# For randomized opponents:
_STRONG_PROBABILITY = 0.8  # That a trial uses the strong style.
_STRONG_HANDICAP = 0.5  # The strong style's probability rises from 0 as the handicap falls from this to 0.
_DEFAULT_PROBABILITY = 0.5  # That one of the other trials uses the base team's parameters.
_REPEAT_PROBABILITY = 0.7  # That a winning behavior is kept, so that strong ones occur more often.
_MAX_REACH, _MAX_SPEED = 0.4, 0.15
_NOISE_PROBABILITY = 0.4  # That defenders have perception noise, if agents may lack full state.
_HANDICAP_INCREASE, _HANDICAP_DECREASE = 0.1, 0.15  # After a win, and after a loss, of graded opponents.
_REACH_DIGIT, _SPEED_DIGIT = 8.0, 9.0


@device_function
def _reset_object(obj: Record, x: float, y: float) -> None:
    obj.x, obj.y = x, y
    obj.vx = obj.vy = obj.ax = obj.ay = 0.0
    obj.stamina, obj.effort, obj.recovery, obj.capacity = w.STAMINA_MAX, 1.0, 1.0, w.STAMINA_CAPACITY
    obj.hit_ball = obj.hit_player = obj.hit_post = obj.action_succeeded = obj.is_recovering = False
    obj.turn_count = obj.dash_count = 0


@device_function
def _apply_handicap(player: Record, handicap: float, rng_state: Record) -> None:
    """As `handicap` falls from 1, first the goalie reacts to faster shots, then defenders are idle in fewer trials.

    Neither is simply slowed down, because attackers would learn to outrun them, and never to shoot or pass.
    """
    player.extra_reach = player.extra_speed = 0.0
    if player.side == w.OFFENSE:
        player.extra_speed = -handicap
    elif player.is_goalie:
        player.reaction_handicap = max(0.0, 2 * handicap - 1)
    elif uniform(rng_state, 0.0, 1.0) < 2 * handicap:
        player.extra_speed = -1.0


@device_function
def _sample_behaviors(objects: np.ndarray, trial: Record, rules: Record, rng_state: Record) -> None:
    """Sample the trial's behavior parameters. An opponent pool uses the ball's `behavior_seed` to pick a policy."""
    objects[0].behavior_seed = uniform(rng_state, 0.0, 1.0)
    side = 0
    for i in range(1, len(objects)):
        side = objects[i].side if objects[i].is_randomized else side
    if not side:
        return
    if rules.is_graded:
        change = _HANDICAP_INCREASE if trial.winner == side else -_HANDICAP_DECREASE
        trial.handicap = clip(trial.handicap + change, -0.5, 1.0) if trial.winner else 1.0
    repeats = trial.winner == side and trial.handicap <= 0 and uniform(rng_state, 0.0, 1.0) < _REPEAT_PROBABILITY
    strong_probability = _STRONG_PROBABILITY * min(1.0, 1 - trial.handicap / _STRONG_HANDICAP)
    is_strong = uniform(rng_state, 0.0, 1.0) < strong_probability
    team_seed = uniform(rng_state, 0.0, 1.0)
    is_default = uniform(rng_state, 0.0, 1.0) < _DEFAULT_PROBABILITY
    is_noisy = rules.is_partially_observed and side == w.DEFENSE and uniform(rng_state, 0.0, 1.0) < _NOISE_PROBABILITY
    for i in range(1, len(objects)):
        player = objects[i]
        if not repeats:
            is_field_defender = player.side == w.DEFENSE and not player.is_goalie
            seed = team_seed if is_strong and is_field_defender else uniform(rng_state, 0.0, 1.0)
            player.behavior_seed = w.STRONG_SEED + seed if is_strong else -1.0 if is_default else seed
            player.perception_noise = uniform(rng_state, 0.0, 1.0) if is_noisy and player.is_randomized else 0.0
        player.perceived_position, player.perceived_velocity = complex(objects[0].x, objects[0].y), 0j
        player.extra_reach = player.extra_speed = player.reaction_handicap = 0.0
        if not w.has_strong_style(player):
            reach = w.get_behavior(player, _REACH_DIGIT, 0.0, -_MAX_REACH, _MAX_REACH)
            player.extra_reach = max(0.0, reach) * (side == w.DEFENSE)
            player.extra_speed = max(0.0, w.get_behavior(player, _SPEED_DIGIT, 0.0, -_MAX_SPEED, _MAX_SPEED))
        if player.is_randomized and trial.handicap > 0:
            _apply_handicap(player, trial.handicap, rng_state)


@device_function
def _randomize_start(objects: np.ndarray, attacker_count: int, rng_state: Record) -> None:
    """Start in mid-attack, anywhere in the half, with one attacker near the ball and reduced stamina."""
    x, y = uniform(rng_state, 5.0, 44.0), uniform(rng_state, -1.0, 1.0) * uniform(rng_state, 10.0, 32.0)
    _reset_object(objects[0], x, y)
    holder_index = integer(rng_state, 1, attacker_count + 1)
    for i in range(1, len(objects)):
        player = objects[i]
        if i == holder_index:
            _reset_object(player, x - uniform(rng_state, 0.4, 3.0), y + uniform(rng_state, -1.0, 1.0))
        elif player.side == w.OFFENSE:
            _reset_object(player, clip(x + uniform(rng_state, -12.0, 15.0), 1.0, 50.0), uniform(rng_state, -22.0, 22.0))
        elif player.is_goalie:
            _reset_object(player, uniform(rng_state, 48.0, 52.0), uniform(rng_state, -4.0, 4.0))
        else:
            _reset_object(player, uniform(rng_state, x + 3, min(x + 25, 51.0)), uniform(rng_state, -18.0, 18.0))
        player.stamina = uniform(rng_state, 0.5, 1.0) * w.STAMINA_MAX


@device_function
def start_trial(objects: np.ndarray, trial: Record, rules: Record, rng_state: Record) -> None:
    """Set up a trial. Body angles and a tackle's freeze carry over from the previous trial."""
    x = w.HALF_LENGTH * uniform(rng_state, rules.ball_x_min, rules.ball_x_max)
    y = w.HALF_WIDTH * uniform(rng_state, rules.ball_y_min, rules.ball_y_max)
    _reset_object(objects[0], x, y)
    attacker_count = 0
    for i in range(len(objects)):
        attacker_count += objects[i].side == w.OFFENSE
    holder_index = rules.offense_on_ball
    if holder_index > attacker_count:
        holder_index = integer(rng_state, 1, attacker_count + 1)
    occupied_mask = 0
    for i in range(1, len(objects)):
        player = objects[i]
        if i == holder_index:
            _reset_object(player, x - 0.1, y)
        elif player.side == w.OFFENSE:
            square = int(uniform(rng_state, 0.0, 10.0))
            while occupied_mask >> square & 1:
                square = int(uniform(rng_state, 0.0, 10.0))
            occupied_mask |= 1 << square
            _reset_object(
                player,
                clip(x + _SQUARE_SIZE * (_SQUARES[square, 0] + uniform(rng_state, 0.0, 1.0)), -0.1, w.HALF_LENGTH),
                clip(y + _SQUARE_SIZE * (_SQUARES[square, 1] + uniform(rng_state, 0.0, 1.0)), -_START_Y, _START_Y),
            )
        elif player.is_goalie:
            _reset_object(player, w.HALF_LENGTH, 0.0)
        else:
            _reset_object(player, uniform(rng_state, 42.0, w.HALF_LENGTH), uniform(rng_state, -_START_Y, _START_Y))
    if rules.varied_starts and uniform(rng_state, 0.0, 1.0) < 0.5:
        _randomize_start(objects, attacker_count, rng_state)
    _sample_behaviors(objects, trial, rules, rng_state)
    trial.ball_x, trial.ball_y = objects[0].x, objects[0].y
    trial.steps = trial.untouched_steps = trial.capture_steps = trial.holder_index = 0


@device_function
def _is_goal(ball: Record, x: float, y: float) -> bool:
    """Return whether the ball, coming from (x, y), has completely crossed the goal line between the posts."""
    line_x, half_width = w.HALF_LENGTH + w.BALL_SIZE, w.GOAL_HALF_WIDTH + w.POST_RADIUS
    if ball.x <= line_x or x > line_x or (x > w.HALF_LENGTH and abs(y) > half_width):
        return False
    return abs(y + (ball.y - y) * (line_x - x) / (ball.x - x)) <= half_width


@device_function
def judge_cycle(objects: np.ndarray, trial: Record, rules: Record) -> int:
    """Return the trial's outcome after a cycle."""
    ball, x, y = objects[0], trial.ball_x, trial.ball_y
    trial.ball_x, trial.ball_y = ball.x, ball.y
    trial.steps += 1
    if _is_goal(ball, x, y):
        return w.GOAL
    if not 0 <= x <= w.HALF_LENGTH or abs(y) > w.HALF_WIDTH:  # Upstream also checks the previous position.
        return w.OUT_OF_BOUNDS
    if trial.capture_steps >= 2:
        return w.CAPTURED
    if 0 < rules.untouched_time < trial.untouched_steps or 0 < rules.frames_per_trial < trial.steps:
        return w.OUT_OF_TIME
    trial.untouched_steps += 1
    for i in range(1, len(objects)):
        if get_distance(objects[i], ball) < w.REACH + objects[i].extra_reach * (not objects[i].is_policy_controlled):
            trial.holder_index, trial.untouched_steps = i, 0
            if objects[i].side == w.DEFENSE:
                trial.capture_steps += 1
                return w.CAPTURED if objects[i].is_goalie else w.IN_GAME
    if trial.untouched_steps == 0:
        trial.capture_steps = 0
    return w.IN_GAME
