"""Training on user-defined environments, through the Python interface and the command line."""

import os
import subprocess
import sys
import time
from functools import partial
from itertools import count, pairwise

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from PIL import Image

import matchfit
from helpers import ROOT, get_cli_error, run_cli, run_cli_json, start_policy_server
from matchfit import MatchfitError
from matchfit.envs.adapters import make_adapter
from matchfit.envs.vector.asynchronous import AsyncVectorEnv
from matchfit.envs.vector.sync import SyncVectorEnv
from matchfit.policy import runs
from matchfit_train import train
from matchfit_train.run.metrics import read_metrics
from toy_tasks import OBSERVATIONS, ActionSpaceEnv, DelayedCueEnv, ObservationSpaceEnv, SlowStepEnv

SHORT_SETTINGS = {"rollout": 16, "eval_every": 1024, "eval_episodes": 32}
IN_TESTS = {"cwd": ROOT / "tests"}


def is_unsolved(row):
    return row["eval/success_rate"] < 1


@pytest.mark.parametrize("space_name", OBSERVATIONS)
def test_each_observation_space_is_learned(space_name, tmp_path):
    task = partial(ObservationSpaceEnv, space_name)
    run = train("ppo", task, tmp_path, steps=5000, settings=SHORT_SETTINGS | {"threads": 1}, callback=is_unsolved)
    assert matchfit.evaluate(run, task, 40)["success_rate"] == 1
    names = [spec.name for spec in matchfit.load(run).signature.inputs]
    assert names == (["action_obs", "state_0", "state_1"] if space_name == "nested" else ["obs"])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("space_name", "scale"), [("multi", 1), ("box", 100), ("nested", 0.01), ("flat", 100), ("shared", 1), ("empty", 1)]
)
def test_each_action_space_is_learned_in_its_own_units(space_name, scale, tmp_path):
    task, algorithm = partial(ActionSpaceEnv, space_name, scale), "ppo" if space_name in ("multi", "box") else "hppo"
    run = train(algorithm, task, tmp_path, steps=60_000, settings=SHORT_SETTINGS, callback=is_unsolved)
    assert matchfit.evaluate(run, task, 40)["success_rate"] == 1


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", ["pddpg", "mpdqn"])
def test_off_policy_learners_support_a_parameterless_action_type_and_large_bounds(algorithm, tmp_path):
    task, settings = (
        partial(ActionSpaceEnv, "empty", 100),
        {"eval_every": 1024, "learning_starts": 200, "epsilon_updates": 100},
    )
    run = train(algorithm, task, tmp_path, steps=20_000, settings=settings, callback=is_unsolved)
    assert matchfit.evaluate(run, task, 40)["success_rate"] == 1


@pytest.mark.slow
def test_recurrent_parameterized_agent_is_served_with_its_state(tmp_path):
    run = train("hppo", "toy_tasks:Recall-v0", tmp_path, steps=200_000, settings={"lstm": True}, callback=is_unsolved)
    with start_policy_server(run) as server:
        served = run_cli_json("evaluate", f"{server.url}/{run.name}", "--env", "toy_tasks:Recall-v0", **IN_TESTS)
    assert served["success_rate"] == 1
    assert served == matchfit.evaluate(run, "toy_tasks:Recall-v0")
    assert "add --env toy_tasks:Recall-v0" in get_cli_error("evaluate", run)
    player, env, success_count = matchfit.load(run).start(), DelayedCueEnv(), 0
    for seed in range(100):
        obs, done = env.reset(seed=seed)[0], False
        while not done:
            player.reset()
            outputs = player.step(obs[None])
            obs, _, done, _, info = env.step((outputs["action"][0], tuple(outputs["params"].T)))
        success_count += info["is_success"]
    assert success_count < 65


@pytest.mark.slow
def test_task_without_success_is_scored_by_return_in_every_command(tmp_path):
    (plan := tmp_path / "plan.toml").write_text('algorithms = ["ppo"]\nenvs = ["CartPole-v1"]\nsteps = 20_000')
    run_cli("sweep", plan, "--out", tmp_path / "runs")
    (run,) = (tmp_path / "runs").iterdir()
    result = run_cli_json("evaluate", run, "--episodes", 2, "--replay", tmp_path / "pole.gif")
    assert result["success_rate"] is None and result["mean_return"] > 200
    assert Image.open(tmp_path / "pole.gif").n_frames > 20
    assert "success" not in run_cli("evaluate", run, "--episodes", 1).stdout
    assert not any("rollout/success_rate" in row or "eval/success_rate" in row for row in read_metrics(run))
    run_cli("report", tmp_path / "runs", "-o", tmp_path / "report")


@pytest.mark.slow
@pytest.mark.long
def test_run_with_a_custom_encoder_exports_without_its_class(tmp_path):
    class CustomEncoder(torch.nn.Module):
        def __init__(self, space):
            super().__init__()
            self.layers = torch.nn.Sequential(torch.nn.Linear(*space.shape, 32), torch.nn.Dropout(), torch.nn.Tanh())

        def forward(self, obs):
            return self.layers(10 * obs)

    callback_rows, threads = [], torch.get_num_threads()
    run = train(
        "rppo", "CartPole-v1", tmp_path / "run", steps=9000, encoder=CustomEncoder, callback=callback_rows.append
    )
    assert [row["step"] for row in callback_rows] == [
        row["step"] for row in read_metrics(run) if "eval/episodes" in row
    ]
    assert torch.get_num_threads() == threads
    run_cli("export", run, "-o", tmp_path / "agent.onnx")
    assert run_cli_json("evaluate", tmp_path / "agent.onnx", "--episodes", 10)["mean_return"] > 50
    with pytest.raises(MatchfitError, match="encoder = CustomEncoder, not None"):
        train("rppo", "CartPole-v1", run, resume=True)
    train("rppo", "CartPole-v1", run, steps=12_000, encoder=CustomEncoder, resume=True)
    assert read_metrics(run)[-1]["step"] >= 12_000


