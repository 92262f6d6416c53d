"""Environments that are unusual or faulty give a correct agent and score, or an error that names the cause."""

import json
import os
import signal
import sys
import time
import types
from functools import partial

import gymnasium
import numpy as np
import psutil
import pytest
from gymnasium import spaces, wrappers

import matchfit
from field_tasks import Approach, Constant, Countdown, Exclusive, Gate
from helpers import ROOT, BackgroundCommand, run_cli, run_cli_unchecked, wait_until
from matchfit import MatchfitError
from matchfit_train import train
from matchfit_train.run.checkpoints import read_checkpoint
from matchfit_train.run.metrics import read_metrics

IN_TESTS = {"cwd": ROOT / "tests"}
BYTES = spaces.Box(0, 255, (8, 10, 3), np.uint8)


@pytest.mark.parametrize(
    ("space", "value", "message"),
    [
        (spaces.Discrete(3), 5, r"'obs' has the value 5, .* Discrete\(3\)"),
        (spaces.Discrete(3, start=1), 0, r"value 0, .* Discrete\(3, start=1\)"),
        (spaces.Discrete(3), 0.5, "value 0.5"),
        (spaces.Dict(room=spaces.MultiDiscrete([2, 4])), {"room": [3, 1]}, r"'room' has the value 3, .* MultiDiscrete"),
        (BYTES, np.full((8, 10, 3), 0.25), "value 0.25, .*uint8"),
        (BYTES, np.full((8, 10, 3), 300), "value 300, .*uint8"),
        (BYTES, np.zeros((3, 8, 10), np.uint8), r"shape.* Box\(shape=\(8, 10, 3\)"),
        (spaces.MultiBinary(2), [0.5, 1], "value 0.5"),
        (spaces.Box(0, 1, ()), None, "value None"),
    ],
)
@pytest.mark.parametrize("first_step", [0, 30])
def test_an_observation_that_its_space_cannot_hold_is_an_error(space, value, message, first_step, tmp_path):
    with pytest.raises(MatchfitError, match=message):
        train("ppo", partial(Constant, space, value, first_step), tmp_path, steps=1)


def test_out_of_bounds_float_and_integral_float_observations_are_accepted(tmp_path):
    space = spaces.Dict(speed=spaces.Box(0, 1, (1,)), gear=spaces.Discrete(3))
    make_env = partial(Constant, space, {"speed": 7.5, "gear": 2.0})
    assert matchfit.evaluate(train("ppo", make_env, tmp_path, steps=1), make_env, 2)["mean_return"] == 50


def test_evaluation_uses_the_runs_settings_however_the_task_is_named(tmp_path, caplog):
    def make_env(**settings):
        return gymnasium.make("Pendulum-v1", **settings)

    names = ["Pendulum-v1", "gymnasium:Pendulum-v1", make_env]
    for index, trained_name in enumerate(names):
        path = train("ppo", trained_name, tmp_path / str(index), steps=1, settings={"env.max_episode_steps": 20})
        for name in names:
            result = matchfit.evaluate(path, name, 2)
            assert (result["mean_steps"], result["env_settings"]) == (20, {"max_episode_steps": 20})
    assert "max_episode_steps=20" in run_cli("evaluate", path, "--env", names[0], "--episodes", 1).stdout
    assert not caplog.text
    assert matchfit.evaluate(path, lambda: make_env(max_episode_steps=7), 2)["mean_steps"] == 7
    assert "do not apply" in caplog.text


@pytest.mark.parametrize("logs_episodes", [False, True])
def test_reported_return_is_unnormalized_under_reward_normalization(logs_episodes, tmp_path):
    def make_env():
        env = wrappers.RecordEpisodeStatistics(Countdown()) if logs_episodes else Countdown()
        return wrappers.TransformReward(wrappers.NormalizeReward(env), lambda reward: np.clip(reward, -10, 10))

    row = read_metrics(train("ppo", make_env, tmp_path, steps=1))[-1]
    assert row["eval/mean_reward"] == row["rollout/ep_rew_mean"] == 5
    assert matchfit.evaluate(tmp_path, make_env, 3)["mean_return"] == 5


def test_running_observation_statistics_are_refused_by_name(tmp_path):
    with pytest.raises(MatchfitError, match="wrapper NormalizeObservation"):
        train("ppo", lambda: wrappers.NormalizeReward(wrappers.NormalizeObservation(Countdown())), tmp_path, steps=1)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("algorithm", "steps"), [("hppo", 150_000), pytest.param("mpdqn", 40_000, marks=pytest.mark.long)]
)
def test_a_task_that_observes_its_time_limit_is_learned(algorithm, steps, tmp_path):
    train(algorithm, Approach, tmp_path, steps=steps, settings={"schedule_steps": steps})
    assert read_metrics(tmp_path)[-1]["eval/success_rate"] > 0.9


@pytest.mark.slow
def test_a_map_on_which_the_agent_must_wait_is_solved(tmp_path):
    train("arppo", Gate, tmp_path, steps=200_000, callback=lambda row: row["eval/success_rate"] < 1)
    assert matchfit.evaluate(tmp_path, Gate, 4)["success_rate"] == 1


