"""Custom maps match the reference implementation, whether the engine steps them or delegates them."""

import threading

import pytest
from minigrid.core.grid import Grid
from minigrid.core.mission import MissionSpace
from minigrid.core.world_object import Ball, Box, Door, Floor, Goal, Key, Lava, Wall
from minigrid.envs import CrossingEnv, EmptyEnv, FetchEnv
from minigrid.envs.babyai.core import verifier as v
from minigrid.envs.babyai.core.levelgen import LevelGen
from minigrid.minigrid_env import MiniGridEnv
from minigrid.wrappers import ImgObsWrapper, ViewSizeWrapper

from matchfit.grid.vector import GridVectorEnv, plan_of
from runtime.grid.comparison import compare_with_reference


class ClutteredEnv(MiniGridEnv):
    """A non-square map with every type of object."""

    def __init__(self):
        super().__init__(MissionSpace(lambda: "tidy up"), width=8, height=6, max_steps=60)

    def make_objects(self):
        red, blue = Door("red", is_locked=True), Door("blue")
        return [
            Box("red", Box("blue", Key("red"))),
            Box("grey", Goal()),
            red,
            blue,
            Floor(),
            Goal(),
            Lava(),
            Wall("green"),
        ]

    def _gen_grid(self, width, height):
        self.grid = Grid(width, height)
        self.grid.wall_rect(0, 0, width, height)
        for world_object in self.make_objects():
            self.place_obj(world_object)
        self.place_agent()
        self.mission = f"tidy up by {self._rand_int(1, 13)}"


class CustomRenderingEnv(ClutteredEnv):
    class CustomGoal(Goal):
        def render(self, image):
            pass

    def make_objects(self):
        return [self.CustomGoal("blue"), Ball()]


class StatefulGeneratorEnv(ClutteredEnv):
    """Reuses its door object, and reads the final state of the previous episode."""

    def __init__(self):
        super().__init__()
        self.door, self.step_count = Door("blue"), 0

    def _gen_grid(self, width, height):
        self.boxes = sum(isinstance(cell, Box) for cell in self.grid.grid)
        super()._gen_grid(width - self.step_count % 2, height)
        self.mission += f" after {self.boxes} boxes, holding {self.carrying and self.carrying.type}"

    def make_objects(self):
        return [self.door, Box("red", Key()), Box("grey", Lava()), Goal()]


class LateHeadingEnv(ClutteredEnv):
    def reset(self, **arguments):
        result = super().reset(**arguments)
        self.agent_dir = 2
        return result


class UnsupportedObjectEnv(ClutteredEnv):
    class PassableWall(Wall):
        def can_overlap(self):
            return True

    def make_objects(self):
        ball = Ball()
        object_lists = [[], [self.PassableWall()] * 4, [ball, ball], [Door("red", is_open=True, is_locked=True)]]
        return [Goal(), *self._rand_elem(object_lists)]


class VariableWidthEnv(ClutteredEnv):
    def _gen_grid(self, width, height):
        super()._gen_grid(width + self._rand_int(-1, 2), height)


class CustomStepEnv(ClutteredEnv):
    def step(self, action):
        obs, reward, terminated, truncated, info = super().step(self._rand_int(0, 3) if self._rand_bool() else action)
        return obs, reward + 0.01, terminated, truncated, info


class CustomRewardEnv(ClutteredEnv):
    def _reward(self):
        return 5


class LateMissionEnv(ClutteredEnv):
    def reset(self, **arguments):
        result = super().reset(**arguments)
        self.mission = "never mind"
        return result


class DynamicMissionEnv(ClutteredEnv):
    mission = property(lambda self: f"holding {self.carrying and self.carrying.type}", lambda self, text: None)


class DoubleStepCountEnv(MiniGridEnv):
    def step(self, action):
        self.step_count += 1
        return super().step(action)


class DoubleStepCountFetchEnv(FetchEnv, DoubleStepCountEnv):
    """The first `step` in its method resolution order is MiniGrid's, and the second is custom."""


class StrictInstructionEnv(LevelGen):
    """Every type of instruction in a small map, with more strict instructions than BabyAI's levels have."""

    def __init__(self):
        super().__init__(room_size=5, num_rows=1, num_cols=2, num_dists=4, locked_room_prob=0, max_steps=80)

    def rand_instr(self, *arguments, **options):
        instruction = super().rand_instr(*arguments, **options)
        if not isinstance(instruction, v.GoToInstr):
            instruction.strict = self._rand_int(0, 4) == 0
        return instruction


@pytest.mark.parametrize(
    "env_class", [ClutteredEnv, CustomRenderingEnv, StatefulGeneratorEnv, LateHeadingEnv, StrictInstructionEnv]
)
def test_map_with_standard_rules_runs_on_the_engine(env_class):
    comparison = compare_with_reference(
        env_class, num_envs=2, step_count=1200 if env_class is StrictInstructionEnv else 400, reset_interval=150
    )
    assert comparison.reference_steps == 0
    assert comparison.outcomes["success"] == comparison.successes.count(True) > 0


@pytest.mark.parametrize("env_class", [UnsupportedObjectEnv, VariableWidthEnv])
def test_unsupported_episode_is_delegated_to_the_reference(env_class):
    assert 0 < compare_with_reference(env_class, num_envs=2, step_count=400).reference_steps < 800


@pytest.mark.parametrize(
    "env_class", [CustomStepEnv, CustomRewardEnv, LateMissionEnv, DynamicMissionEnv, DoubleStepCountFetchEnv]
)
def test_map_with_custom_rules_is_always_delegated(env_class):
    assert compare_with_reference(env_class, num_envs=2, step_count=200, reset_interval=90).reference_steps == 400


def test_standard_map_with_a_custom_object_is_delegated():
    assert (
        compare_with_reference(
            lambda: CrossingEnv(obstacle_type=UnsupportedObjectEnv.PassableWall), num_envs=3, step_count=400
        ).reference_steps
        == 1200
    )


def test_monkeypatched_method_is_detected(monkeypatch):
    monkeypatch.setattr(MiniGridEnv, "_reward", lambda self: 7)
    assert compare_with_reference(lambda: EmptyEnv(size=5), num_envs=1, step_count=50).outcomes["success"]


def test_shaping_reward_does_not_count_as_success():
    comparison = compare_with_reference(CustomStepEnv, num_envs=2, step_count=400)
    assert comparison.outcomes["success"] == len(comparison.successes) > comparison.successes.count(True)
    assert None in comparison.successes


def test_unsupported_environment_has_no_plan():
    uncopyable = ClutteredEnv()
    uncopyable.lock = threading.Lock()
    assert plan_of(ImgObsWrapper(ClutteredEnv())) is not None
    for env in (ViewSizeWrapper(EmptyEnv(), 5), EmptyEnv(render_mode="human"), uncopyable):
        assert plan_of(env) is None
    with pytest.raises(ValueError, match="does not support"):
        GridVectorEnv(uncopyable, 2)
