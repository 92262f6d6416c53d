"""Run directories: their contents, resuming, and recovery from crashes and I/O errors."""

import json
import os
import pickle
import random
import resource
import shutil
import signal
import sys
import time

import numpy as np
import psutil
import pytest
import safetensors.numpy
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import matchfit
from helpers import ROOT, BackgroundCommand, get_cli_error, run_cli, run_cli_json, run_cli_unchecked, wait_until
from matchfit import MatchfitError
from matchfit.policy import runs
from matchfit_train import train
from matchfit_train.export.agent import export_run
from matchfit_train.run.checkpoints import read_checkpoint, write_checkpoint
from matchfit_train.run.metrics import read_metrics

TRAIN = "train", "hppo", "--env", "matchfit/HFO-EmptyGoal-v0", "--set", "eval_episodes=32", "--set", "envs=64"
STEPS = 20_480

pytestmark = pytest.mark.slow


def get_train_error(run_directory, **options):
    """Return the one-line error that `train` raises. It runs in this process, which has already imported torch."""
    with pytest.raises(MatchfitError) as raised:
        train("hppo", TRAIN[3], run_directory, **options)
    (line,) = str(raised.value).splitlines()
    return line


def read_files(run_directory):
    return {path.name: path.read_bytes() for path in run_directory.iterdir() if path.name != ".lock"}


def read_scalars(run_directory, tag):
    """Return the (step, value) pairs of a TensorBoard scalar, from all event files."""
    events = EventAccumulator(str(run_directory), purge_orphaned_data=False).Reload()
    return {(event.step, event.value) for event in events.Scalars(tag)}


def read_step_count(run_directory):
    return runs.read_checkpoint_header(run_directory / "last.safetensors")["steps"]


def read_weights(run_directory, checkpoint="last"):
    tensors = safetensors.numpy.load_file(run_directory / f"{checkpoint}.safetensors")
    return np.concatenate([tensors[name].ravel() for name in sorted(tensors) if name.startswith("network")])


@pytest.fixture(scope="session")
def original_run(tmp_path_factory):
    run_directory = tmp_path_factory.mktemp("runs") / "été 1"
    run_cli(*TRAIN, "--out", run_directory, "--steps", STEPS)
    return run_directory


@pytest.fixture
def run_directory(original_run, tmp_path):
    return shutil.copytree(original_run, tmp_path / original_run.name)


def test_a_run_holds_its_settings_metrics_and_an_agent_that_exports(run_directory, tmp_path):
    record = json.loads((run_directory / "run.json").read_text())
    assert (record["settings"]["envs"], record["format"]) == (64, 3) and "torch" in record["versions"]
    curve = EventAccumulator(str(run_directory)).Reload().Scalars("train/value_loss")
    assert (
        curve[-1].step
        == read_metrics(run_directory)[-1]["step"]
        == run_cli_json("inspect", run_directory)["steps"]
        == STEPS
    )
    run_cli("export", run_directory, "-o", exported := tmp_path / "new directory" / "é.onnx")
    run_result, export_result = (
        run_cli_json("evaluate", policy, "--episodes", 20) | {"policy": ""} for policy in (run_directory, exported)
    )
    assert run_result == export_result


def test_a_run_is_never_overwritten(run_directory, tmp_path):
    before = read_files(run_directory)
    assert "already holds a run" in get_cli_error(*TRAIN, "--out", run_directory)
    assert "gamma" in get_train_error(run_directory, resume=True, settings={"gamma": 0.5})
    assert "is not empty" in get_train_error(tmp_path, resume=True)
    run_cli(*TRAIN, "--out", run_directory, "--resume", "--steps", STEPS)
    assert read_files(run_directory) == before


def test_a_run_resumes_with_another_number_of_threads(run_directory):
    train("hppo", TRAIN[3], run_directory, resume=True, steps=2 * STEPS, settings={"threads": 3})
    assert (read_step_count(run_directory), runs.read_run(run_directory)["settings"]["threads"]) == (2 * STEPS, 3)


def test_run_without_its_last_checkpoint_is_not_restarted(run_directory, tmp_path):
    (run_directory / "last.safetensors").unlink()
    before = read_files(run_directory)
    assert "--init-from" in get_train_error(run_directory, resume=True, steps=2 * STEPS)
    assert train("hppo", TRAIN[3], run_directory, resume=True, steps=STEPS) == run_directory
    train(
        "hppo", TRAIN[3], tmp_path / "child", init_from=run_directory, steps=1, settings={"eval_episodes": 1, "envs": 4}
    )
    assert read_files(run_directory) == before
    assert runs.read_run(tmp_path / "child")["origin"]["steps"] == STEPS