@pytest.mark.slow
@pytest.mark.parametrize("licenses", [1, 3])
def test_a_simulator_with_few_licenses_trains_and_evaluates(licenses, tmp_path):
    make_env = partial(Exclusive, tmp_path, licenses)
    path = train("ppo", make_env, tmp_path / "run", steps=1000, settings={"envs": licenses, "eval_gap": 200})
    assert sum("eval/episodes" in row for row in read_metrics(path)) > 2
    assert matchfit.evaluate(path, make_env, 40)["mean_return"] == 5


def is_running(pid):
    return psutil.pid_exists(pid) and psutil.Process(pid).status() != psutil.STATUS_ZOMBIE


@pytest.mark.slow
@pytest.mark.parametrize(
    ("settings", "signals"),
    [
        ({}, [signal.SIGINT, signal.SIGTERM]),
        ({"holds_gil": True}, [signal.SIGINT, signal.SIGINT]),
        ({"holds_gil": True, "step_seconds": 0.001}, [signal.SIGTERM, signal.SIGTERM]),
        ({"holds_gil": True, "step_seconds": 0.001}, [signal.SIGKILL]),
    ],
    ids=["python", "native", "workers", "killed"],
)
def test_a_hanging_environment_can_be_stopped_and_leaves_no_process(settings, signals, tmp_path):
    trigger = tmp_path / "trigger"
    flags = [f"--set=env.{name}={value}" for name, value in (settings | {"trigger": trigger}).items()]
    command = "train", "ppo", "--env", "field_tasks:Hanging-v0", "--out", tmp_path / "run", "--set", "envs=2", *flags
    with BackgroundCommand(*command, **IN_TESTS) as trainer:
        wait_until((tmp_path / "run/last.safetensors").exists)
        trigger.touch()
        wait_until(lambda: list(tmp_path.glob("trigger.*")))
        pids = [child.pid for child in psutil.Process(trainer.pid).children(recursive=True)]
        try:
            for number in signals:
                trainer.send_signal(number)
                time.sleep(0.3)
            trainer.wait(15)
            wait_until(lambda: not any(map(is_running, pids)), 15)
        finally:
            for pid in filter(is_running, pids):
                os.kill(pid, signal.SIGKILL)
    assert read_checkpoint(tmp_path / "run/last.safetensors")[1]["network"]


@pytest.mark.parametrize(
    "methods",
    [
        {"reset": lambda self: np.zeros(1)},
        {"reset": lambda self, **_: np.zeros(2)},
        {"step": lambda self, action: (np.zeros(1), 0.0, False, {})},
    ],
)
def test_old_gym_api_is_rejected_with_its_cause(methods, tmp_path):
    with pytest.raises(MatchfitError, match="old Gym API"):
        train("ppo", type("Old", (Countdown,), methods), tmp_path)


def test_gym_package_environment_is_rejected_with_its_cause(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "gym.envs.registration", types.SimpleNamespace(registry={"Legacy-v0": None}))
    for env in (type("Env", (), {"__module__": "gym.core"}), "Legacy-v0"):
        with pytest.raises(MatchfitError, match="old Gym API"):
            train("ppo", env, tmp_path)


@pytest.fixture(scope="module")
def countdown_agent(tmp_path_factory):
    return train("ppo", Countdown, tmp_path_factory.mktemp("run"), steps=1)


@pytest.mark.slow
@pytest.mark.parametrize(("fault", "source_line"), [("file", 'level.txt").read_text()'), ("assertion", "assert fault")])
def test_an_error_inside_the_environment_shows_its_traceback(fault, source_line, countdown_agent):
    result = run_cli_unchecked(
        "evaluate", countdown_agent, "--env", "field_tasks:Faulty-v0", "--set", f"fault={fault}", **IN_TESTS
    )
    assert result.returncode == 1 and "field_tasks.py" in result.stderr and source_line in result.stderr


def test_json_output_is_not_mixed_with_what_the_environment_prints(countdown_agent):
    flags = "--env", "field_tasks:Faulty-v0", "--set", "fault=print", "--episodes", 1, "--json"
    result = run_cli("evaluate", countdown_agent, *flags, **IN_TESTS)
    assert json.loads(result.stdout)["mean_return"] == 5
    assert "Python output" in result.stderr and "buffered C output" in result.stderr


@pytest.mark.slow
def test_a_nested_environment_setting_changes_one_entry_of_its_table(tmp_path):
    env = "field_tasks:Configured-v0"
    run_cli(
        "train", "ppo", "--env", env, "--set", "env.config.duration=10", "--steps", "1e1", "--out", tmp_path, **IN_TESTS
    )
    assert matchfit.evaluate(tmp_path, env, 1)["mean_steps"] == 11
    assert matchfit.evaluate(tmp_path, env, 1, settings={"env.config.overtime": 5})["mean_steps"] == 15


def test_the_logged_return_is_the_mean_of_the_last_episodes_to_end(tmp_path):
    lengths = iter([3, 1000, *[4] * 1000])
    train("ppo", lambda: Countdown(next(lengths)), tmp_path, steps=1)
    assert read_metrics(tmp_path)[-1]["rollout/ep_rew_mean"] == 4
