"""The constants of the game and the records that hold a match.

A match is an array of objects: the ball first, then attackers and defenders, each in ascending order of number. Lengths
are in meters, with the goal at x = 52.5. Time is in cycles of 100 ms. Angles are radians in records and degrees in
commands, and a positive angle turns towards +y.
"""

import math
from typing import cast

import numpy as np

from matchfit.envs.kernels.jit import Record, device_function

HALF_LENGTH, HALF_WIDTH = 52.5, 34.0
BOX_X, BOX_HALF_WIDTH = 36.0, 20.16
GOAL_HALF_WIDTH, POST_RADIUS = 7.01, 0.06

BALL_SIZE, BALL_DECAY, BALL_NOISE, BALL_MAX_SPEED, BALL_MAX_ACCELERATION = 0.085, 0.94, 0.05, 3.0, 2.7
PLAYER_SIZE, PLAYER_DECAY, PLAYER_NOISE, PLAYER_MAX_SPEED, PLAYER_MAX_ACCELERATION = 0.3, 0.4, 0.1, 1.05, 1.0
INERTIA, DASH_RATE, SIDE_DASH_RATE, BACK_DASH_RATE, DASH_STEP = 5.0, 0.006, 0.4, 0.6, 45.0
KICK_RATE, KICK_MARGIN, KICK_NOISE = 0.027, 0.7, 0.1
REACH = PLAYER_SIZE + BALL_SIZE + KICK_MARGIN
TACKLE_LENGTH, TACKLE_WIDTH, TACKLE_EXPONENT, TACKLE_CYCLES = 2.0, 1.25, 6, 10
CATCH_LENGTH, CATCH_WIDTH, CATCH_BAN = 1.2, 1.0, 5
STAMINA_MAX, STAMINA_GAIN, STAMINA_EXTRA, STAMINA_CAPACITY = 8000.0, 45.0, 50.0, 130600.0

OFFENSE, DEFENSE = 1, -1

# Actions and body commands. Policies choose among the first four. They are NumPy integers because numba compiles a
# function anew for each Python literal that it is given.
DASH, TURN, TACKLE, KICK, CATCH, IDLE = cast(list[int], np.arange(6))
ACTION_NAMES = ("dash", "turn", "tackle", "kick", "catch")
PARAMS_LOW = np.array([0, -180, -180, -180, 0, -180], np.float32)
PARAMS_HIGH = np.array([100, 180, 180, 180, 100, 180], np.float32)
PARAM_ACTIONS = (0, 0, 1, 2, 3, 3)  # The action that each of the six parameters belongs to.

STRONG_SEED = 1.0  # A `behavior_seed` in [1, 2) selects the strong style, and one in [0, 1) varies the base style.
SHAPINGS = ("own", "2015", "team")  # The reward functions.
IN_GAME, GOAL, CAPTURED, OUT_OF_BOUNDS, OUT_OF_TIME = range(5)
OUTCOME_NAMES = ("IN_GAME", "GOAL", "CAPTURED_BY_DEFENSE", "OUT_OF_BOUNDS", "OUT_OF_TIME")


def _make_record_dtype(*groups: tuple[str, str]) -> np.dtype:
    return np.dtype([(name, dtype) for dtype, names in groups for name in names.split()], align=True)


