"""BabyAI's instruction verifier (Chevalier-Boisvert et al., 2019).

An instruction has one or two halves, and a half has one or two clauses. Clause i refers to the objects whose `roles`
have bit 2i set. For "put next to", the fixed objects have bit 2i + 1 set.
"""

import numpy as np

from matchfit.envs.kernels.jit import Record, device_function
from matchfit.grid import state as s

ABSENT, GO_TO, OPEN, PICK_UP, PUT_NEXT = range(5)
CONTINUE, SUCCESS, FAILURE = range(3)


@device_function
def _is_known_at(agent: Record, objects: np.ndarray, role: int, x: int, y: int, distance: int) -> bool:
    """Return whether an object with `role` was last recorded at Manhattan distance `distance` from (x, y)."""
    for object_id in range(1, agent.object_count + 1):
        record = objects[object_id]
        if record.roles & role and abs(record.known_x - x) + abs(record.known_y - y) == distance:
            return True
    return False


@device_function
def _verify_clause(cells: np.ndarray, agent: Record, objects: np.ndarray, clause: Record, i: int, action: int) -> int:
    role, fixed_role = 1 << 2 * i, 2 << 2 * i
    x, y = s.get_front_position(agent)
    carried, previously_carried = s.get_object_id(agent.carrying), clause.carried
    clause.carried = carried
    if clause.verb == GO_TO:
        return SUCCESS if _is_known_at(agent, objects, role, x, y, 0) else CONTINUE
    if clause.verb == OPEN and action == s.TOGGLE and cells[x, y] & s.TYPE_MASK == s.DOOR:
        if objects[s.get_object_id(cells[x, y])].roles & role and cells[x, y] & s.STATE_MASK == s.OPEN:
            return SUCCESS
        return FAILURE if clause.strict else CONTINUE
    if clause.verb == PICK_UP and action == s.PICK_UP and carried:
        if objects[carried].roles & role and not previously_carried:
            return SUCCESS
        return FAILURE if clause.strict else CONTINUE
    if clause.verb == PUT_NEXT and action == s.PICK_UP and carried:
        return FAILURE if clause.strict and not objects[carried].roles & role else CONTINUE
    if clause.verb == PUT_NEXT and action == s.DROP:
        moved = objects[previously_carried]
        if moved.roles & role and _is_known_at(agent, objects, fixed_role, moved.x, moved.y, 1):
            return SUCCESS
    return CONTINUE


@device_function
def _verify_half(
    cells: np.ndarray, agent: Record, objects: np.ndarray, clauses: np.ndarray, half: int, action: int
) -> int:
    """Verify one half. Two clauses that are joined by "and" may succeed in either order, and cannot fail."""
    first_clause = 2 * half
    if clauses[first_clause + 1].verb == ABSENT:
        return _verify_clause(cells, agent, objects, clauses[first_clause], first_clause, action)
    for i in range(first_clause, first_clause + 2):
        if not clauses[i].done:
            clauses[i].done = _verify_clause(cells, agent, objects, clauses[i], i, action) == SUCCESS
    return SUCCESS if clauses[first_clause].done and clauses[first_clause + 1].done else CONTINUE


@device_function
def verify_instruction(cells: np.ndarray, agent: Record, objects: np.ndarray, clauses: np.ndarray, action: int) -> int:
    """Return CONTINUE, SUCCESS or FAILURE for the instruction after `action`."""
    if action == s.DROP:  # BabyAI's verifier updates object positions only after a drop.
        for object_id in range(1, agent.object_count + 1):
            record = objects[object_id]
            record.known_x = record.x if record.on_grid else s.NO_POSITION
            record.known_y = record.y
    half = agent.first_half_done
    status = _verify_half(cells, agent, objects, clauses, half, action)
    if half or clauses[2].verb == ABSENT or status == FAILURE:
        return status
    agent.first_half_done = status == SUCCESS
    checks_second_half = status == SUCCESS or agent.strict
    if checks_second_half and _verify_half(cells, agent, objects, clauses, half + 1, action) == SUCCESS:
        return SUCCESS if status == SUCCESS else FAILURE
    return CONTINUE
