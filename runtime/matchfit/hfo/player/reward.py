"""The reward of Hausknecht and Stone (2016), in the units of the features' proximities, and its form for a team."""

import math
from collections.abc import Callable

import numpy as np

from matchfit.envs.kernels.jit import Record, device_function, kernel
from matchfit.hfo.game import world as w
from matchfit.hfo.player.actions import can_kick
from matchfit.hfo.player.features import MAX_DISTANCE

# A user's reward: (obs [B, F], action [B], params [B, 6], next obs [B, F], outcome [B]) → reward [B].
RewardFunction = Callable[[np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray], np.ndarray]

PER_METER = 2 / MAX_DISTANCE
_PER_METER_IN_2015 = 2 / math.hypot(w.HALF_LENGTH, w.HALF_WIDTH)  # Upstream's proximities had another divisor then.
_AS_IN_2015, _TEAM = w.SHAPINGS.index("2015"), w.SHAPINGS.index("team")
_SUPPORT_DX, _SUPPORT_DY, _SUPPORT_MAX_X, _SUPPORT_MAX_Y = 6.0, 12.0, 45.0, 16.0  # In meters.
_APPROACH_REWARD = 0.05
_OFFSET_PENALTY, _MAX_OFFSET = 0.001, 20.0  # Per meter and step, and in meters.
_PASS_REWARD, _MAX_REWARDED_PASSES, _MIN_PASS_LENGTH = 0.5, 2, 7.0


@device_function
def _get_support_distance(player: Record, ball: Record) -> float:
    """Return a player's distance from its support position: ahead of the ball and to one side, but not on a wing."""
    y = ball.y + math.copysign(_SUPPORT_DY, player.y - ball.y)
    if abs(y) > _SUPPORT_MAX_Y:
        y = ball.y - math.copysign(_SUPPORT_DY, ball.y)
    return w.get_length(min(ball.x + _SUPPORT_DX, _SUPPORT_MAX_X) - player.x, y - player.y)


@device_function
def _find_nearest_attacker(objects: np.ndarray) -> int:
    nearest = 1
    for i in range(2, len(objects)):
        if objects[i].side == w.OFFENSE and w.get_distance(objects[i], objects[0]) < w.get_distance(
            objects[nearest], objects[0]
        ):
            nearest = i
    return nearest


@device_function
def _compute_support_reward(objects: np.ndarray, player_index: int, chaser_index: int) -> float:
    """Reward a player's own approach. All share the offset penalty, because otherwise all would chase the ball."""
    player = objects[player_index]
    distance = _get_support_distance(player, objects[0])
    reward = 0.0 if player_index == chaser_index else _APPROACH_REWARD * (player.support_distance - distance)
    player.support_distance = distance
    teammate_count, total_offset = 0, 0.0
    for i in range(1, len(objects)):
        if objects[i].side == w.OFFENSE and i != chaser_index:
            teammate_count += 1
            total_offset += min(_get_support_distance(objects[i], objects[0]), _MAX_OFFSET)
    return reward - _OFFSET_PENALTY * total_offset / max(teammate_count, 1)


@device_function
def _compute_pass_reward(player: Record, ball: Record, holder_index: int) -> float:
    """Called whenever an attacker can kick. Only a trial's first passes count, so that passing cannot be farmed."""
    distance = w.get_length(ball.x - player.possession_x, ball.y - player.possession_y)
    is_pass = player.last_holder not in (0, holder_index) and distance > _MIN_PASS_LENGTH
    player.pass_count += is_pass
    player.last_holder = holder_index
    player.possession_x, player.possession_y = ball.x, ball.y
    return _PASS_REWARD * (is_pass and player.pass_count <= _MAX_REWARDED_PASSES)


@kernel
def compute_reward(objects: np.ndarray, player_index: int, outcome: int) -> float:
    """Return the player's reward since the previous call. The goal's terms are negated for a defender."""
    player, ball = objects[player_index], objects[0]
    if outcome == w.GOAL:
        return 5.0 * player.side
    if outcome != w.IN_GAME:
        is_save = outcome == w.CAPTURED or (outcome == w.OUT_OF_BOUNDS and player.shaping == _TEAM)
        return 5.0 if is_save and player.side == w.DEFENSE else 0.0
    is_team_reward = player.shaping == _TEAM
    chaser_index = _find_nearest_attacker(objects) if is_team_reward else player_index
    ignores_ball = is_team_reward and player.side == w.DEFENSE  # Chasing is not always right for a defender.
    ball_distance = 0.0 if ignores_ball else w.get_distance(objects[chaser_index], ball)
    is_kickable = can_kick(objects[chaser_index], ball) and not ignores_ball
    goal_distance = w.get_length(w.HALF_LENGTH - ball.x, ball.y)
    per_meter = _PER_METER_IN_2015 if player.shaping == _AS_IN_2015 else PER_METER
    reward = per_meter * (
        player.ball_distance - ball_distance + 3 * player.side * (player.goal_distance - goal_distance)
    )
    player.ball_distance, player.goal_distance = ball_distance, goal_distance
    if is_kickable and not player.has_touched_ball:
        player.has_touched_ball = True
        reward += 1
    if is_team_reward and is_kickable:
        reward += _compute_pass_reward(player, ball, chaser_index)
    if is_team_reward and not ignores_ball:
        reward += _compute_support_reward(objects, player_index, chaser_index)
    return reward


@kernel
def reset_reward_state(objects: np.ndarray, player_index: int) -> None:
    """Make the current state the baseline for progress. Call it at the start of a trial."""
    compute_reward(objects, player_index, np.int64(w.IN_GAME))  # type: ignore[arg-type]
    objects[player_index].has_touched_ball = False
    objects[player_index].last_holder = objects[player_index].pass_count = 0
