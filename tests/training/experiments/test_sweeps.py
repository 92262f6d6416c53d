import os
import secrets
import signal
import subprocess
import sys
import tempfile
from contextlib import suppress
from functools import partial
from pathlib import Path

import psutil
import pytest

from helpers import ROOT, BackgroundCommand, find_free_port, run_cli, wait_until
from matchfit import MatchfitError
from matchfit_train.experiments.sweeps.plan import read_plan
from matchfit_train.run.directory import is_finished

PLAN = """algorithms = ["hppo"]
envs = ["matchfit/HFO-EmptyGoal-v0"]
seeds = [0, 1]
steps = 200_000
[set]
eval_episodes = 8
"""
QUICK_PLAN = 'algorithms = ["ppo"]\nenvs = ["CartPole-v1"]\nseeds = [0, 1]\nsteps = 16_000\n[set]\neval_episodes = 2\n'


def write_plan(tmp_path, text):
    (path := tmp_path / "plan.toml").write_text(text)
    return path


def get_finished_flags(plan, output_directory):
    return [is_finished(output_directory / job.name, job.config, job.stop_criteria) for job in read_plan(plan)]


@pytest.mark.parametrize("path", sorted((ROOT / "experiments").glob("*.toml")), ids=lambda path: path.stem)
def test_the_experiments_give_their_runs_equal_budgets(path):
    assert len({job.stop_criteria for job in read_plan(path)}) == 1


def test_plan_is_the_cartesian_product_of_its_lists(tmp_path):
    jobs = read_plan(write_plan(tmp_path, PLAN + "[vary]\ngamma = [0.9, 0.99]\nenv.frames_per_trial = [50, 60, 70]"))
    combinations = {
        (job.config.seed, job.config.settings["gamma"], job.config.env_settings["frames_per_trial"]) for job in jobs
    }
    assert len(combinations) == len({job.name for job in jobs}) == 12


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (PLAN.replace("seeds", "seed"), "did you mean 'seeds'"),
        (PLAN.replace("[0, 1]", "[1, 1]"), "list each value once"),
        (PLAN + "[vary]\ngamma = [0.9, 2]", "gamma cannot be 2"),
        (PLAN + f"[vary]\nbatch = {list(range(1, 6000))}", "at most 10000"),
    ],
    ids=range(4),
)
def test_invalid_plan_is_rejected_before_any_run_starts(text, message, tmp_path):
    with pytest.raises(MatchfitError, match=message):
        read_plan(write_plan(tmp_path, text))


def test_shared_setting_applies_only_to_the_runs_that_support_it(tmp_path):
    plan = 'algorithms = ["ppo", "rppo"]\nenvs = ["CartPole-v1"]\n[set]\nlstm_size = 32\n'
    assert [job.config.settings.get("lstm_size") for job in read_plan(write_plan(tmp_path, plan))] == [None, 32]
    with pytest.raises(MatchfitError, match="no setting 'salience'"):
        read_plan(write_plan(tmp_path, plan + "salience = 2"))


@pytest.mark.slow
def test_sweep_isolates_a_killed_worker_and_resumes_after_being_killed(tmp_path):
    plan, output_directory = write_plan(tmp_path, QUICK_PLAN), tmp_path / "out"
    sweep = "sweep", plan, "--out", output_directory, "--workers", 1

    def find_worker(process):
        return next(
            (child for child in psutil.Process(process.pid).children() if "spawn_main" in str(child.cmdline())), None
        )

    with BackgroundCommand(*sweep) as first:
        wait_until(lambda: list(output_directory.glob("*/last.safetensors")), 120)
        find_worker(first).kill()
        assert first.wait_for_exit() == 1
    assert "1 of 2 runs failed" in first.text and get_finished_flags(plan, output_directory) == [False, True]
    with BackgroundCommand(*sweep) as second:
        orphan = wait_until(lambda: find_worker(second))
        second.kill()
    wait_until(lambda: not orphan.is_running() or orphan.status() == "zombie")
    run_cli(*sweep)
    assert get_finished_flags(plan, output_directory) == [True, True]
    assert "0 of 2 runs are still to do" in run_cli(*sweep).stderr


