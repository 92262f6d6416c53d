"""The record types and cell encoding of the engine's arrays.

Each axis of a map is padded at its end with walls, to the depth of the agent's view. A negative index wraps around into
that padding, so no access needs a bounds check.
"""

import numpy as np

from matchfit.envs.kernels.jit import Record, device_function

# A cell packs MiniGrid's three-byte encoding (type, color, state) into one integer. Its top byte is the id of the
# door, key, ball or box in it, which indexes the episode's objects. The id is 0 where identity does not matter.
EMPTY, WALL, FLOOR, DOOR, KEY, BALL, BOX, GOAL, LAVA = range(1, 10)
GREEN, YELLOW, GRAY = 1 << 8, 4 << 8, 5 << 8
OPEN, CLOSED, LOCKED = 0, 1 << 16, 2 << 16
TYPE_MASK, COLOR_MASK, STATE_MASK = 0xFF, 0xFF << 8, 0xFF << 16
TYPE_COLOR_MASK = TYPE_MASK | COLOR_MASK
OBJECT_ID_SHIFT = 24
MAX_OBJECTS = 127
GRAY_WALL = WALL | GRAY

LEFT, RIGHT, FORWARD, PICK_UP, DROP, TOGGLE, DONE = range(7)
ACTION_COUNT = 7
DIRECTION_VECTORS = ((1, 0), (0, 1), (-1, 0), (0, -1))  # Indexed by heading.
NO_POSITION = -9


def _make_record_dtype(field_type: str, names: str) -> np.dtype:
    return np.dtype([(name, field_type) for name in names.split()], align=True)


# The values of `status`: the engine steps the episode, the reference implementation steps it, or it has ended.
ON_ENGINE, ON_REFERENCE, AWAITING_RESET = range(3)
# `carrying` is a cell. `object_count` counts objects with an id. The fields from `target` on belong to the task rule.
AGENT = _make_record_dtype(
    "i8",
    "status x y heading carrying step_count max_steps see_through width height object_count "
    "target target_x target_y secondary secondary_x secondary_y strict first_half_done",
)
# `contents` is the cell that replaces an opened box. The other fields are for BabyAI: `known_x` and `known_y` are the
# position that the verifier last recorded, and `roles` has one bit for each object description that matches.
OBJECT = _make_record_dtype("i4", "contents on_grid x y known_x known_y roles")
# `carried` is the id of the object that the agent carried when this clause was last verified.
CLAUSE = _make_record_dtype("i4", "verb strict carried done")
MAX_CLAUSES = 4  # Two halves in execution order, each of up to two clauses.

# `layout` selects the generator, and `task_rule` the termination rule. The fields from `size` on are the arguments of
# the engine's generators.
PLAN = _make_record_dtype(
    "i8", "layout task_rule size max_steps see_through start_x start_y start_heading goal_x goal_y random_length"
)


@device_function
def get_object_id(cell: int) -> int:
    return cell >> OBJECT_ID_SHIFT


@device_function
def get_front_position(agent: Record) -> tuple[int, int]:
    dx, dy = DIRECTION_VECTORS[agent.heading]
    return agent.x + dx, agent.y + dy


@device_function
def compute_success_reward(agent: Record) -> float:
    """Return MiniGrid's reward for a success at the current step."""
    return 1 - 0.9 * (agent.step_count / agent.max_steps)
