"""The MiniGrid engine on tensors, compared with the host's."""

import gymnasium
import numpy as np
import pytest
import torch
from minigrid.envs import EmptyEnv

from matchfit.envs.adapters import make_adapter
from matchfit.envs.adapters.grid_layouts import LayoutGenerator, can_generate_ahead
from matchfit.errors import MatchfitError
from matchfit.grid import state as s
from matchfit.grid.reference import task_rules
from matchfit.grid.reference.snapshot import UnsupportedEpisodeError
from matchfit_train.config.run_config import RunConfig
from matchfit_train.cuda_graphs import GraphedFunction
from matchfit_train.device_envs import make_device_env, minigrid
from matchfit_train.device_envs.minigrid import EPISODES_PER_LAYOUT, GridTensorEnv, verify_engine
from matchfit_train.envs import HostEnv
from matchfit_train.trainer import Trainer

CPU = torch.device("cpu")
GENERATED_MAP, POOLED_MAP = "MiniGrid-DoorKey-5x5-v0", "BabyAI-GoToLocal-v0"
GENERATED_MAPS = [GENERATED_MAP, "matchfit/FourRooms-v1", "MiniGrid-MemoryS7-v0"]
POOLED_MAPS = [POOLED_MAP, "BabyAI-MiniBossLevel-v0", "MiniGrid-Dynamic-Obstacles-6x6-v0", "MiniGrid-Fetch-5x5-N2-v0"]
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def make_envs(task, num_envs, **settings):
    """Return the device-resident environment and the host's."""
    adapter = make_adapter(task, settings)
    return make_device_env(adapter, num_envs, CPU), HostEnv(adapter.make_vector_env(num_envs), adapter.actions, CPU)


def make_trainer(task, device=CPU, is_device_resident=True, **settings):
    torch.set_num_threads(1)
    adapter = make_adapter(task)
    settings = {"envs": 16, "rollout": 16, "batch": 128, "overlap": False, "patience": 4} | settings
    env = make_device_env(adapter, 16, device) if is_device_resident else adapter.make_vector_env(16)
    return Trainer(RunConfig.resolve("arppo", adapter, "default", 0, settings), adapter, env, device)


def assert_equal_steps(envs, step_count, action_count=7, stops_at_done=False):
    """Take the same random actions in both environments, and return how many episodes terminated and truncated."""
    generator, num_envs = torch.Generator().manual_seed(0), envs[0].num_envs
    is_compared, counts = torch.ones(num_envs, dtype=torch.bool), np.zeros(2, int)
    for _ in range(step_count):
        action = {"action": torch.randint(action_count, (num_envs,), generator=generator)}
        actual, expected = (env.step(action) for env in envs)
        done, truncated = expected.done & is_compared, expected.truncated & is_compared
        for name, mask in {"reward": is_compared, "terminated": is_compared, "truncated": is_compared}.items():
            assert torch.equal(getattr(actual, name)[mask], getattr(expected, name)[mask]), name
        assert torch.equal(actual.success[done], expected.success[done])
        if stops_at_done:
            is_compared = is_compared & ~done
        assert actual.observation.keys() == actual.final_observation.keys() == expected.observation.keys()
        for name, tensor in expected.observation.items():
            assert torch.equal(actual.observation[name][is_compared], tensor[is_compared])
            assert torch.equal(actual.final_observation[name][truncated], expected.final_observation[name][truncated])
        counts += int((done & ~truncated).sum()), int(truncated.sum())
    return counts


def list_layouts(state):
    """Return the bytes of each environment's map, objects, instruction and mission."""
    agents = state["agents"].view(s.AGENT)
    columns = [state[name].reshape(len(agents), -1) for name in ("cells", "agents", "clauses", "missions")]
    return [
        np.concatenate([*(column[row] for column in columns), objects[1 : 1 + count].view(np.uint8)]).tobytes()
        for row, (objects, count) in enumerate(
            zip(state["objects"].view(s.OBJECT), agents["object_count"], strict=True)
        )
    ]


