"""Restarts, limits, ports, tokens and TLS."""

import signal
import time
from concurrent.futures import ThreadPoolExecutor
from urllib.error import HTTPError
from urllib.request import Request, urlopen

import numpy as np
import psutil
import pytest
import trustme

import matchfit
from helpers import find_free_port, get_cli_error, run_cli, run_cli_unchecked, start_policy_server, wait_until
from matchfit.errors import MatchfitError, RequestError
from matchfit.policy.devices import find_cuda_problem
from matchfit.policy.remote import MemoryLost
from models import save_adder
from runtime.serving.support import STEP, add_values, get_error_status, open_channel


@pytest.fixture
def model(tmp_path):
    return save_adder(tmp_path / "adder.onnx")


def test_after_a_restart_the_state_is_exact_or_an_error(model):
    with start_policy_server(model) as first:
        streaming, carrying = (matchfit.load(f"{first.url}/adder", carry=carry).start(2) for carry in (False, True))
        assert add_values(streaming, 1, 2) == add_values(carrying, 1, 2) == [1, 2]
    with start_policy_server(model, port=first.port):
        assert add_values(carrying, 1, 2) == [2, 4]
        for _ in range(2):
            with pytest.raises(MemoryLost):
                add_values(streaming, 1, 2)
        streaming.reset([True, False])
        assert add_values(streaming, 5, rows=[0]) == [5]
        with pytest.raises(MemoryLost):
            add_values(streaming, 5, rows=[1])


def test_a_stalled_server_times_out_and_no_step_is_applied_twice(model):
    with start_policy_server(model) as server:
        streaming, carrying = (
            matchfit.load(f"{server.url}/adder", carry=item, timeout=1).start() for item in (False, True)
        )
        assert add_values(streaming, 1) == add_values(carrying, 1) == [1]
        server.send_signal(signal.SIGSTOP)
        with pytest.raises(MemoryLost, match="did not answer in 1 s"):
            add_values(streaming, 1)
        assert get_error_status(lambda: add_values(carrying, 1)) == "DEADLINE_EXCEEDED"
        server.send_signal(signal.SIGCONT)
        assert add_values(carrying, 1) == [2]


def test_a_missing_server_is_one_line():
    assert "is unavailable" in get_cli_error("evaluate", f"grpc://127.0.0.1:{find_free_port()}/x")


def test_each_limit_has_its_status(model):
    with start_policy_server(model, "--max-memories", 10, "--max-queue", 4, "--idle-seconds", 1) as server:
        policy, carrying = (matchfit.load(f"{server.url}/adder", carry=carry) for carry in (False, True))
        assert get_error_status(lambda: add_values(policy.start(11), *range(11))) == "RESOURCE_EXHAUSTED"
        players = policy.start(5)
        assert get_error_status(lambda: add_values(players, *range(5))) == "RESOURCE_EXHAUSTED"
        assert add_values(players, 1, 2, rows=[4, 0]) == [1, 2]
        with pytest.raises(RequestError, match="exceeds 16777216 bytes") as caught:
            carrying.start(5_000_000).step(np.zeros((5_000_000, 1), np.float32))
        assert caught.value.status == "RESOURCE_EXHAUSTED"
        with open_channel(server.address) as channel:
            assert get_error_status(lambda: channel.unary_unary(STEP)(bytes(17 << 20), 30)) == "RESOURCE_EXHAUSTED"
        time.sleep(2)
        with pytest.raises(MemoryLost, match="idle for 1 s"):
            add_values(players, 1, rows=[4])


def test_calls_beyond_the_limit_are_refused(model):
    with start_policy_server(model, "--max-calls", 3) as server:
        policy = matchfit.load(f"{server.url}/adder")
        clients = [policy.start() for _ in range(8)]
        with ThreadPoolExecutor(1) as pool:
            errors = [pool.submit(add_values, players, 1).exception() for players in clients]
        assert errors[0] is None
        assert errors[-1].status == "RESOURCE_EXHAUSTED"


def test_by_default_it_listens_on_loopback_alone(server):
    processes = [psutil.Process(server.pid), *psutil.Process(server.pid).children()]
    sockets = [item for process in processes for item in process.net_connections() if item.status == "LISTEN"]
    assert {item.laddr.ip.removeprefix("::ffff:") for item in sockets} == {"127.0.0.1"}
    assert len({item.laddr.port for item in sockets}) == 3


def test_listening_beyond_loopback_needs_a_token(model):
    assert "MATCHFIT_TOKEN" in get_cli_error("serve", model, "--host", "0.0.0.0", env={"MATCHFIT_TOKEN": ""})


@pytest.mark.parametrize("flag", ["--port", "--http-port"])
def test_a_second_server_cannot_share_a_port(server, model, flag):
    port = server.port if flag == "--port" else server.rest.rpartition(":")[2]
    second = run_cli_unchecked("serve", model, "--port", 0, flag, port, "--workers", 2, timeout=60)
    assert second.returncode == 1
    assert "cannot listen" in second.stderr.splitlines()[-1]


def test_every_service_but_health_needs_the_token(model):
    with start_policy_server(model, "--metrics-port", 0, env={"MATCHFIT_TOKEN": "sesame"}) as server:
        url, metrics = f"{server.url}/adder", server.wait_for_output(r"http://\S+/metrics")[0]
        for token in (None, "sesam"):
            assert get_error_status(lambda: matchfit.load(url, token=token)) == "UNAUTHENTICATED"  # noqa: B023
        policy = matchfit.load(url, token="sesame")
        assert add_values(policy.start(), 2) == [2]
        with open_channel(server.address) as channel:
            for method in ("matchfit.v1.Policies/Play", "grpc.reflection.v1.ServerReflection/ServerReflectionInfo"):
                assert channel.stream_stream(f"/{method}")(iter([b""]), 30).code().name == "UNAUTHENTICATED"
        run_cli("doctor", "--probe", server.address)
        with pytest.raises(HTTPError, match="401"):
            urlopen(metrics)
        assert b"UNAUTHENTICATED" in urlopen(Request(metrics, headers={"Authorization": "Bearer sesame"})).read()


def test_tls_works_only_with_the_right_authority(model, tmp_path):
    authority = trustme.CA()
    issued, (ca, cert, key) = authority.issue_cert("127.0.0.1"), (tmp_path / name for name in ("ca", "cert", "key"))
    for blob, path in ((authority.cert_pem, ca), (issued.cert_chain_pems[0], cert), (issued.private_key_pem, key)):
        blob.write_to_path(path)
    with start_policy_server(model, "--tls-cert", cert, "--tls-key", key) as server:
        assert add_values(matchfit.load(f"{server.url}/adder", ca=ca).start(), 2) == [2]
        for scheme in ("grpc", "grpcs"):
            with pytest.raises(MatchfitError):
                matchfit.load(f"{scheme}://{server.address}/adder", retries=0)
    assert "PEM" in get_cli_error("serve", model, "--tls-cert", ca, "--tls-key", key)


@pytest.mark.skipif(not find_cuda_problem(), reason="CUDA works here")
def test_cuda_is_never_quietly_replaced_by_the_cpu(model, server):
    assert find_cuda_problem() in get_cli_error("serve", model, "--device", "cuda")
    wait_until(lambda: f"Running on the CPU, because {find_cuda_problem()}" in server.text)
