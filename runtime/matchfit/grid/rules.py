"""The transition function of one map: MiniGrid's base rules, and the task rules that its subclasses add."""

import numpy as np

from matchfit.envs.kernels.jit import Record, device_function
from matchfit.envs.kernels.rng import integer
from matchfit.grid import instructions
from matchfit.grid import state as s

# Each task rule is named after a map that has it. UNKNOWN means that the environment's own `step` must run.
UNKNOWN = -1
PLAIN, MEMORY, PICK_UP, UNLOCK, RED_BLUE_DOORS, FETCH, PUT_NEAR, GO_TO_DOOR, GO_TO_OBJECT, OBSTACLES, BABYAI = range(11)

_MAX_OBSTACLE_ATTEMPTS = 101


@device_function
def _toggle_cell(cells: np.ndarray, agent: Record, objects: np.ndarray, x: int, y: int) -> None:
    cell = cells[x, y]
    if cell & s.TYPE_MASK == s.BOX:
        box = objects[s.get_object_id(cell)]
        box.on_grid = False
        cells[x, y] = box.contents
        contents = objects[s.get_object_id(box.contents)]
        contents.on_grid, contents.x, contents.y = True, x, y
    elif cell & s.TYPE_MASK == s.DOOR and cell & s.STATE_MASK != s.LOCKED:
        cells[x, y] = cell ^ s.CLOSED
    elif cell & s.TYPE_MASK == s.DOOR and agent.carrying & s.TYPE_COLOR_MASK == s.KEY | cell & s.COLOR_MASK:
        cells[x, y] = cell ^ s.LOCKED


@device_function
def _apply_action(cells: np.ndarray, agent: Record, objects: np.ndarray, action: int) -> tuple[bool, float]:
    """Apply `MiniGridEnv.step`, and return (terminated, reward)."""
    agent.step_count += 1
    x, y = s.get_front_position(agent)
    cell = cells[x, y]
    cell_type = cell & s.TYPE_MASK
    if action in (s.LEFT, s.RIGHT):
        agent.heading = (agent.heading + (1 if action == s.RIGHT else 3)) & 3
    elif action == s.FORWARD:
        if cell_type in (s.EMPTY, s.FLOOR, s.GOAL, s.LAVA) or (cell_type == s.DOOR and cell & s.STATE_MASK == s.OPEN):
            agent.x, agent.y = x, y
            return cell_type in (s.GOAL, s.LAVA), s.compute_success_reward(agent) if cell_type == s.GOAL else 0.0
    elif action == s.PICK_UP and cell_type in (s.KEY, s.BALL, s.BOX) and agent.carrying == s.EMPTY:
        picked_up = objects[s.get_object_id(cell)]
        picked_up.on_grid, picked_up.x, picked_up.y = False, -1, -1
        agent.carrying = cell
        cells[x, y] = s.EMPTY
    elif action == s.DROP and cell_type == s.EMPTY:
        dropped = objects[s.get_object_id(agent.carrying)]
        dropped.on_grid, dropped.x, dropped.y = True, x, y
        cells[x, y] = agent.carrying
        agent.carrying = s.EMPTY
    elif action == s.TOGGLE:
        _toggle_cell(cells, agent, objects, x, y)
    return False, 0.0


@device_function
def _move_obstacles(cells: np.ndarray, agent: Record, objects: np.ndarray, rng_state: Record) -> None:
    """Move each obstacle to an empty cell of its 3 × 3 neighborhood, sampled as in `place_obj`.

    The obstacles have the object ids 1 to `agent.target`.
    """
    for object_id in range(1, agent.target + 1):
        obstacle = objects[object_id]
        left, top = max(obstacle.x - 1, 0), max(obstacle.y - 1, 0)
        for _ in range(_MAX_OBSTACLE_ATTEMPTS):
            x = integer(rng_state, left, min(left + 3, agent.width))
            y = integer(rng_state, top, min(top + 3, agent.height))
            if cells[x, y] == s.EMPTY and (x != agent.x or y != agent.y):
                cells[x, y] = cells[obstacle.x, obstacle.y]
                cells[obstacle.x, obstacle.y] = s.EMPTY
                obstacle.x, obstacle.y = x, y
                break


