"""The batched engine, compared with the reference implementations of MiniGrid and BabyAI."""

import gymnasium
import numpy as np
import pytest
from gymnasium.vector import SyncVectorEnv
from minigrid.wrappers import ImgObsWrapper

import matchfit
import matchfit.envs
from matchfit.grid.vector import GridVectorEnv
from runtime.grid.comparison import compare_with_reference, follow_babyai_bot, make_constructor, sample_random_actions

# The maps made by wave function collapse need packages that matchfit does not install.
MAPS = [env_id for env_id in gymnasium.registry if env_id.startswith(("MiniGrid-", "BabyAI-")) and "WFC" not in env_id]


@pytest.mark.filterwarnings("ignore:.*out of date")
def test_every_registered_map_matches_the_reference():
    assert len(MAPS) > 170
    for env_id in [*MAPS, "matchfit/Empty-16x16-v1", "matchfit/FourRooms-v1"]:
        assert (
            compare_with_reference(
                make_constructor(env_id), num_envs=1, step_count=30, reset_interval=12
            ).reference_steps
            == 0
        ), env_id


@pytest.mark.slow
@pytest.mark.parametrize(
    ("env_id", "outcomes"),
    [
        ("DoorKey-5x5-v0", {"success"}),
        ("LavaGapS5-v0", {"success", "failure"}),
        ("MemoryS7-v0", {"success", "failure"}),
        ("KeyCorridorS3R1-v0", {"success"}),
        ("Unlock-v0", {"success"}),
        ("ObstructedMaze-1Dlh-v0", {"success"}),
        ("RedBlueDoors-6x6-v0", {"success", "failure"}),
        ("Fetch-5x5-N2-v0", {"success", "failure"}),
        ("PutNear-6x6-N2-v1", {"success", "failure"}),
        ("GoToDoor-5x5-v0", {"success", "failure"}),
        ("GoToObject-6x6-N2-v1", {"success", "failure"}),
        ("Dynamic-Obstacles-Random-5x5-v0", {"success", "failure"}),
    ],
)
def test_task_rule_matches_the_reference(env_id, outcomes):
    assert outcomes <= set(
        compare_with_reference(make_constructor(f"MiniGrid-{env_id}"), num_envs=2, step_count=1000).outcomes
    )


@pytest.mark.parametrize(
    "env_id",
    [
        "GoToLocal-v0",
        "PickupDistDebug-v0",
        "OpenDoorsOrderN4Debug-v1",
        "PutNextLocalS5N3-v0",
        "MoveTwoAcrossS5N2-v0",
        "MiniBossLevel-v0",
    ],
)
def test_instructions_are_verified_as_babyai_does(env_id):
    assert (
        compare_with_reference(
            make_constructor(f"BabyAI-{env_id}"), num_envs=1, step_count=400, policy=follow_babyai_bot
        ).outcomes["success"]
        >= 3
    )


def test_an_object_that_is_carried_from_the_start_counts():
    make_env = make_constructor("BabyAI-PutNextS5N2Carrying-v1")
    comparison = compare_with_reference(make_env, 2, 1500, sample_random_actions, reset_interval=12)
    assert comparison.outcomes["success"]


@pytest.mark.parametrize("agent", ["arppo-empty-16x16", "arppo-four-rooms", "arppo-memory"])
def test_successful_episodes_match_the_reference(agent):
    policy = matchfit.load(agent)

    def run_agent(env, rng):
        players = policy.start(1)
        while True:
            yield players.step(env.gen_obs()["image"][None])["action"][0]

    assert (
        compare_with_reference(
            make_constructor(policy.metadata["env"]), num_envs=2, step_count=300, policy=run_agent
        ).outcomes["success"]
        > 5
    )


@pytest.mark.parametrize("size", [3, 5, 11])
@pytest.mark.parametrize("env_id", ["MiniGrid-FourRooms-v0", "MiniGrid-MultiRoom-N2-S4-v0"])
def test_a_view_of_any_size_is_the_same(env_id, size):
    compare_with_reference(
        make_constructor(env_id, agent_view_size=size), num_envs=2, step_count=100, policy=sample_random_actions
    )


@pytest.mark.slow
@pytest.mark.parametrize("env_id", ["MiniGrid-MemoryS7-v0", "MiniGrid-Dynamic-Obstacles-5x5-v0", "BabyAI-GoToObjS4-v0"])
def test_next_step_autoreset_matches_gymnasium(env_id):
    engine, reference = (
        GridVectorEnv(gymnasium.make(env_id), 3),
        SyncVectorEnv([lambda: ImgObsWrapper(gymnasium.make(env_id))] * 3),
    )
    engine.action_space.seed(0)
    for seed in (5, None, [9, 1, 4]):
        np.testing.assert_array_equal(engine.reset(seed=seed)[0], reference.reset(seed=seed)[0])
        for _ in range(260):
            actions = engine.action_space.sample()
            np.testing.assert_equal(engine.step(actions)[:4], reference.step(actions)[:4])
            assert engine.missions == [env.unwrapped.mission for env in reference.envs]


@pytest.mark.parametrize(
    "env_id", ["MiniGrid-DoorKey-5x5-v0", "MiniGrid-Dynamic-Obstacles-5x5-v0", "BabyAI-GoToLocal-v0"]
)
def test_restored_state_continues_identically(env_id):
    original, restored = (
        GridVectorEnv(gymnasium.make(env_id), 4, "SameStep"),
        GridVectorEnv(gymnasium.make(env_id), 4, "SameStep"),
    )
    actions = np.random.default_rng(0).integers(3, size=(300, 4))
    original.reset(seed=1)
    restored.reset(seed=2)
    for step_actions in actions[:100]:
        original.step(step_actions)
    restored.load_state_dict(original.state_dict())
    for step_actions in actions:
        assert original.missions == restored.missions
        np.testing.assert_equal(original.step(step_actions)[:4], restored.step(step_actions)[:4])


def test_step_does_not_modify_the_previous_missions_list():
    env = GridVectorEnv(gymnasium.make("BabyAI-GoToLocal-v0"), 8, "SameStep")
    env.reset(seed=0)
    before, copied = env.missions, list(env.missions)
    for _ in range(64):
        env.step(np.zeros(8, int))
    assert before == copied != env.missions


def test_the_two_maps_are_as_described():
    doors = set()
    for seed in range(60):
        for env_id, size in (("Empty-16x16-v1", 16), ("FourRooms-v1", 19)):
            env = gymnasium.make(f"matchfit/{env_id}").unwrapped
            env.reset(seed=seed)
            cells = env.grid.encode()
            assert (env.agent_pos, env.max_steps, cells[size - 2, size - 2, 0]) == ((1, 1), 4 * size**2, 8)
            if size == 16:
                (door,) = np.flatnonzero(cells[8, :, 0] != 2)
                assert cells[8, door].tolist() == [4, 4, 1]
                doors.add(door)
            else:
                walls = cells[9, 1:9], cells[9, 10:18], cells[1:9, 9], cells[10:18, 9]
                assert [(wall[:, 0] == 1).sum() for wall in walls] == [1] * 4
    assert doors == set(range(5, 11))


@pytest.mark.parametrize("actions", [[0, 7], [-1, 0], [0.5, 1], [0]])
def test_invalid_action_is_rejected_and_changes_nothing(actions):
    env = GridVectorEnv(gymnasium.make("matchfit/FourRooms-v1"), 2, "SameStep")
    env.reset(seed=0)
    before = env.agents.copy()
    with pytest.raises(ValueError, match="from 0 to 6"):
        env.step(actions)
    assert (env.agents == before).all()
