"""Compiles the kernels that a server needs for a line-up."""

from functools import partial

import numpy as np

from matchfit.envs.kernels.jit import get_cache_directory
from matchfit.envs.kernels.precompile import run_jobs
from matchfit.envs.kernels.rng import make_rng_states
from matchfit.hfo import simulator
from matchfit.hfo.game import world as w
from matchfit.hfo.game.task import TEAM_NAMES, Task
from matchfit.hfo.game.visual_sensor import DETECTION, MAX_DETECTIONS
from matchfit.hfo.server import scripted_players, sensors, vision
from matchfit.hfo.server.transport import MAX_DATAGRAM_SIZE


def compile_kernels(task: Task) -> None:
    jobs = (_compile_with_ball, _compile_without_ball, _compile_cycle, _compile_messages)
    run_jobs([partial(job, task) for job in jobs], get_cache_directory("hfo"))


def _compile_with_ball(task: Task) -> None:
    objects = task.make_objects()
    if scripted_players.plan_with_ball in scripted_players.select_kernels(objects):
        scripted_players.plan_with_ball(objects[:1])


def _compile_without_ball(task: Task) -> None:
    objects = task.make_objects()
    for plan in scripted_players.select_kernels(objects):
        if plan is not scripted_players.plan_with_ball:
            plan(objects[:1])


def _compile_cycle(task: Task) -> None:
    match = task.make_objects(), np.zeros(1, w.TRIAL), task.make_rules(), make_rng_states([0])
    simulator.start_trial(*match)
    simulator.play_planned_cycle(*match, task.get_agent_indices(), np.zeros((task.agents, 3)))


def _compile_messages(task: Task) -> None:
    objects = task.make_objects()
    match = np.zeros(2 * MAX_DATAGRAM_SIZE, np.uint8), 0, objects, sensors.make_states(len(objects)), 1
    sensors.write_senses(*match, True)
    detections, templates = np.zeros(MAX_DETECTIONS, DETECTION), vision.make_team_templates(TEAM_NAMES)
    vision.write_see(*match, detections, make_rng_states([0]), templates)
