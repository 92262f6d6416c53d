"""Platform: cross three platforms without falling or touching an enemy.

Masson, Ranchod and Konidaris, "Reinforcement Learning with Parameterized Actions", AAAI 2016, with the constants of
Bester, James and Konidaris, arXiv 1905.04388. One step runs an action for many physics ticks.
"""

import math

import numpy as np
from PIL import Image, ImageDraw

from matchfit.envs.kernels.jit import Record, device_function, kernel
from matchfit.envs.kernels.rng import uniform
from matchfit.envs.tasks.base import TaskEnv, TaskSpec, TaskVectorEnv

BODY = np.dtype([(name, "f8") for name in ("x", "y", "vx", "vy")])  # x and y locate the bottom left corner.
PLAYER, FIRST_ENEMY, SECOND_ENEMY = range(3)  # Enemy i walks on platform i - FIRST_ENEMY.
RUN, HOP, LEAP = range(3)

LEFT = (0.0, 475.0, 985.0)  # The x of each platform's edges.
RIGHT = (250.0, 750.0, 1035.0)
FINISH = RIGHT[-1]
WIDEST_PLATFORM = 275.0
WIDEST_GAP = 235.0
GROUND = 40.0  # The y of every platform's surface.
BODY_WIDTH = 20.0
BODY_HEIGHT = 30.0

TICK = 0.05  # Seconds.
RUN_TICKS = 20
GRAVITY = 9.8
DRAG = 0.99  # The fraction of horizontal speed that remains after a tick.
GROUND_SPEED = 70.0
AIR_SPEED = 100.0
ENEMY_SPEED = 30.0
MAX_DELTA_VX = AIR_SPEED - GROUND_SPEED  # The maximum change of horizontal speed in a tick.
HOP_TAKEOFF_SPEED = 35.0
LEAP_TAKEOFF_SPEED = 25.0
TICK_NOISE = 0.5 * TICK  # The standard deviation of the speed noise in each tick.
JUMP_NOISE = 1.0  # The standard deviation of the speed noise at takeoff.


@device_function
def _sample_normal(rng_state: Record, std: float) -> float:
    """Sample a zero-mean Gaussian by the Box-Muller transform."""
    radius = math.sqrt(-2 * math.log(1 - uniform(rng_state, 0, 1)))
    return std * radius * math.cos(uniform(rng_state, 0, math.tau))


@device_function
def _is_standing(player: Record) -> bool:
    for platform in range(len(LEFT)):
        if LEFT[platform] - BODY_WIDTH <= player.x <= RIGHT[platform]:
            return player.y == GROUND
    return False


@device_function
def _get_active_enemy(player: Record) -> int:
    """Return the index of the only enemy that moves and is observed."""
    return SECOND_ENEMY if player.x > LEFT[1] else FIRST_ENEMY


@device_function
def _apply_control(player: Record, rng_state: Record, action: int, parameter: float) -> None:
    """Update the player's velocity for one tick. Noise can only reduce the speed."""
    is_standing = _is_standing(player)
    if not is_standing:
        delta_vx = 0.0
        player.vy -= GRAVITY * TICK
    elif action == RUN:
        delta_vx = parameter
    else:
        takeoff_speed = HOP_TAKEOFF_SPEED if action == HOP else LEAP_TAKEOFF_SPEED
        flight_time = 2 * takeoff_speed / GRAVITY + 1
        delta_vx = parameter / flight_time - player.vx - abs(_sample_normal(rng_state, JUMP_NOISE))
        player.vy += takeoff_speed - abs(_sample_normal(rng_state, JUMP_NOISE))
    player.vx += min(max(delta_vx, -MAX_DELTA_VX), MAX_DELTA_VX)
    player.vx -= abs(_sample_normal(rng_state, TICK_NOISE))
    player.vx = min(max(player.vx, 0.0), GROUND_SPEED if is_standing else AIR_SPEED)


@device_function
def _move_enemy(enemy: Record, rng_state: Record, platform: int) -> None:
    left = LEFT[platform]
    right = RIGHT[platform] - BODY_WIDTH
    if enemy.x <= left or enemy.x >= right:
        enemy.vx = -enemy.vx
    enemy.vx = min(max(enemy.vx + _sample_normal(rng_state, TICK_NOISE), -ENEMY_SPEED), ENEMY_SPEED)
    enemy.x = min(max(enemy.x + enemy.vx * TICK, left), right)


@device_function
def _resolve_platform_collision(player: Record) -> None:
    """Stop a player that penetrates a platform, and move it out through the nearest surface."""
    for platform in range(len(LEFT)):
        off_left = LEFT[platform] - BODY_WIDTH
        off_right = RIGHT[platform]
        if player.y < GROUND and off_left < player.x < off_right:
            player.vx = 0.0
            depth = GROUND - player.y
            if player.x - off_left < depth:
                player.x = off_left
            elif off_right - player.x < depth:
                player.x = off_right
            else:
                player.y = GROUND
                player.vy = 0.0