OBJECT = _make_record_dtype(
    # ax, ay: this cycle's acceleration. resolved_x, resolved_y, overlap_count: scratch for collisions.
    # ball_distance, goal_distance: the values at the previous reward. behavior_seed: see `get_behavior`.
    ("f8", "x y vx vy angle stamina effort recovery capacity ax ay"),
    ("f8", "resolved_x resolved_y ball_distance goal_distance behavior_seed"),
    ("i8", "side number frozen catch_ban overlap_count"),
    ("?", "is_goalie is_scripted hit_ball hit_player hit_post action_succeeded has_touched_ball is_recovering"),
    # New fields go last, so that an older checkpoint's records are a prefix of the current ones.
    # dribble_target, turn_count, dash_count: the rest of a dribble. shot_y: the last open point of the goal.
    # occlusion_start, occlusion_end: scratch for open angles.
    ("c16", "dribble_target"),
    ("i8", "turn_count dash_count"),
    ("f8", "shot_y occlusion_start occlusion_end"),
    ("f8", "planned_type planned_power planned_degrees"),  # The body command for this cycle.
    ("?", "is_unknown"),  # An observer without full state has lost track of this player.
    ("?", "is_randomized"),  # Its behavior parameters are resampled for each trial.
    ("?", "is_policy_controlled"),  # An opponent policy controls this otherwise scripted player.
    ("u1", "shaping"),  # An index into SHAPINGS.
    ("f8", "extra_reach extra_speed"),  # Of a randomized player: meters, and a fraction of dash power.
    ("f8", "last_holder pass_count possession_x possession_y support_distance"),  # The team reward's state.
    ("f8", "reaction_handicap"),  # Of a graded goalie, in [0, 1]: lowers the shot speed that it reacts to.
    ("f8", "perception_noise"),  # Of a randomized defender, in [0, 1]: the error in its view of the ball.
    ("c16", "perceived_position perceived_velocity"),  # Its estimate of the ball.
)
# ball_x, ball_y: the ball in the previous cycle. holder_index: 0 for nobody. winner: the previous trial's, or 0.
# handicap: how much graded opponents are weakened, from 1 (most) to 0 or less (not at all).
TRIAL = _make_record_dtype(
    ("f8", "ball_x ball_y handicap"), ("i8", "steps untouched_steps capture_steps holder_index winner")
)
RULES = _make_record_dtype(
    ("f8", "noise ball_x_min ball_x_max ball_y_min ball_y_max"),
    ("i8", "frames_per_trial untouched_time offense_on_ball varied_starts is_graded is_partially_observed"),
)


def view_kinematics(objects: np.ndarray) -> np.ndarray:
    """Return a view [objects, 9] of the fields from `x` to `capacity`, which Python accesses faster than records."""
    return np.ndarray((len(objects), 9), np.float64, objects, strides=(OBJECT.itemsize, 8))


@device_function
def round_to_even(value: float) -> float:
    """Return `np.rint(value)`, which CUDA lacks. The sum has no bits left for a fraction."""
    return (value + 1.5 * 2.0**52) - 1.5 * 2.0**52


@device_function
def wrap_angle(angle: float) -> float:
    """Return the equivalent angle in [−π, π]."""
    return angle - 2 * math.pi * round_to_even(angle / (2 * math.pi))


@device_function
def clip(value: float, low: float, high: float) -> float:
    return min(max(value, low), high)


@device_function
def get_length(x: float, y: float) -> float:
    return math.sqrt(x * x + y * y)


@device_function
def get_distance(a: Record, b: Record) -> float:
    return get_length(a.x - b.x, a.y - b.y)


@device_function
def get_bearing(player: Record, x: float, y: float) -> float:
    """Return the direction of the point (x, y), relative to the player's body angle."""
    return wrap_angle(math.atan2(y - player.y, x - player.x) - player.angle)


@device_function
def get_distance_rank(objects: np.ndarray, player_index: int, other_index: int) -> int:
    """Return how many known players of `other_index`'s side are nearer than it to the player at `player_index`."""
    player = objects[player_index]
    rank = 0
    for i in range(1, len(objects)):
        if (
            i not in (player_index, other_index)
            and objects[i].side == objects[other_index].side
            and not objects[i].is_unknown
        ):
            rank += (get_distance(player, objects[i]), i) < (get_distance(player, objects[other_index]), other_index)
    return rank


@device_function
def has_strong_style(player: Record) -> bool:
    return player.is_randomized and player.behavior_seed >= STRONG_SEED


@device_function
def get_style(player: Record) -> float:
    """Return -1 for the base style, 0 for the base style with varied parameters, and 1 for the strong style."""
    return float(math.floor(player.behavior_seed)) if player.is_randomized else -1.0


@device_function
def get_behavior(player: Record, digit: float, default: float, low: float, high: float) -> float:
    """Return a scripted player's behavior parameter: `default`, or for a randomized player a value in [low, high).

    `behavior_seed` is one uniform sample per trial. Each parameter reads it from its own base-20 `digit` onwards, so
    the parameters are independent. A negative seed selects the defaults.
    """
    if not player.is_randomized or player.behavior_seed < 0:
        return default
    shifted = player.behavior_seed * 20**digit
    return low + (high - low) * (shifted - math.floor(shifted))
