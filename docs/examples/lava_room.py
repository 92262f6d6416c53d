"""A custom map: `matchfit train arppo --env lava_room:LavaRoom-v0 --out runs/lava`, from this directory."""

from typing import Any

import gymnasium
from minigrid.core.grid import Grid
from minigrid.core.mission import MissionSpace
from minigrid.core.world_object import Goal, Lava
from minigrid.minigrid_env import MiniGridEnv


class LavaRoom(MiniGridEnv):
    def __init__(self, **kwargs: Any) -> None:
        super().__init__(MissionSpace(lambda: "reach the goal"), grid_size=7, max_steps=60, **kwargs)

    def _gen_grid(self, width: int, height: int) -> None:
        self.grid = Grid(width, height)
        self.grid.wall_rect(0, 0, width, height)
        self.put_obj(Goal(), width - 2, height - 2)
        self.place_obj(Lava(), top=(2, 2), size=(3, 3))
        self.place_agent(size=(3, 3))


gymnasium.register("LavaRoom-v0", entry_point=LavaRoom)
