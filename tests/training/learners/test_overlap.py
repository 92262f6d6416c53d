"""The `overlap` setting: updates in a second process, concurrent with collection."""

import os
import subprocess
import sys
from dataclasses import replace

import psutil
import pytest
import torch

from learning import make_trainer
from matchfit_train.algorithms import ALGORITHMS
from matchfit_train.learners.on_policy import OnPolicyLearner
from matchfit_train.run.checkpoints import read_checkpoint, write_checkpoint

pytestmark = pytest.mark.skipif(sys.platform != "linux" or psutil.cpu_count() < 2, reason="needs Linux and two cores")

SMALL_SETTINGS = {"envs": 8, "rollout": 16, "batch": 64, "epochs": 2, "overlap": True}
TASKS = [("rppo", "Pendulum-v1"), ("arppo", "BabyAI-GoToLocal-v0"), ("hppo", "matchfit/HFO-Keeper-v0")]


def get_child_processes():
    return set(psutil.Process().children())


def run_iterations(trainer, iteration_count):
    metrics = [trainer.run_iteration() for _ in range(iteration_count)]
    return {
        "metrics": metrics[-1],
        "network": trainer.network.state_dict(),
        "adam": trainer.learner.optimizer.state_dict(),
    }


def assert_same(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


@pytest.mark.slow
@pytest.mark.parametrize("task", TASKS, ids=str)
def test_results_are_identical_on_one_and_two_cores(task, caplog):
    initial_children, cores = get_child_processes(), os.sched_getaffinity(0)
    with make_trainer(*task, **SMALL_SETTINGS) as trainer:
        two_core_result = run_iterations(trainer, 6)
        assert len(get_child_processes() - initial_children) == 1 and not caplog.records
    assert not get_child_processes() - initial_children
    os.sched_setaffinity(0, [min(cores)])
    try:
        assert_same(run_iterations(make_trainer(*task, **SMALL_SETTINGS), 6), two_core_result)
    finally:
        os.sched_setaffinity(0, cores)
    assert not get_child_processes() - initial_children and two_core_result["adam"]["steps"] >= 16


def test_checkpoint_contains_the_pending_rollout(tmp_path):
    task = ("arppo", "matchfit/FourRooms-v1")
    with make_trainer(*task, **SMALL_SETTINGS) as trainer:
        run_iterations(trainer, 3)
        write_checkpoint(tmp_path / "last", {"steps": 0, "recipe": {}}, trainer.state_dict())
        expected = run_iterations(trainer, 2)
    with make_trainer(*task, **SMALL_SETTINGS) as resumed:
        resumed.load_state_dict(read_checkpoint(tmp_path / "last")[1])
        assert_same(run_iterations(resumed, 2), expected)


@pytest.mark.slow
def test_results_are_unchanged_when_the_learner_process_is_killed(caplog):
    with make_trainer(*TASKS[0], **SMALL_SETTINGS) as trainer:
        expected = run_iterations(trainer, 6)
    initial_children = get_child_processes()
    with make_trainer(*TASKS[0], **SMALL_SETTINGS) as trainer:
        run_iterations(trainer, 4)
        (learner_process,) = get_child_processes() - initial_children
        learner_process.kill()
        assert_same(run_iterations(trainer, 2), expected)
    assert "continue in this one" in caplog.text


@pytest.mark.slow
def test_learner_process_has_no_run_file_open_and_exits_with_its_parent(tmp_path):
    command = ["-m", "matchfit", "train", "ppo", "--env", "Pendulum-v1", "--out", tmp_path, "--set", "overlap=true"]
    with subprocess.Popen([sys.executable, *command], stderr=subprocess.PIPE) as run:
        run.stderr.readline()  # Wait for the first evaluation.
        (learner_process,) = psutil.Process(run.pid).children()
        files = [file.path for file in learner_process.open_files()]
        run.kill()
        run.communicate(timeout=10)  # This returns only when both processes have closed the pipe.
    assert not [path for path in files if path.startswith(str(tmp_path))]


def test_attributes_that_a_subclass_changes_during_updates_persist(monkeypatch):
    class CountingLearner(OnPolicyLearner):
        calls = 0

        def objective(self, log_ratio, advantages):
            self.calls += 1
            return super().objective(log_ratio, advantages)

    monkeypatch.setitem(ALGORITHMS, "ppo", replace(ALGORITHMS["ppo"], learner=CountingLearner))
    with make_trainer("ppo", "CartPole-v1", **SMALL_SETTINGS) as trainer:
        steps = run_iterations(trainer, 4)["adam"]["steps"]
    assert trainer.learner.calls == steps > 0


@pytest.mark.slow
def test_learning_rate_adapts_to_target_kl():
    def measure_late_kl(target_kl):
        with make_trainer("ppo", "Pendulum-v1", **SMALL_SETTINGS, rate=0.01, target_kl=target_kl) as trainer:
            return torch.tensor([trainer.run_iteration().get("train/approx_kl", 0) for _ in range(50)][25:]).median()

    assert 0.001 < measure_late_kl(0.005) < 0.01 < measure_late_kl(0)
