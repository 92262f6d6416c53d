"""The commands of a server's scripted players.

A server has only the base style, so these kernels leave out the others, which `simulator.plan_scripted` includes. There
is one for each role, so that a line-up compiles only its own roles, and several processes can share that work.
"""

from collections.abc import Callable

import numpy as np

from matchfit.envs.kernels.jit import kernel
from matchfit.hfo.scripted import goalie, outfield


@kernel
def plan_goalie(objects: np.ndarray) -> None:
    for index in range(1, len(objects)):
        player = objects[index]
        if player.is_scripted and player.is_goalie and not player.frozen:
            player.planned_type, player.planned_power, player.planned_degrees = goalie.guard_goal(objects, index)


@kernel
def plan_with_ball(objects: np.ndarray) -> None:
    for index in range(1, len(objects)):
        player = objects[index]
        if player.is_scripted and not (player.is_goalie or player.frozen) and outfield.has_ball(objects, player):
            player.planned_type, player.planned_power, player.planned_degrees = outfield.play_ball(objects, player)


@kernel
def plan_without_ball(objects: np.ndarray) -> None:
    for index in range(1, len(objects)):
        player = objects[index]
        if player.is_scripted and not (player.is_goalie or player.frozen or outfield.has_ball(objects, player)):
            command = outfield.play_without_ball(objects, index)
            player.planned_type, player.planned_power, player.planned_degrees = command


def select_kernels(objects: np.ndarray) -> list[Callable[[np.ndarray], None]]:
    """Return the kernels that together plan every scripted player of `objects`."""
    is_goalie = objects["is_goalie"][objects["is_scripted"]]
    kernels: list[Callable[[np.ndarray], None]] = [plan_goalie] if is_goalie.any() else []
    return kernels if is_goalie.all() else [*kernels, plan_without_ball, plan_with_ball]
