"""The images, run for real. `make test-images` builds them first; IMAGES lists the targets."""

import json
import os
import re
import shutil
import socket
import subprocess
from urllib.request import Request, urlopen

import pytest

from containers import CPU, DOCKER, ENGINE, LOCKED_DOWN, RUN, get_output, run_container
from helpers import ROOT, find_free_port, get_cli_error, run_cli_json
from matchfit.policy.loader import shipped_agents

pytestmark = pytest.mark.images
IMAGES = os.environ.get("IMAGES", "cpu").split()


def requires_image(target):
    return pytest.mark.skipif(target not in IMAGES, reason=f"IMAGES does not list {target}")


def run_shell(image, script):
    return get_output(*RUN, *LOCKED_DOWN, "--entrypoint=sh", image, "-ec", script)


def test_with_no_arguments_it_plays_a_match_read_only_and_offline():
    assert "100 episodes\n  success   9" in get_output(*RUN, *LOCKED_DOWN, CPU).replace("100.0%", "99")


def test_it_is_small_labelled_and_not_root():
    (image,) = json.loads(get_output(*ENGINE, "image", "inspect", CPU))
    assert image["Size"] <= 800e6
    assert len(image["Config"]["Labels"]["org.opencontainers.image.revision"]) == 40
    assert run_shell(
        CPU, "id -u; command -v gcc cc || ls -d /opt/matchfit/lib/*/*/torch 2>/dev/null || true"
    ).split() == ["10001"]


@pytest.mark.parametrize("target", IMAGES)
def test_it_has_one_onnx_runtime_and_compiles_nothing(target):
    assert len(run_shell(f"matchfit:{target}", "ls -d /opt/matchfit/lib/*/*/onnxruntime*.dist-info").split()) == 1
    for command in ("play pddpg-keeper", "evaluate hppo-empty-goal", "evaluate arppo-four-rooms"):
        log = get_output(
            *RUN, *LOCKED_DOWN, "-e", "NUMBA_DEBUG_CACHE=1", f"matchfit:{target}", *command.split(), "--episodes=2"
        )
        assert "data loaded" in log and "saved" not in log


def test_a_mounted_agent_is_served_through_a_published_port_with_a_token(tmp_path):
    agent, port, token = (
        shutil.copy(shipped_agents()["arppo-memory"], tmp_path),
        find_free_port(),
        {"MATCHFIT_TOKEN": "t"},
    )
    flags = "-p", f"127.0.0.1:{port}:50051", "-v", f"{agent}:/mine.onnx:ro", "-e", "MATCHFIT_TOKEN=t"
    evaluate = "evaluate", f"grpc://127.0.0.1:{port}/mine", "--episodes", 20
    flags += "-p", f"127.0.0.1:{(http_port := find_free_port())}:8000"
    serve = "serve", "/mine.onnx", "--http-port=8000", "--trusted-network"
    with run_container(*flags, CPU, *serve, ready_text="Serving at") as name:
        described = Request(f"http://127.0.0.1:{http_port}/v2/models/mine", headers={"Authorization": "Bearer t"})
        assert json.load(urlopen(described))["name"] == "mine"
        assert run_cli_json(*evaluate, env=token)["success_rate"] > 0.8
        assert "token" in get_cli_error(*evaluate)
        get_output(*ENGINE, "exec", name, "matchfit", "doctor", "--probe", "127.0.0.1:50051")
    assert "--no-auth" in subprocess.run([*RUN, *LOCKED_DOWN, CPU, "serve"], capture_output=True, text=True).stderr


def test_the_hfo_server_is_reached_through_a_published_port():
    port = find_free_port(socket.SOCK_DGRAM)
    server = "hfo-server", "--offense-agents=1", "--fullstate"
    with run_container("-p", f"127.0.0.1:{port}:6000/udp", CPU, *server, ready_text="Waiting for player") as name:
        get_output(*ENGINE, "exec", name, "matchfit", "doctor", "--probe-hfo", 6000)
        assert run_cli_json("play", "hppo-empty-goal", "--port", port, "--episodes", 10)["success_rate"] >= 0.9