def restart_all(env, observation):
    env.reset_where(torch.ones(env.num_envs, dtype=torch.bool), observation)
    return list_layouts(env.state_dict())


@pytest.mark.parametrize("task", GENERATED_MAPS)
def test_every_episode_of_a_generated_map_equals_the_hosts(task):
    envs = make_envs(task, 32, max_steps=40)
    torch.testing.assert_close(*(env.reset(seed=5) for env in envs))
    assert assert_equal_steps(envs, 130).sum() >= 3 * 32


@pytest.mark.parametrize("task", POOLED_MAPS)
def test_the_first_episode_of_a_pooled_map_equals_the_hosts(task):
    envs = make_envs(task, 32, max_steps=60)
    torch.testing.assert_close(*(env.reset(seed=5) for env in envs))
    assert assert_equal_steps(envs, 60, 3 if "Obstacles" in task else 7, stops_at_done=True).sum() == 32


@pytest.mark.parametrize("task", [GENERATED_MAP, POOLED_MAP])
def test_episodes_in_progress_move_to_the_host_and_back(task):
    for order in (1, -1):
        source, destination = make_envs(task, 16, max_steps=30)[::order]
        source.reset(seed=1), destination.reset(seed=2)
        for action in torch.randint(7, (45, 16), generator=torch.Generator().manual_seed(1)):
            source.step({"action": action})
        state = source.state_dict()
        assert {name: array.shape for name, array in state.items()} == {
            name: array.shape for name, array in destination.state_dict().items()
        }
        destination.load_state_dict(state)
        assert assert_equal_steps((source, destination), 30, stops_at_done=True).sum() == 16


def test_the_collector_gives_the_hosts_rollouts():
    """The idle timeout resets environments inside the loop, and the bonuses depend on the new observations."""
    rollouts = []
    for is_device_resident in (True, False):
        with make_trainer(GENERATED_MAP, is_device_resident=is_device_resident) as trainer:
            assert trainer.collector.env.is_device_resident == is_device_resident
            rollout = [trainer.collector.collect() for _ in range(3)][-1]
        rollouts.append([rollout.observations, rollout.reward, rollout.terminated, rollout.truncated, rollout.states])
    assert rollout.terminated.sum() > 8
    torch.testing.assert_close(*rollouts, rtol=0, atol=0)


def test_a_sampled_episode_is_an_exact_copy_of_a_generated_one():
    env, _ = make_envs("BabyAI-MiniBossLevel-v0", 16)
    observation = env.reset(seed=0)
    first_observation = {name: tensor.clone() for name, tensor in observation.items()}
    pool, sampled_indices = list_layouts(env.state_dict()), set()
    for _ in range(12):
        observation = env.step({"action": torch.arange(16) % 7}).observation
        indices = [pool.index(layout) for layout in restart_all(env, observation)]
        torch.testing.assert_close(observation, {name: tensor[indices] for name, tensor in first_observation.items()})
        sampled_indices.update(indices)
    assert sampled_indices == set(range(16))


def test_new_layouts_replace_the_oldest(monkeypatch):
    monkeypatch.setattr(minigrid, "_MIN_POOL_CAPACITY", 16)
    env, _ = make_envs(POOLED_MAP, 8)
    observation, periods = env.reset(seed=0), []
    for _ in range(4):
        periods.append({layout for _ in range(EPISODES_PER_LAYOUT) for layout in restart_all(env, observation)})
        env.refresh_layouts()
    assert periods[0] & periods[1] and not periods[0] & periods[2] and not periods[1] & periods[3]
    assert 3 * 8 < len(set.union(*periods)) <= 4 * 8


