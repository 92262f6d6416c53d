"""The agent's egocentric observation, with occlusion."""

import numpy as np

from matchfit.envs.kernels.jit import Record, device_function
from matchfit.grid import state as s

DEFAULT_VIEW_SIZE, MAX_VIEW_SIZE = 7, 61  # A row's visibility mask must fit in one 64-bit integer.


@device_function
def _fill_view(cells: np.ndarray, agent: Record, view: np.ndarray, size: int) -> None:
    """Propagate visibility along each row, and to the next row, through visible transparent cells."""
    dx, dy = s.DIRECTION_VECTORS[agent.heading]
    middle, full_mask = size // 2, (1 << size) - 1
    visible = 1 << middle
    for depth in range(size):
        x = agent.x + depth * dx + middle * dy  # The row's leftmost cell.
        y = agent.y + depth * dy - middle * dx
        transparent = 0
        for column in range(size):
            cell = cells[x - column * dy, y + column * dx]
            transparent |= (cell & s.TYPE_MASK != s.WALL and cell & s.STATE_MASK == s.OPEN) << column
        if agent.see_through:
            visible = full_mask
        while True:
            propagating = visible & transparent
            reached = (propagating << 1 | propagating | propagating >> 1) & full_mask
            if reached | visible == visible:
                break
            visible |= reached
        row = size - 1 - depth
        for column in range(size):
            if visible >> column & 1:
                cell = agent.carrying if depth == 0 and column == middle else cells[x - column * dy, y + column * dx]
                view[column, row, 0] = cell
                view[column, row, 1] = cell >> 8
                view[column, row, 2] = cell >> 16
        visible = reached
        if not visible and not agent.see_through:
            break


@device_function
def write_observation(cells: np.ndarray, agent: Record, view: np.ndarray) -> None:
    """Write the observation into `view` [size, size, 3], which must be zeroed."""
    if len(view) == DEFAULT_VIEW_SIZE:  # A constant size lets the compiler unroll the loops.
        _fill_view(cells, agent, view, DEFAULT_VIEW_SIZE)
    else:
        _fill_view(cells, agent, view, len(view))
