"""Robot Soccer Goal: score against a goalie.

Masson, Ranchod and Konidaris, "Reinforcement Learning with Parameterized Actions", AAAI 2016, with the constants of
Bester, James and Konidaris, arXiv 1905.04388. One step runs an action for many physics ticks. A point or a velocity
is a complex number, x + iy, in meters; x runs from the halfway line to the goal.
"""

import cmath
import math

import numpy as np
from PIL import Image, ImageDraw

from matchfit.envs.kernels.jit import Record, device_function, kernel
from matchfit.envs.kernels.rng import uniform
from matchfit.envs.tasks.base import BODY_COUNT, TaskEnv, TaskSpec, TaskVectorEnv

BODY = np.dtype([("position", "c16"), ("velocity", "c16"), ("heading", "f8")])
PLAYER, GOALIE, BALL = range(3)
KICK_TO, SHOOT_LEFT, SHOOT_RIGHT = range(3)
PARAMETER_OFFSETS = (0, 2, 3)  # The index of each action type's first parameter.

# These tuples are indexed by PLAYER, GOALIE and BALL.
RADIUS = (0.9, 0.9, 0.4)
DECAY = (0.4, 0.4, 0.94)  # The fraction of velocity that remains after a tick.
POWER_RATE = (0.006, 0.006, 0.027)  # Acceleration per unit of power.
NOISE = (0.1, 0.1, 0.05)
MAX_SPEED = (1.0, 1.0, 2.7)  # Per axis. It also limits acceleration.

GOAL_LINE = 20.0
TOUCH_LINE = 15.0
POST_Y = 7.01
NET_DEPTH = 2.44
AREA_FRONT = 14.5  # The x of the goal area's edge, where the goalie starts.
AREA_SIDE = 9.16

KICK_REACH = 1.6
CATCH_REACH = 2.0
INERTIA = 5.0
FACING_TOLERANCE = math.pi / 8  # The player turns until the ball is within this angle.
REST_SPEED = 0.1
KICK_POWER = 100.0
DASH_POWER = 10.0
GOALIE_WALK_POWER = 8.0
GOALIE_DIVE_POWER = 20.0
GOAL_REWARD = 50.0


@device_function
def _clip_value(value: float, limit: float) -> float:
    return min(max(value, -limit), limit)


@device_function
def _clip_axes(vector: complex, limit: float) -> complex:
    return complex(_clip_value(vector.real, limit), _clip_value(vector.imag, limit))


@device_function
def _get_relative_angle(body: Record, point: complex) -> float:
    """Return the angle from the body's heading to `point`, in [-π, π]."""
    angle = cmath.phase(point - body.position) - body.heading
    return angle - math.tau * round(angle / math.tau)


@device_function
def _accelerate_body(bodies: np.ndarray, index: int, rng_state: Record, power: float, direction: float) -> None:
    """Add a noisy acceleration. The angular noise is proportional to `direction`, and the jitter to speed."""
    body = bodies[index]
    direction *= 1 + uniform(rng_state, -NOISE[index], NOISE[index])
    spread = NOISE[index] * abs(body.velocity)
    jitter = complex(uniform(rng_state, -spread, spread), uniform(rng_state, -spread, spread))
    acceleration = _clip_axes(cmath.rect(power * POWER_RATE[index], direction) + jitter, MAX_SPEED[index])
    body.velocity = _clip_axes(body.velocity + acceleration, MAX_SPEED[index])


@device_function
def _move_player(bodies: np.ndarray, rng_state: Record, target: complex) -> None:
    """Kick the ball so that it would roll to the target, or else turn to it, or else run to it."""
    player = bodies[PLAYER]
    ball = bodies[BALL]
    distance = abs(ball.position - player.position)
    angle = _get_relative_angle(player, ball.position)
    if distance <= KICK_REACH:
        acceleration = (1 - DECAY[BALL]) * (target - player.position) - ball.velocity
        efficiency = 1 - 0.25 * abs(angle) / math.pi - 0.25 * distance / KICK_REACH
        power = min(abs(acceleration) / POWER_RATE[BALL], KICK_POWER * efficiency)
        _accelerate_body(bodies, BALL, rng_state, power, cmath.phase(acceleration))
    elif abs(angle) >= FACING_TOLERANCE:
        player.heading += angle / (1 + INERTIA * abs(player.velocity))
    else:
        _accelerate_body(bodies, PLAYER, rng_state, DASH_POWER, player.heading)