def test_a_table_of_environment_settings_reaches_the_environment(tmp_path):
    plan = """algorithms = ["ppo"]
envs = ["field_tasks:Configured-v0"]
steps = 1e3
[set]
env.config = {duration = 10}
[vary]
env.config.overtime = [1, 2]
"""
    tables = [job.config.env_settings["config"] for job in read_plan(write_plan(tmp_path, plan))]
    assert tables == [{"duration": 10, "overtime": 1}, {"duration": 10, "overtime": 2}]


def kill_tree(process):
    with suppress(psutil.NoSuchProcess):
        for member in [*(parent := psutil.Process(process.pid)).children(True), parent]:
            with suppress(psutil.NoSuchProcess):
                member.kill()
    process.wait()


@pytest.mark.slow
@pytest.mark.long
def test_a_sweep_on_ray_reserves_gpus_survives_a_node_and_resumes_after_ctrl_c(tmp_path):
    plan, output_directory, port = write_plan(tmp_path, QUICK_PLAN), tmp_path / "out", find_free_port()
    address, ray_environ = f"127.0.0.1:{port}", {"RAY_USAGE_STATS_ENABLED": "0"}
    ray_environ |= {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(32)}
    # Otherwise Ray replaces 127.0.0.1 with the machine's address, and listens on every interface.
    ray_environ |= {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
    ray_environ |= {"RAY_health_check_period_ms": "500", "RAY_health_check_initial_delay_ms": "0"}
    start_command = [
        Path(sys.executable).with_name("ray"),
        "start",
        "--block",
        "--num-cpus=1",
        "--node-ip-address=127.0.0.1",
    ]
    start_command += ["--object-store-memory=100000000", "--min-worker-port=0", "--max-worker-port=0", "--num-gpus=1"]
    with tempfile.TemporaryDirectory() as head_directory:  # Unix socket paths have a length limit.
        head_flags = "--head", f"--port={port}", "--include-dashboard=false", f"--temp-dir={head_directory}"
        nodes = [subprocess.Popen([*start_command, *head_flags], env=os.environ | ray_environ)]
        try:
            wait_until(lambda: list(Path(head_directory).glob("session_latest/sockets/raylet")))
            (node_directory := tmp_path / "second node").mkdir()
            assert {"127.0.0.1"} == {
                connection.laddr.ip.removeprefix("::ffff:")
                for process in psutil.Process(nodes[0].pid).children(True)
                for connection in process.net_connections()
                if connection.status == psutil.CONN_LISTEN
            }
            # A second node needs that variable to be 1, so it names the head by an address that Ray does not replace.
            node_environ = {"TMPDIR": str(node_directory), "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "1"}
            node_command = [*start_command, f"--address=[::ffff:127.0.0.1]:{port}"]
            nodes.append(subprocess.Popen(node_command, env=os.environ | ray_environ | node_environ))
            wait_until(lambda: len(list(Path(head_directory).glob("session_latest/sockets/raylet*"))) == 2)
            with BackgroundCommand(
                "sweep", plan, "--out", output_directory, "--ray-address", address, env=ray_environ
            ) as sweep:
                wait_until(lambda: list(node_directory.glob("*/*/last.safetensors")), 120)
                kill_tree(nodes[1])
                assert sweep.wait_for_exit(200) == 0, sweep.text
            assert get_finished_flags(plan, output_directory) == [True, True]

            plan = write_plan(tmp_path, QUICK_PLAN.replace("16_000", "1e9").replace("[0, 1]", "[2]"))
            with BackgroundCommand(
                "sweep", plan, "--out", output_directory, "--ray-address", address, "--device=auto", env=ray_environ
            ) as sweep:
                wait_until(lambda: list(output_directory.glob("*seed=2/last.safetensors")), 120)
                get_ray_status = partial(subprocess.check_output, [start_command[0], "status", f"--address={address}"])
                wait_until(lambda: b"1.0/1.0 GPU" in get_ray_status(env=os.environ | ray_environ), 30)
                sweep.send_signal(signal.SIGINT)
                assert sweep.wait_for_exit() == 130
        finally:
            for node in reversed(nodes):
                kill_tree(node)
