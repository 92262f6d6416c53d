"""The two maps of the ARPPO paper, as MiniGrid environments."""

from typing import Any

from minigrid.core.grid import Grid
from minigrid.core.mission import MissionSpace
from minigrid.core.world_object import Door, Goal
from minigrid.minigrid_env import MiniGridEnv


def _get_mission() -> str:
    return "get to the green goal square"


class CornerToCornerEnv(MiniGridEnv):
    """The agent starts top left with a random heading, and the goal is bottom right."""

    SIZE: int

    def __init__(self, max_steps: int | None = None, **kwargs: Any) -> None:
        super().__init__(MissionSpace(_get_mission), self.SIZE, max_steps=max_steps or 4 * self.SIZE**2, **kwargs)

    def _gen_grid(self, width: int, height: int) -> None:
        self.grid = Grid(width, height)
        self.grid.wall_rect(0, 0, width, height)
        self._add_inner_walls()
        self.put_obj(Goal(), width - 2, height - 2)
        self.agent_pos, self.agent_dir = (1, 1), self._sample_integer(0, 4)

    def _add_inner_walls(self) -> None:
        raise NotImplementedError

    def _sample_integer(self, low: int, high: int) -> int:
        return int(self.np_random.integers(low, high))


class TwoRoomsEnv(CornerToCornerEnv):
    """matchfit/Empty-16x16-v1: one wall, with a closed door near its middle."""

    SIZE = 16

    def _add_inner_walls(self) -> None:
        self.grid.vert_wall(8, 0)
        self.put_obj(Door("yellow"), 8, self._sample_integer(5, 11))


class CornerFourRoomsEnv(CornerToCornerEnv):
    """matchfit/FourRooms-v1: four rooms, with one gap in each wall between them."""

    SIZE = 19

    def _add_inner_walls(self) -> None:
        self.grid.vert_wall(9, 0)
        self.grid.horz_wall(0, 9)
        self.grid.set(9, self._sample_integer(1, 9), None)
        self.grid.set(self._sample_integer(1, 9), 9, None)
        self.grid.set(self._sample_integer(10, 18), 9, None)
        self.grid.set(9, self._sample_integer(10, 18), None)