@device_function
def _move_goalie(bodies: np.ndarray, rng_state: Record) -> None:
    """Dive to the nearest point of a shot's path; otherwise walk to where the ball will stop."""
    goalie = bodies[GOALIE]
    ball = bodies[BALL]
    displacement = ball.velocity / (1 - DECAY[BALL])
    target = ball.position + displacement
    power = GOALIE_WALK_POWER
    if target.real > GOAL_LINE and displacement.real != 0 and displacement.imag != 0:
        y_at_goal_line = ball.position.imag + (GOAL_LINE - ball.position.real) * displacement.imag / displacement.real
        if abs(y_at_goal_line) <= POST_Y + CATCH_REACH:
            target = ball.position + displacement * ((goalie.position - ball.position) / displacement).real
            power = GOALIE_DIVE_POWER
    goalie.heading = cmath.phase(target - goalie.position)
    _accelerate_body(bodies, GOALIE, rng_state, power, goalie.heading)


@device_function
def _move_bodies(bodies: np.ndarray) -> None:
    """Integrate one tick. Overlapping bodies are separated, and their velocities are reversed."""
    for index, body in enumerate(bodies):
        body.position += body.velocity
        body.velocity *= DECAY[index]
    for first in range(BODY_COUNT):
        for second in range(first + 1, BODY_COUNT):
            offset = bodies[second].position - bodies[first].position
            overlap = RADIUS[first] + RADIUS[second] - abs(offset)
            if overlap > 0:
                shift = cmath.rect(overlap / 2, cmath.phase(offset))
                bodies[first].position -= shift
                bodies[second].position += shift
                bodies[first].velocity *= -1
                bodies[second].velocity *= -1


@device_function
def _is_goal(ball: complex) -> bool:
    return GOAL_LINE <= ball.real <= GOAL_LINE + NET_DEPTH and abs(ball.imag) <= POST_Y


@device_function
def _is_out_or_caught(bodies: np.ndarray) -> bool:
    ball = bodies[BALL].position
    on_pitch = 0 <= ball.real <= GOAL_LINE and abs(ball.imag) <= TOUCH_LINE
    return not on_pitch or abs(ball - bodies[GOALIE].position) < CATCH_REACH


@device_function
def _compute_miss_distance(ball: complex) -> float:
    """Return the distance to the goal mouth. Like gym-goal, use the far post past the line at negative y."""
    lateral_distance = max(abs(ball.imag) - POST_Y, 0.0)
    if ball.real < GOAL_LINE:
        return math.hypot(GOAL_LINE - ball.real, lateral_distance)
    return POST_Y - ball.imag if ball.imag < -POST_Y else lateral_distance


@device_function
def _run_action(bodies: np.ndarray, rng_state: Record, action: int, parameter: float) -> bool:
    """Run a shot to the episode's end, or a kick until the player has the ball at rest. Return `terminated`."""
    # Like gym-goal, on which the published scores were made, kick-to(x, y) aims at (x, x).
    target = complex(parameter if action == KICK_TO else GOAL_LINE + RADIUS[BALL], parameter)
    ball = bodies[BALL]
    while True:
        _move_player(bodies, rng_state, target)
        _move_goalie(bodies, rng_state)
        _move_bodies(bodies)
        if _is_goal(ball.position) or _is_out_or_caught(bodies):
            return True
        has_ball = abs(ball.position - bodies[PLAYER].position) <= KICK_REACH
        if action == KICK_TO and has_ball and abs(ball.velocity) <= REST_SPEED:
            return False


@device_function
def _write_observation(bodies: np.ndarray, obs: np.ndarray) -> None:
    """Write the 14 state variables, followed by the three derived features that the published agents used."""
    player = bodies[PLAYER]
    goalie = bodies[GOALIE]
    ball = bodies[BALL]
    goalie_to_ball = ball.position - goalie.position
    bearing = cmath.rect(1.0, cmath.phase(goalie_to_ball))
    if goalie_to_ball.real == 0:
        covered_y = -math.copysign(POST_Y, goalie_to_ball.imag)
    else:  # The y at which the line from the ball through the goalie meets the goal line.
        covered_y = ball.position.imag + (GOAL_LINE - ball.position.real) * goalie_to_ball.imag / goalie_to_ball.real
    features = (
        player.position.real, player.position.imag, player.velocity.real, player.velocity.imag, player.heading,
        goalie.position.real, goalie.position.imag, goalie.velocity.real, goalie.velocity.imag, goalie.heading,
        ball.position.real, ball.position.imag, ball.velocity.real, ball.velocity.imag,
        bearing.real, bearing.imag, min(max(covered_y, -POST_Y), 2 * POST_Y),
    )  # fmt: skip
    for index, feature in enumerate(features):
        obs[index] = feature