def test_a_match_stops_cleanly_on_sigterm():
    endless = "play", "hppo-keeper", "--episodes=1000000"
    with run_container("--network=none", "-e", "NUMBA_DEBUG_CACHE=1", CPU, *endless, ready_text="data loaded"):
        pass


@pytest.mark.skipif(not (DOCKER and shutil.which("docker-compose")), reason="needs Docker's daemon and docker-compose")
@pytest.mark.timeout(900)
def test_compose_plays_a_match_and_a_sequence_outlives_its_server(monkeypatch):
    def step_sequence(is_first):
        obs = {"name": "obs", "datatype": "UINT8", "shape": [1, 7, 7, 3], "data": [1] * 147}
        body = {"inputs": [obs], "parameters": {"sequence_id": 1, "sequence_start": is_first}}
        url = f"http://127.0.0.1:{http_port}/v2/models/arppo-four-rooms/infer"
        reply = json.load(urlopen(Request(url, json.dumps(body).encode(), {"Authorization": "Bearer t/@"})))
        return reply["outputs"][1]["data"]

    ports = {"POLICY_PORT": find_free_port(), "HFO_PORT": find_free_port(socket.SOCK_DGRAM)}
    for name, value in (
        ports | {"HTTP_PORT": (http_port := find_free_port()), "MATCHFIT_TOKEN": "t/@", "TRIALS": 5}
    ).items():
        monkeypatch.setenv(name, str(value))
    compose = "docker-compose", "--file", ROOT / "docker/compose.yaml", "--project-name", f"matchfit-test-{os.getpid()}"
    try:
        log = get_output(*compose, "up", "player", "evaluator")
        assert re.search(r"player-1 .* 5 episodes", log) and re.search(r"evaluator-1 .* success", log), log
        expected = [step_sequence(is_first) for is_first in (True, False, True)][1]
        get_output(*compose, "up", "--wait", "--force-recreate", "--no-deps", "policies")
        assert step_sequence(False) == expected
    finally:
        get_output(*compose, "down")


@requires_image("cuda")
def test_the_cuda_image_has_every_library_but_the_driver_and_says_when_it_is_on_the_cpu():
    linked = run_shell("matchfit:cuda", "ldd /opt/matchfit/lib/*/*/onnxruntime/capi/libonnxruntime_providers_cuda.so")
    assert "libcublas" in linked
    assert {line.split()[0] for line in linked.splitlines() if "not found" in line} <= {"libcuda.so.1"}
    loaded = "from matchfit.policy.devices import find_missing_cuda_library as missing; print(missing())"
    assert run_shell("matchfit:cuda", f"python -c '{loaded}'").split()[-1] == "None"
    assert "Running on the CPU" in get_output(*RUN, *LOCKED_DOWN, "matchfit:cuda")


@requires_image("train")
def test_the_training_image_writes_runs_as_the_host_user(tmp_path):
    user = os.getuid() or 1234
    os.chown(tmp_path, user, -1)
    train = "train", "hppo", "--env", "matchfit/HFO-EmptyGoal-v0", "--steps", 50_000, "--out", "first"
    user_flags = ["--userns=keep-id"] * (ENGINE[0] == "podman" and os.getuid() > 0)
    get_output(*RUN, "--network=none", *user_flags, "--user", user, "-v", f"{tmp_path}:/runs", "matchfit:train", *train)
    assert {path.stat().st_uid for path in (tmp_path / "first").iterdir()} == {user}
    assert run_cli_json("inspect", tmp_path / "first")["steps"] >= 50_000


@requires_image("upstream")
def test_the_upstream_image_plays_upstreams_server_and_keeper():
    assert "Trials             : 100" in get_output(*RUN, "--network=none", "matchfit:upstream")
