"""Conversion of an episode between a reference environment and the engine's arrays."""

from typing import Any

import numpy as np
from minigrid.core.constants import COLOR_TO_IDX, OBJECT_TO_IDX
from minigrid.core.grid import Grid
from minigrid.core.world_object import Wall

from matchfit.grid import state as s
from matchfit.grid.reference.provenance import OBJECT_METHODS, has_reference_behavior

_TYPES_WITH_IDS = ("door", "key", "ball", "box")
_CONTENTS, _ON_GRID, _X, _Y, _KNOWN_X, _KNOWN_Y, _ROLES = range(7)  # The fields of `state.OBJECT`.


class UnsupportedEpisodeError(Exception):
    """The engine might step this episode differently from the reference implementation."""


def encode_type_and_color(type_name: str, color: str) -> int:
    return OBJECT_TO_IDX[type_name] | COLOR_TO_IDX[color] << 8


class EpisodeSnapshot:
    """The initial state of an episode in the engine's encoding. `first_objects` get the lowest ids, in order."""

    def __init__(self, env: Any, first_objects: Any = ()) -> None:
        grid = env.grid
        if type(grid) is not Grid:
            raise UnsupportedEpisodeError
        self.env = env
        self.objects: list[Any] = [None, *first_objects]
        self._object_ids = {id(item): object_id for object_id, item in enumerate(first_objects, 1)}
        self._records: dict[int, list[int]] = {}
        self._width = grid.width
        empty, gray_wall = s.EMPTY, s.GRAY_WALL
        self._cells = [
            empty
            if item is None
            else gray_wall
            if type(item) is Wall and item.color == "grey"
            else self._encode_object(item, i)
            for i, item in enumerate(grid.grid)
        ]
        self.agent = dict.fromkeys(s.AGENT.names or (), 0)
        self.agent["x"], self.agent["y"] = env.agent_pos
        self.agent["heading"] = env.agent_dir
        self.agent["carrying"] = self._encode_carried(env.carrying)
        self.agent["step_count"], self.agent["max_steps"] = env.step_count, env.max_steps
        self.agent["see_through"] = bool(env.see_through_walls)
        self.agent["width"], self.agent["height"] = grid.width, grid.height
        self.agent["object_count"] = len(self.objects) - 1
        self.clauses = [(0, 0, 0, 0)] * s.MAX_CLAUSES
        if len(self._records) != self.agent["object_count"] or not 0 <= env.agent_dir < 4:
            raise UnsupportedEpisodeError
        self.validate_position(env.agent_pos)

    def validate_custom_layout(self) -> None:
        """Reject the unsupported states that only a custom generator can produce."""
        env = self.env
        if (
            not isinstance(env.max_steps, int | np.integer)
            or env.max_steps <= 0
            or vars(env.grid).keys() & {"get", "set"}
        ):
            raise UnsupportedEpisodeError
        for item in filter(None, (*env.grid.grid, *self.objects)):
            if vars(item).keys() & OBJECT_METHODS or not has_reference_behavior(item.__class__, item.type):
                raise UnsupportedEpisodeError

    def validate_position(self, position: Any) -> tuple[int, int]:
        x, y = position
        if not (0 <= x < self.env.grid.width and 0 <= y < self.env.grid.height):
            raise UnsupportedEpisodeError
        return x, y

    def get_object_id(self, item: Any) -> int:
        """Return the id of `item`, or 0 if it is not a door, key, ball or box of this map."""
        return self._object_ids.get(id(item), 0)

    def get_door_id(self, item: Any) -> int:
        object_id = self.get_object_id(item)
        if not (object_id and item.type == "door" and self._records[object_id][_ON_GRID]):
            raise UnsupportedEpisodeError
        return object_id

    def add_role(self, object_id: int, role: int, known_at: Any = None) -> None:
        record = self._records[object_id]
        record[_ROLES] |= role
        if known_at is not None:
            if record[_KNOWN_X] != s.NO_POSITION and (record[_KNOWN_X], record[_KNOWN_Y]) != tuple(known_at):
                raise UnsupportedEpisodeError
            record[_KNOWN_X], record[_KNOWN_Y] = known_at

    def write_arrays(self, cells: np.ndarray, objects: np.ndarray, margin: int) -> None:
        """Write the snapshot into one environment's `cells` and `objects`."""
        width, height = self.agent["width"], self.agent["height"]
        capacity = len(cells) - margin, cells.shape[1] - margin
        if width > capacity[0] or height > capacity[1]:
            raise UnsupportedEpisodeError
        if (width, height) != capacity:
            cells[:] = s.GRAY_WALL
        cells[:width, :height] = np.array(self._cells, np.int32).reshape(height, width).T
        if self._records:
            objects[1 : len(self.objects)] = [tuple(self._records[n]) for n in range(1, len(self.objects))]

    def update_env(self, cells: np.ndarray, agent: np.void) -> None:
        """Copy the episode's final state to the reference environment, whose generator may read it."""
        env = self.env
        env.agent_pos, env.agent_dir = (int(agent["x"]), int(agent["y"])), int(agent["heading"])
        env.step_count = int(agent["step_count"])
        env.carrying = self.objects[agent["carrying"] >> s.OBJECT_ID_SHIFT]
        if env.carrying:
            env.carrying.cur_pos = np.array([-1, -1])
        current_cells = cells[: agent["width"], : agent["height"]].T.ravel()
        for i in np.flatnonzero(current_cells != self._cells).tolist():
            item, previous_object = self.objects[current_cells[i] >> s.OBJECT_ID_SHIFT], env.grid.grid[i]
            if current_cells[i] & s.TYPE_MASK == s.DOOR:
                item.is_open, item.is_locked = (
                    bool(current_cells[i] & s.STATE_MASK == state) for state in (s.OPEN, s.LOCKED)
                )
            elif item:
                item.cur_pos = i % self._width, i // self._width
            elif current_cells[i] != s.EMPTY:  # An object without an id, such as a goal, came out of a box.
                item = self._find_box_contents(current_cells[i], previous_object)
            env.grid.grid[i] = item

    def _find_box_contents(self, cell: int, previous_object: Any) -> Any:
        contents = (item.contains for item in (previous_object, *self.objects) if item and item.contains)
        return next(item for item in contents if encode_type_and_color(item.type, item.color) == cell)

    def _encode_carried(self, item: Any) -> int:
        if item is None:
            return s.EMPTY
        cell = self._encode_object(item)
        if not item.can_pickup():
            raise UnsupportedEpisodeError
        if item.cur_pos is not None:
            self._records[self.get_object_id(item)][_X : _Y + 1] = item.cur_pos
        return cell

    def _encode_object(self, item: Any, index: int | None = None) -> int:
        """Return the cell that encodes `item`. `index` is its index in `Grid.grid`, if it is on the grid."""
        if not has_reference_behavior(item.__class__, item.type):
            raise UnsupportedEpisodeError
        cell = encode_type_and_color(item.type, item.color)
        if item.type not in _TYPES_WITH_IDS:
            return cell
        object_id = self._object_ids.setdefault(id(item), len(self.objects))
        if object_id in self._records or object_id > s.MAX_OBJECTS:  # A duplicate, or too many objects.
            raise UnsupportedEpisodeError
        if object_id == len(self.objects):
            self.objects.append(item)
        y, x = (-1, -1) if index is None else divmod(index, self._width)
        record = self._records[object_id] = [s.EMPTY, index is not None, x, y, s.NO_POSITION, s.NO_POSITION, 0]
        if item.type == "box" and item.contains is not None:
            record[_CONTENTS] = self._encode_object(item.contains)
        elif item.type == "door":
            if item.is_open and item.is_locked:
                raise UnsupportedEpisodeError
            cell |= s.OPEN if item.is_open else s.LOCKED if item.is_locked else s.CLOSED
        return cell | object_id << s.OBJECT_ID_SHIFT
