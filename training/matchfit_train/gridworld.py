"""What the exploration bonuses and odometry assume about a MiniGrid map."""

from torch import Tensor

from matchfit_train.spaces import Spaces

LEFT, RIGHT, FORWARD = range(3)  # Actions.
OBJECT_TYPE, COLOR, STATE = range(3)  # The channels of a cell.
HEADING_COUNT = 4

# Values of the OBJECT_TYPE channel.
UNSEEN, EMPTY, WALL, FLOOR, DOOR, KEY, BALL, BOX, GOAL, LAVA, AGENT = range(11)
OBJECT_TYPES = (DOOR, KEY, BALL, BOX, GOAL, LAVA)
WALKABLE_TYPES = (EMPTY, FLOOR, DOOR, GOAL, LAVA)
IMMOVABLE_TYPES = (WALL, FLOOR, DOOR, GOAL, LAVA)


def is_gridworld(spaces: Spaces) -> bool:
    return spaces.inputs[0].modality == "cells" and spaces.actions.type == "discrete"


def is_egocentric(views: Tensor) -> Tensor:
    """Return [N] booleans. A view of the entire map shows the agent, so its position need not be estimated."""
    return ~(views[..., OBJECT_TYPE].flatten(1) == AGENT).any(1)


def is_walkable_ahead(views: Tensor, walkable_table: Tensor) -> Tensor:
    """Return [N] booleans that say whether FORWARD would move the agent. `walkable_table` is indexed by object type."""
    cell = views[:, views.shape[1] // 2, -2].long()
    return walkable_table[cell[:, OBJECT_TYPE]] & (cell[:, STATE] == 0)