@device_function
def _is_open(cells: np.ndarray, door: Record) -> bool:
    return cells[door.x, door.y] & s.STATE_MASK == s.OPEN


@device_function
def _is_adjacent_to(cells: np.ndarray, agent: Record, type_and_color: int) -> bool:
    for dx, dy in s.DIRECTION_VECTORS:
        if cells[agent.x + dx, agent.y + dy] & s.TYPE_COLOR_MASK == type_and_color:
            return True
    return False


@device_function
def step(
    cells: np.ndarray,
    agent: Record,
    objects: np.ndarray,
    clauses: np.ndarray,
    rng_state: Record,
    task_rule: int,
    action: int,
) -> tuple[bool, float]:
    """Step one map, and return (terminated, reward). `reference.task_rules` sets the targets of each task rule."""
    previously_carried = agent.carrying
    collides = red_was_open = blue_was_open = False
    if task_rule == MEMORY and action == s.PICK_UP:
        action = s.TOGGLE
    elif task_rule == RED_BLUE_DOORS:
        red_was_open = _is_open(cells, objects[agent.secondary])
        blue_was_open = _is_open(cells, objects[agent.target])
    elif task_rule == OBSTACLES:
        action = action if action <= s.FORWARD else s.LEFT
        collides = action == s.FORWARD and cells[s.get_front_position(agent)] & s.TYPE_MASK not in (s.EMPTY, s.GOAL)
        _move_obstacles(cells, agent, objects, rng_state)

    terminated, reward = _apply_action(cells, agent, objects, action)

    success, failure, termination = (True, s.compute_success_reward(agent)), (True, 0.0), (True, reward)
    carried = agent.carrying
    if task_rule == MEMORY:
        if agent.x == agent.secondary_x and agent.y == agent.secondary_y:
            return failure
        if agent.x == agent.target_x and agent.y == agent.target_y:
            return success
    elif task_rule == PICK_UP:
        if action == s.PICK_UP and s.get_object_id(carried) == agent.target:
            return success
    elif task_rule == UNLOCK:
        if action == s.TOGGLE and _is_open(cells, objects[agent.target]):
            return success
    elif task_rule == RED_BLUE_DOORS:
        if _is_open(cells, objects[agent.target]):
            return success if red_was_open else failure
        if blue_was_open and _is_open(cells, objects[agent.secondary]):
            return failure
    elif task_rule == FETCH:
        if carried != s.EMPTY:
            return success if carried & s.TYPE_COLOR_MASK == agent.target else failure
    elif task_rule == PUT_NEAR:
        if action == s.PICK_UP and carried != s.EMPTY and carried & s.TYPE_COLOR_MASK != agent.secondary:
            return termination
        if action == s.DROP and previously_carried != s.EMPTY:
            x, y = s.get_front_position(agent)
            is_near_target = abs(x - agent.target_x) <= 1 and abs(y - agent.target_y) <= 1
            is_target_unmoved = cells[agent.target_x, agent.target_y] & s.TYPE_COLOR_MASK == agent.target
            return success if carried == s.EMPTY and is_near_target and is_target_unmoved else termination
    elif task_rule in (GO_TO_DOOR, GO_TO_OBJECT):
        if action == s.DONE and task_rule == GO_TO_DOOR:
            return success if abs(agent.x - agent.target_x) + abs(agent.y - agent.target_y) == 1 else termination
        if action == s.DONE:
            return success if _is_adjacent_to(cells, agent, agent.target) else termination
        if action == s.TOGGLE:
            return termination
    elif task_rule == OBSTACLES:
        if collides:
            return True, -1.0
    elif task_rule == BABYAI:
        status = instructions.verify_instruction(cells, agent, objects, clauses, action)
        if status != instructions.CONTINUE:
            return success if status == instructions.SUCCESS else failure
    return terminated, reward