@pytest.mark.slow
@pytest.mark.long
def test_slow_environment_runs_in_worker_processes_with_identical_results():
    gymnasium.register("SlowStep-v0", SlowStepEnv)
    adapter = make_adapter(lambda: gymnasium.make("SlowStep-v0", disable_env_checker=True).unwrapped)
    with (
        adapter.make_vector_env(5) as async_env,
        SyncVectorEnv(SlowStepEnv, 5, adapter.inputs, adapter.actions) as sync_env,
    ):
        assert (
            isinstance(async_env, AsyncVectorEnv)
            and async_env.apply_to_env(4, SlowStepEnv.get_process_id) != os.getpid()
        )
        np.testing.assert_equal(async_env.reset(3), sync_env.reset(3))
        for env_indices in (None, None, np.array([1, 4])):
            action = {"action": np.zeros(5 if env_indices is None else 2, int)}
            np.testing.assert_equal(
                tuple(async_env.step(action, env_indices)), tuple(sync_env.step(action, env_indices))
            )


def test_only_an_environment_that_waits_gets_more_workers_than_cores(monkeypatch):
    monkeypatch.setattr(time, "perf_counter", partial(next, count(0, 0.002)))  # Every step seems to be preempted.
    monkeypatch.setattr(time, "process_time", lambda: 0.0)
    assert make_adapter(lambda: ObservationSpaceEnv("vector")).worker_count == 0
    assert make_adapter(lambda: SlowStepEnv()).worker_count == 16


@pytest.mark.slow
def test_script_without_a_main_guard_uses_workers_and_reports_their_exception(tmp_path):
    script = f"""
import matchfit_train, toy_tasks
class CustomEnv(toy_tasks.SlowStepEnv): pass
matchfit_train.train("ppo", lambda: CustomEnv(fail_at=40), {str(tmp_path)!r}, settings={{"envs": 2, "rollout": 8}})
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, **IN_TESTS)
    assert "in a worker process" in result.stderr and "simulator failure" in result.stderr
    assert runs.read_run(tmp_path)["env"] == "CustomEnv (made by a function)"


def test_an_id_with_only_a_vector_entry_point_trains_and_evaluates(tmp_path):
    gymnasium.register("VectorOnly-v0", vector_entry_point=gymnasium.spec("CartPole-v1").vector_entry_point)
    run = train("ppo", "VectorOnly-v0", tmp_path, steps=1024, settings=SHORT_SETTINGS)
    assert matchfit.evaluate(run, episodes=3)["mean_steps"] >= 8


def test_native_vector_env_is_used_and_its_autoreset_steps_are_flagged():
    with make_adapter("CartPole-v1").make_vector_env(4) as envs:
        assert type(envs.env).__name__ == "CartPoleVectorEnv"
        envs.reset(0)
        steps = [envs.step({"action": np.ones(4, int)}) for _ in range(40)]
    for previous, step in pairwise(steps):
        assert (step.is_autoreset_step == (previous.done & ~previous.is_autoreset_step)).all()
        assert (step.reward == ~step.is_autoreset_step).all()
    assert any(step.is_autoreset_step.any() for step in steps)


def test_native_vector_env_with_another_observation_space_is_not_used():
    def make_mismatched_vector_env(num_envs):
        return gymnasium.make_vec("MountainCar-v0", num_envs)

    gymnasium.register(
        "Mismatched-v0", partial(ObservationSpaceEnv, "vector"), vector_entry_point=make_mismatched_vector_env
    )
    assert isinstance(make_adapter("Mismatched-v0").make_vector_env(2), SyncVectorEnv)


def make_patched_constructor(**attributes):
    def make_env():
        env = ObservationSpaceEnv("vector")
        vars(env).update(attributes)
        return env

    return make_env


@pytest.mark.parametrize(
    ("task", "message"),
    [
        (
            make_patched_constructor(observation_space=spaces.Dict(words=spaces.Text(5))),
            "Text observation space at words",
        ),
        (make_patched_constructor(action_space=spaces.Sequence(spaces.Discrete(2))), "Sequence action space"),
        (
            make_patched_constructor(observation_space=spaces.Box(0, 1, (3,))),
            "does not fit the environment's observation_space",
        ),
        (make_patched_constructor(encode_cue=lambda cue: np.array([np.nan, 0])), "NaN or infinity in its obs"),
        (gymnasium.make("CartPole-v1"), "give an id, or a function that makes one"),
        (lambda env=ObservationSpaceEnv("vector"): env, "the same environment each time"),  # noqa: B008
    ],
    ids=range(6),
)
def test_unsupported_environment_is_rejected_before_the_run_directory_is_created(task, message, tmp_path):
    with pytest.raises(MatchfitError, match=message):
        train("ppo", task, tmp_path / "run")
    assert not (tmp_path / "run").exists()