@device_function
def _run_tick(bodies: np.ndarray, rng_state: Record, action: int, parameter: float) -> bool:
    """Simulate one tick, and return whether the episode terminated."""
    player = bodies[PLAYER]
    _apply_control(player, rng_state, action, parameter)
    enemy_index = _get_active_enemy(player)
    _move_enemy(bodies[enemy_index], rng_state, enemy_index - FIRST_ENEMY)
    player.x = min(player.x + player.vx * TICK, FINISH)
    player.y += player.vy * TICK
    player.vx *= DRAG
    _resolve_platform_collision(player)
    for enemy in (bodies[FIRST_ENEMY], bodies[SECOND_ENEMY]):
        if abs(player.x - enemy.x) < BODY_WIDTH and player.y < GROUND + BODY_HEIGHT:
            return True
    return player.y < GROUND or player.x >= FINISH


@device_function
def _write_observation(bodies: np.ndarray, obs: np.ndarray) -> None:
    player = bodies[PLAYER]
    enemy = bodies[_get_active_enemy(player)]
    platform = int(player.x >= LEFT[1]) + int(player.x >= LEFT[2])
    is_last = platform == len(LEFT) - 1
    features = (
        (player.x + BODY_WIDTH) / (FINISH + BODY_WIDTH),
        player.vx / AIR_SPEED,
        enemy.x / FINISH,
        (enemy.vx + ENEMY_SPEED) / (2 * ENEMY_SPEED),
        (RIGHT[platform] - LEFT[platform]) / WIDEST_PLATFORM,
        0.0 if is_last else (RIGHT[platform + 1] - LEFT[platform + 1]) / WIDEST_PLATFORM,
        0.0 if is_last else (LEFT[platform + 1] - RIGHT[platform]) / WIDEST_GAP,
        LEFT[platform] / FINISH,
        0.0,  # The height difference to the next platform.
    )
    for index, feature in enumerate(features):
        obs[index] = feature


@kernel
def reset_envs(bodies: np.ndarray, rng_states: np.ndarray, reset_mask: np.ndarray, obs: np.ndarray) -> None:
    for env_index in range(len(bodies)):
        if not reset_mask[env_index]:
            continue
        for index, body in enumerate(bodies[env_index]):
            body.x = 0.0 if index == PLAYER else RIGHT[index - FIRST_ENEMY] - BODY_WIDTH
            body.y = GROUND
            body.vx = 0.0 if index == PLAYER else -ENEMY_SPEED
            body.vy = 0.0
        _write_observation(bodies[env_index], obs[env_index])


@kernel
def step_envs(
    bodies: np.ndarray,
    rng_states: np.ndarray,
    action: np.ndarray,
    params: np.ndarray,
    is_last_step: np.ndarray,
    obs: np.ndarray,
    reward: np.ndarray,
    terminated: np.ndarray,
    success: np.ndarray,
) -> None:
    """Step every environment. A run lasts 1 s and a jump until landing. The reward is the fraction of progress."""
    for env_index in range(len(bodies)):
        player = bodies[env_index, PLAYER]
        x_before = player.x
        tick_count = 0
        is_action_finished = False
        while not is_action_finished:
            terminated[env_index] = _run_tick(
                bodies[env_index], rng_states[env_index], action[env_index], params[env_index, action[env_index]]
            )
            tick_count += 1
            is_action_finished = terminated[env_index] or (
                tick_count == RUN_TICKS if action[env_index] == RUN else _is_standing(player)
            )
        reward[env_index] = (player.x - x_before) / FINISH
        success[env_index] = player.x >= FINISH
        _write_observation(bodies[env_index], obs[env_index])


def render_frame(bodies: np.ndarray) -> Image.Image:
    """Draw a side view at one pixel per unit."""
    height = 160
    image = Image.new("RGB", (round(FINISH + BODY_WIDTH) + 1, height), "#dceefb")
    canvas = ImageDraw.Draw(image)
    for left, right in zip(LEFT, RIGHT, strict=True):
        canvas.rectangle((left, height - GROUND, right, height), "#6b5b45")
    canvas.line((FINISH, height - GROUND, FINISH, 30), "#333333", 2)
    canvas.polygon((FINISH, 30, FINISH - 30, 42, FINISH, 54), "#2e9e4f")
    for index in (FIRST_ENEMY, SECOND_ENEMY, PLAYER):
        left = bodies["x"][index]
        bottom = height - bodies["y"][index]
        canvas.rectangle(
            (left, bottom - BODY_HEIGHT, left + BODY_WIDTH, bottom), "#1f5fbf" if index == PLAYER else "#d1342f"
        )
    return image


class PlatformVectorEnv(TaskVectorEnv):
    task_spec = TaskSpec(
        body_dtype=BODY,
        observation_bounds=[(0, 1)] * 9,
        parameter_bounds=[[(0, 30)], [(0, 720)], [(0, 430)]],
        max_steps=200,
        reset_kernel=reset_envs,
        step_kernel=step_envs,
        render_frame=render_frame,
    )


class PlatformEnv(TaskEnv):
    """The actions are run(acceleration), hop(distance) and leap(distance)."""

    vector_env_class = PlatformVectorEnv