def test_training_refreshes_the_pool_and_a_resumed_run_does_not_repeat_it():
    def list_pool(trainer):
        env, observation = trainer.collector.env, trainer.collector.carry.raw_observation
        return {layout for _ in range(20) for layout in restart_all(env, observation)}

    with make_trainer(POOLED_MAP, patience=1) as trainer, make_trainer(POOLED_MAP, patience=1) as resumed:
        initial_pool = list_pool(resumed)
        for _ in range(5):
            trainer.collector.collect()
        resumed.load_state_dict(trainer.state_dict())
        assert len(initial_pool) == 16 < len(list_pool(trainer))
        assert not list_pool(resumed) & initial_pool


@pytest.mark.slow
def test_layouts_do_not_depend_on_the_workers():
    like = gymnasium.make(POOLED_MAP)
    distributed, local = LayoutGenerator(like, 5, worker_count=2), LayoutGenerator(like, 5)
    for seed, next_seed in [(0, 10), (10, 20), (30, None)]:  # The second batch is prefetched, and the third is not.
        assert list_layouts(distributed.generate_batch(seed, next_seed)) == list_layouts(local.generate_batch(seed))


def test_episodes_that_the_engine_cannot_step_stay_out_of_the_pool(monkeypatch):
    def read_episode(env, task_rule, read_supported=task_rules.read_episode):
        if env.agent_dir == 0:
            raise UnsupportedEpisodeError
        return read_supported(env, task_rule)

    like = gymnasium.make(POOLED_MAP)
    generator = LayoutGenerator(like, 16)
    complete = generator.generate_batch(0)
    assert (is_supported := complete["agents"].view(s.AGENT)["heading"] != 0).sum() < 16
    monkeypatch.setattr(task_rules, "read_episode", read_episode)
    assert set(list_layouts(generator.generate_batch(0))) == set(np.array(list_layouts(complete), object)[is_supported])
    assert not can_generate_ahead(like)


class GrowingEnv(EmptyEnv):
    """Its time limit depends on the number of earlier episodes."""

    def _gen_grid(self, width, height):
        super()._gen_grid(width, height)
        self.max_steps += 1


@pytest.mark.parametrize(
    "make_env", [GrowingEnv, lambda: gymnasium.wrappers.ClipReward(gymnasium.make(GENERATED_MAP), 0, 0.5)]
)
def test_a_map_with_custom_code_stays_on_the_host(make_env):
    assert make_device_env(make_adapter(make_env), 4, CPU) is None


def test_the_startup_comparison_detects_a_different_engine():
    like = gymnasium.make(GENERATED_MAP)
    verify_engine(GridTensorEnv(like, 8, CPU), like)
    with pytest.raises(MatchfitError, match="differs from the CPU's at step 4"):
        verify_engine(GridTensorEnv(gymnasium.make(GENERATED_MAP, max_steps=5), 8, CPU), like)


@pytest.mark.gpu
@needs_gpu
@pytest.mark.parametrize("task", [*GENERATED_MAPS, *POOLED_MAPS, "MiniGrid-ObstructedMaze-1Dlhb-v0"])
def test_the_gpu_equals_the_cpu(task):
    like = gymnasium.make(task, max_steps=40)
    verify_engine(GridTensorEnv(like, 100, torch.device("cuda"), task.startswith("BabyAI")), like, step_count=150)


@pytest.mark.gpu
@needs_gpu
@pytest.mark.parametrize("task", [GENERATED_MAP, POOLED_MAP])
def test_graphed_rollouts_equal_eager_ones(task, monkeypatch):
    def collect_rollout():
        with make_trainer(task, torch.device("cuda")) as trainer:
            rollout = [trainer.collector.collect() for _ in range(12)][-1]
            return rollout.observations, rollout.reward, rollout.terminated, trainer.collector.env.state_dict()

    graphed = collect_rollout()
    monkeypatch.setattr(GraphedFunction, "__call__", lambda self, *arguments: self.function(*arguments))
    torch.testing.assert_close(graphed, collect_rollout())
