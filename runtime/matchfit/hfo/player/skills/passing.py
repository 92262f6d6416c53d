"""A scripted player's passes: direct, leading and through passes."""

from typing import NamedTuple

import numpy as np

from matchfit.envs.kernels.jit import Record, device_function
from matchfit.hfo.game import world as w
from matchfit.hfo.player.skills.interception import NO_HEAD_START, can_intercept, count_turns
from matchfit.hfo.player.skills.kicking import get_max_impulse, get_max_speed
from matchfit.hfo.player.skills.positioning import get_offside_line
from matchfit.hfo.player.skills.shooting import FOR_TEAMMATE, count_roll_cycles, evaluate_position
from matchfit.hfo.player.skills.vectors import (
    HORIZON,
    ROLL_DIST,
    get_pos,
    get_rest_pos,
    get_vel,
    is_on_pitch,
    make_directions,
    norm,
    to_unit,
)


class Pass(NamedTuple):
    value: float
    target: complex
    speed: float  # 0 means no pass.


_THROUGH_PASS_RUN = 4.5  # If the receiver runs farther, the pass is a through pass.
# Candidate targets relative to the receiver, with +x towards the goal. The most likely ones come first.
_RECEIVER_OFFSETS = np.concatenate([
    np.outer(np.arange(30, 5, -2), make_directions(-54, 54, 9)).ravel(),
    np.outer([4.4, 3.3, 2.2], make_directions(0, 340, 18)).ravel(), [0],
])  # fmt: skip
_MAX_ARRIVAL_SPEED = 2.0  # A teammate cannot control a faster ball.


@device_function
def _find_safe_speed(objects: np.ndarray, player: Record, teammate: Record, target: complex, impulse: float) -> float:
    """Return the speed of a pass that reaches `target` with `teammate` and before any opponent, or 0."""
    ball = get_pos(objects[0])
    distance = norm(target - ball)
    run_distance = norm(target - get_rest_pos(teammate))
    is_through_pass = run_distance > _THROUGH_PASS_RUN
    cycles = 3
    if run_distance > 0:
        turn_count = count_turns(teammate, target - get_rest_pos(teammate), w.REACH)
        cycles = max(4, int(run_distance + 1.67) + turn_count + (turn_count > 0) + is_through_pass)
    cycles = max(cycles, count_roll_cycles(distance, w.BALL_MAX_SPEED))
    while (
        cycles < HORIZON
        and distance / ROLL_DIST[cycles] * (ROLL_DIST[cycles + 1] - ROLL_DIST[cycles]) > _MAX_ARRIVAL_SPEED
    ):
        cycles += 1
    if cycles >= HORIZON - 2 or distance / ROLL_DIST[cycles] < (1.4 if is_through_pass else 1.0):
        return 0.0
    speed = distance / ROLL_DIST[cycles]
    direction = to_unit(target - ball)
    is_one_kick = is_through_pass or speed <= get_max_speed(get_vel(objects[0]), direction, impulse)
    cycles += 0 if is_one_kick else 2 if speed > 2.5 else 1
    for index in range(1, len(objects)):
        margin = 0.0 if is_through_pass else 0.5 if player.side * target.real < 25 else 0.2
        if objects[index].side != player.side and can_intercept(
            objects[index], ball, direction * speed, cycles, NO_HEAD_START, 1.0, margin
        ):
            return 0.0
    return speed


@device_function
def find_best_pass(objects: np.ndarray, player: Record, teammate: Record, best: Pass) -> Pass:
    """Return the safe pass to `teammate` with the highest value, or `best` if none is better."""
    if teammate.frozen or teammate.is_goalie or player.side * teammate.x > get_offside_line(objects, player.side):
        return best
    impulse = get_max_impulse(player, objects[0])
    for offset in _RECEIVER_OFFSETS:
        target = get_rest_pos(teammate) + player.side * offset
        distance = norm(target - get_pos(objects[0]))
        if not (2.4 < distance < 45 and is_on_pitch(target, 1.5)):
            continue
        value = evaluate_position(objects, player.side, target, FOR_TEAMMATE, best.value)
        speed = _find_safe_speed(objects, player, teammate, target, impulse) if value > best.value else 0.0
        if speed > 0:
            best = Pass(value, target, speed)
    return best
