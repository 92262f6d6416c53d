"""Layout generators for the maps that the engine resets without the much slower reference implementation.

Each generator draws its random numbers in the order of the reference implementation, so equal seeds give equal maps.
"""

import numpy as np

from matchfit.envs.kernels.jit import Record, device_function
from matchfit.envs.kernels.rng import integer
from matchfit.grid import state as s

REFERENCE, EMPTY_GRID, TWO_ROOMS, FOUR_ROOMS, DOOR_KEY, MEMORY = range(6)
RANDOM = -1  # A start position, heading or goal position that is sampled at each reset.


@device_function
def _fill_rectangle(cells: np.ndarray, left: int, top: int, right: int, bottom: int, cell: int) -> None:
    for x in range(left, right + 1):
        for y in range(top, bottom + 1):
            cells[x, y] = cell


@device_function
def _sample_empty_cell(cells: np.ndarray, agent: Record, width: int, height: int, rng_state: Record) -> tuple[int, int]:
    while True:
        x = integer(rng_state, 0, width)
        y = integer(rng_state, 0, height)
        if cells[x, y] == s.EMPTY and (x != agent.x or y != agent.y):
            return x, y


@device_function
def _position_agent(cells: np.ndarray, agent: Record, plan: Record, width: int, rng_state: Record) -> None:
    agent.x, agent.y = plan.start_x, plan.start_y
    if plan.start_x == RANDOM:
        agent.x, agent.y = _sample_empty_cell(cells, agent, width, plan.size, rng_state)
    agent.heading = integer(rng_state, 0, 4) if plan.start_heading == RANDOM else plan.start_heading


@device_function
def _generate_memory_layout(cells: np.ndarray, agent: Record, plan: Record, rng_state: Record) -> None:
    last, middle = plan.size - 1, plan.size // 2
    hallway_end = integer(rng_state, 4, last - 1) if plan.random_length else last - 2
    for side in (-1, 1):
        _fill_rectangle(cells, 1, middle + 2 * side, 4, middle + 2 * side, s.GRAY_WALL)
        _fill_rectangle(cells, 4, middle + side, hallway_end, middle + side, s.GRAY_WALL)
    _fill_rectangle(cells, hallway_end, 0, hallway_end, last, s.GRAY_WALL)
    _fill_rectangle(cells, hallway_end + 2, 0, hallway_end + 2, last, s.GRAY_WALL)
    cells[hallway_end, middle] = s.EMPTY
    agent.x, agent.y = integer(rng_state, 1, hallway_end + 1), middle
    agent.heading = 0
    cue = s.BALL if integer(rng_state, 0, 2) else s.KEY
    upper_object = s.KEY if integer(rng_state, 0, 2) else s.BALL
    cells[1, middle - 1] = cue | s.GREEN
    cells[hallway_end + 1, middle - 2] = upper_object | s.GREEN
    cells[hallway_end + 1, middle + 2] = (s.BALL if upper_object == s.KEY else s.KEY) | s.GREEN
    target_offset = -1 if cue == upper_object else 1
    agent.target_x, agent.target_y = hallway_end + 1, middle + target_offset
    agent.secondary_x, agent.secondary_y = hallway_end + 1, middle - target_offset


@device_function
def generate_layout(cells: np.ndarray, agent: Record, plan: Record, rng_state: Record) -> None:
    """Generate a new map in `cells`, and reset `agent` for its first step."""
    last, middle = plan.size - 1, plan.size // 2
    _fill_rectangle(cells, 1, 1, last - 1, last - 1, s.EMPTY)
    agent.status = s.ON_ENGINE
    agent.carrying = s.EMPTY
    agent.step_count, agent.max_steps = 0, plan.max_steps
    agent.see_through = plan.see_through
    agent.width = agent.height = plan.size
    if plan.layout == MEMORY:
        _generate_memory_layout(cells, agent, plan, rng_state)
        return
    width = plan.size
    if plan.layout == TWO_ROOMS:
        _fill_rectangle(cells, middle, 0, middle, last, s.GRAY_WALL)
        cells[middle, integer(rng_state, 5, 11)] = s.DOOR | s.YELLOW | s.CLOSED
    elif plan.layout == FOUR_ROOMS:
        _fill_rectangle(cells, middle, 0, middle, last, s.GRAY_WALL)
        _fill_rectangle(cells, 0, middle, last, middle, s.GRAY_WALL)
        cells[middle, integer(rng_state, 1, middle)] = s.EMPTY
        cells[integer(rng_state, 1, middle), middle] = s.EMPTY
        cells[integer(rng_state, middle + 1, last), middle] = s.EMPTY
        cells[middle, integer(rng_state, middle + 1, last)] = s.EMPTY
    elif plan.layout == DOOR_KEY:
        width = integer(rng_state, 2, last - 1)
        _fill_rectangle(cells, width, 0, width, last, s.GRAY_WALL)
    if plan.goal_x != RANDOM:
        cells[plan.goal_x, plan.goal_y] = s.GOAL | s.GREEN
    _position_agent(cells, agent, plan, width, rng_state)
    if plan.layout == DOOR_KEY:
        cells[width, integer(rng_state, 1, last - 1)] = s.DOOR | s.YELLOW | s.LOCKED
        cells[_sample_empty_cell(cells, agent, width, plan.size, rng_state)] = s.KEY | s.YELLOW
    if plan.goal_x == RANDOM:
        cells[_sample_empty_cell(cells, agent, width, plan.size, rng_state)] = s.GOAL | s.GREEN