@kernel
def reset_envs(bodies: np.ndarray, rng_states: np.ndarray, reset_mask: np.ndarray, obs: np.ndarray) -> None:
    """Put the player on the halfway line, and the ball and the goalie between it and the goal's center."""
    for env_index in range(len(bodies)):
        if not reset_mask[env_index]:
            continue
        player = bodies[env_index, PLAYER]
        goalie = bodies[env_index, GOALIE]
        ball = bodies[env_index, BALL]
        player.position = 1j * uniform(rng_states[env_index], -TOUCH_LINE, TOUCH_LINE)
        to_goal = GOAL_LINE - player.position
        player.heading = cmath.phase(to_goal)
        ball.position = player.position + cmath.rect(KICK_REACH - 1e-12, player.heading)  # In reach after rounding.
        goalie.position = player.position + to_goal * (AREA_FRONT / GOAL_LINE)
        goalie.heading = cmath.phase(-to_goal)
        player.velocity = goalie.velocity = ball.velocity = 0j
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
    """Step every environment. Only termination is rewarded, and the last allowed step is an unplayed miss."""
    for env_index in range(len(bodies)):
        parameter = params[env_index, PARAMETER_OFFSETS[action[env_index]]]
        terminated[env_index] = is_last_step[env_index] or _run_action(
            bodies[env_index], rng_states[env_index], action[env_index], parameter
        )
        ball = bodies[env_index, BALL].position
        success[env_index] = _is_goal(ball)
        if success[env_index]:
            reward[env_index] = GOAL_REWARD
        else:
            reward[env_index] = -_compute_miss_distance(ball) if terminated[env_index] else 0.0
        _write_observation(bodies[env_index], obs[env_index])


def render_frame(bodies: np.ndarray) -> Image.Image:
    """Draw a top view with y pointing down. The circles show the reach of the player and the goalie."""
    scale = 12  # Pixels per meter.
    corner = complex(-3, -TOUCH_LINE - 3)

    def to_pixel(point: complex) -> tuple[float, float]:
        return scale * (point - corner).real, scale * (point - corner).imag

    image = Image.new("RGB", (scale * 28, scale * 36), "#2f8f4e")
    canvas = ImageDraw.Draw(image)
    pitch = (0, GOAL_LINE, TOUCH_LINE)
    area = (AREA_FRONT, GOAL_LINE, AREA_SIDE)
    net = (GOAL_LINE, GOAL_LINE + NET_DEPTH, POST_Y)
    for front, back, side in (pitch, area, net):
        canvas.rectangle((to_pixel(complex(front, -side)), to_pixel(complex(back, side))), outline="white")
    for index, color, reach in ((PLAYER, "#1f5fbf", KICK_REACH), (GOALIE, "#d1342f", CATCH_REACH)):
        center = bodies["position"][index]
        heading_point = center + cmath.rect(RADIUS[index], bodies["heading"][index])
        canvas.circle(to_pixel(center), scale * reach, outline=color)
        canvas.circle(to_pixel(center), scale * RADIUS[index], color)
        canvas.line((to_pixel(center), to_pixel(heading_point)), "white", 2)
    canvas.circle(to_pixel(bodies["position"][BALL]), scale * RADIUS[BALL], "white", "black")
    return image


_POSITION = [(-10, GOAL_LINE + 10), (-TOUCH_LINE - 10, TOUCH_LINE + 10)]  # Bodies can cross the lines.
_PLAYER_BOUNDS = [*_POSITION, (-1, 1), (-1, 1), (-math.inf, math.inf)]  # The heading is never wrapped.
_GOALIE_BOUNDS = [*_POSITION, (-1, 1), (-1, 1), (-math.pi, math.pi)]
_BALL_BOUNDS = [*_POSITION, (-3, 3), (-3, 3)]


class GoalVectorEnv(TaskVectorEnv):
    task_spec = TaskSpec(
        body_dtype=BODY,
        observation_bounds=[*_PLAYER_BOUNDS, *_GOALIE_BOUNDS, *_BALL_BOUNDS, (-1, 1), (-1, 1), (-POST_Y, 2 * POST_Y)],
        parameter_bounds=[[(0, 2 * GOAL_LINE), (-TOUCH_LINE, TOUCH_LINE)], [(-POST_Y, POST_Y)], [(-POST_Y, POST_Y)]],
        max_steps=100,
        reset_kernel=reset_envs,
        step_kernel=step_envs,
        render_frame=render_frame,
    )


class GoalEnv(TaskEnv):
    """The actions are kick-to(x, y), shoot-left(y) and shoot-right(y). The two shots follow the same rule."""

    vector_env_class = GoalVectorEnv