@pytest.mark.parametrize("deleted_name", ["best.safetensors", "best.onnx", "metrics.csv"])
def test_resumed_run_keeps_its_best_agent_if_one_file_is_deleted(deleted_name, tmp_path):
    """The run resumes with a zeroed output layer and a learning rate of zero, so it cannot match its best agent."""
    train("ppo", "CartPole-v1", tmp_path, steps=10_000, settings={"final_rate_share": 0, "schedule_steps": 10_000})
    before, logged_returns = read_files(tmp_path), read_scalars(tmp_path, "eval/mean_reward")
    header, state = read_checkpoint(tmp_path / "last.safetensors")
    state["network"]["actor.4.weight"].zero_()
    write_checkpoint(tmp_path / "last.safetensors", header, state)
    (tmp_path / deleted_name).unlink()
    train("ppo", "CartPole-v1", tmp_path, steps=12_000, resume=True)
    assert read_metrics(tmp_path)[-1]["eval/mean_reward"] < 20
    assert read_files(tmp_path)["best.onnx"] == before["best.onnx"]
    assert set() < logged_returns < read_scalars(tmp_path, "eval/mean_reward")


def test_output_overwrites_only_a_previous_output_of_the_same_type(run_directory, original_run, tmp_path):
    other_run = shutil.copytree(original_run, tmp_path / "other")
    for name in ("notes.html", "cat.gif", "foreign.onnx"):
        (tmp_path / name).write_text("user data")
    (tmp_path / "link.onnx").symlink_to(other_run / "best.onnx")
    for name in ("other/best.onnx", "link.onnx", "foreign.onnx"):
        with pytest.raises(MatchfitError, match="another name"):
            export_run(run_directory, tmp_path / name, "last")
    for name in ("notes.html", "cat.gif"):
        with pytest.raises(MatchfitError, match="not a replay"):
            matchfit.evaluate(run_directory, episodes=1, replay=tmp_path / name)
    assert read_files(other_run) == read_files(original_run)
    assert {(tmp_path / name).read_text() for name in ("notes.html", "cat.gif", "foreign.onnx")} == {"user data"}
    for seed in (0, 1):
        export_run(run_directory, tmp_path / "again.onnx")
        for name in ("again.html", "again.gif"):
            matchfit.evaluate(
                run_directory, episodes=1, seed=seed, replay=tmp_path / name, settings={"frames_per_trial": 5}
            )


@pytest.mark.long
def test_kills_at_random_times_do_not_change_the_trained_weights(run_directory, tmp_path):
    flags, rng = ("--resume",), random.Random(0)
    for signal_number in (signal.SIGKILL, signal.SIGINT, signal.SIGKILL):
        saved_steps, mtime = read_step_count(run_directory), (run_directory / "last.safetensors").stat().st_mtime_ns
        with BackgroundCommand(*TRAIN, "--out", run_directory, *flags) as trainer:
            wait_until(lambda: (run_directory / "last.safetensors").stat().st_mtime_ns != mtime, 120)  # noqa: B023
            if signal_number == signal.SIGINT:
                time.sleep(0.3)
                assert "another process" in get_cli_error(
                    *TRAIN, "--out", run_directory, *flags, preexec_fn=make_stop_callback(trainer)
                )
                trainer.send_signal(signal.SIGCONT)
            time.sleep(rng.uniform(0.2, 0.8))
            trainer.send_signal(signal_number)
            assert trainer.wait_for_exit() == (-9 if signal_number == signal.SIGKILL else 130)
        assert read_step_count(run_directory) >= saved_steps + (signal_number != signal.SIGKILL)
    total_steps = read_step_count(run_directory) + 1
    for directory in (run_directory, tmp_path / "uninterrupted"):
        train("hppo", TRAIN[3], directory, resume=True, steps=total_steps, settings={"eval_episodes": 32, "envs": 64})
    np.testing.assert_array_equal(read_weights(run_directory), read_weights(tmp_path / "uninterrupted"))
    logged_steps = [row["step"] for row in read_metrics(run_directory)]
    assert logged_steps == sorted(logged_steps)


def make_stop_callback(process):
    return lambda: process.send_signal(signal.SIGSTOP)


def test_full_disk_gives_a_one_line_error_and_loses_no_data(run_directory, tmp_path):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))

    before = read_files(run_directory)
    exported = shutil.copy(run_directory / "best.onnx", tmp_path / "agent.onnx")
    assert "File too large" in get_cli_error(*TRAIN, "--out", run_directory, "--resume", preexec_fn=limit_file_size)
    assert "agent.onnx: File too large" in get_cli_error(
        "export", run_directory, "-o", exported, preexec_fn=limit_file_size
    )
    assert (read_files(run_directory), exported.read_bytes()) == (before, before["best.onnx"])


def test_an_export_that_is_killed_as_it_writes_leaves_the_old_file(run_directory, tmp_path):
    exported = shutil.copy(old_export := ROOT / "tests/data/agent-format-1.onnx", tmp_path / "agent.onnx")
    (tmp_path / "sitecustomize.py").write_text("import os\nos.fsync = lambda _: os.kill(os.getpid(), 9)")
    environ = {"PYTHONPATH": os.pathsep.join([str(tmp_path), *sys.path])}
    assert run_cli_unchecked("export", run_directory, "-o", exported, env=environ).returncode == -9
    assert exported.read_bytes() == old_export.read_bytes()


def test_non_finite_loss_stops_the_run_at_a_finite_checkpoint(tmp_path):
    assert "no longer finite" in get_cli_error(
        *TRAIN, "--out", tmp_path, "--set", "rate=1e30", "--set", "max_grad_norm=1e30"
    )
    assert np.isfinite(read_weights(tmp_path)).all()


@pytest.mark.parametrize("damage", ["truncated", "pickle", "foreign", "future"])
def test_invalid_checkpoint_gives_a_one_line_error_and_is_not_modified(run_directory, damage):
    last = run_directory / "last.safetensors"
    valid, foreign = last.read_bytes(), safetensors.numpy.save({"w": np.ones(2)})
    future = valid.replace(rb"\"format\": 3", rb"\"format\": 9")
    last.write_bytes(
        {"truncated": valid[:-100], "pickle": pickle.dumps({}), "foreign": foreign, "future": future}[damage]
    )
    before = read_files(run_directory)
    line = get_train_error(run_directory, resume=True, steps=STEPS + 1)
    assert "last.safetensors" in line and ("upgrade matchfit" if damage == "future" else "damaged") in line
    assert read_files(run_directory) == before


@pytest.mark.long
def test_fine_tuning_against_servers_starts_from_the_run_and_cleans_up(run_directory, tmp_path):
    flags = (
        "--init-from",
        run_directory,
        "--servers",
        2,
        "--steps",
        2000,
        "--set",
        "rate=1e-6",
        "--out",
        tmp_path / "tuned",
    )
    with BackgroundCommand(*TRAIN, *flags) as trainer:
        servers = wait_until(lambda: len(children := psutil.Process(trainer.pid).children(True)) >= 4 and children)
        assert trainer.wait_for_exit() == 0, trainer.text
    assert not [server for server in servers if server.is_running() and server.status() != "zombie"]
    assert 0 < abs(read_weights(tmp_path / "tuned") - read_weights(run_directory, "best")).max() < 1e-4
    assert run_cli_json("inspect", tmp_path / "tuned")["metadata"]["origin"]["steps"] == STEPS


def test_a_server_that_dies_in_training_leaves_the_checkpoint(tmp_path):
    with BackgroundCommand(*TRAIN, "--servers", 1, "--out", tmp_path) as trainer:
        wait_until((tmp_path / "last.safetensors").exists)
        psutil.Process(trainer.pid).children(True)[-1].kill()
        assert trainer.wait_for_exit() == 1
    assert "stopped answering" in trainer.text.splitlines()[-1]
    assert np.isfinite(read_weights(tmp_path)).all()


@pytest.mark.long
def test_custom_map_example_trains_on_the_batched_engine(tmp_path):
    env_flags, options = ("--env", "lava_room:LavaRoom-v0"), {"cwd": ROOT / "docs/examples"}
    settings = "--set", "envs=16", "--set", "eval_episodes=8"
    run_cli("train", "arppo", *env_flags, *settings, "--steps", 2000, "--out", tmp_path, **options)
    assert run_cli_json("evaluate", tmp_path, *env_flags, "--episodes", 4, **options)["source"] == "batched engine"
