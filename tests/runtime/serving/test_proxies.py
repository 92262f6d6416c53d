"""Three replicas with a state store, behind real proxies that use the configurations in docker/."""

import json
import os
import re
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace
from urllib.error import HTTPError
from urllib.request import urlopen

import grpc
import numpy as np
import pytest

import matchfit
from helpers import ROOT, find_free_port, make_random_views, start_policy_server, wait_until
from models import save_adder
from runtime.serving.support import (
    add_to_sequence,
    add_values,
    call_infer,
    find_program,
    get_error_status,
    is_listening,
    make_infer_request,
    open_channel,
    read_float_output,
    run_daemon,
    run_state_store,
)

pytestmark = pytest.mark.slow
AGENT, EPISODE_LENGTH = "arppo-four-rooms", 12


class Cluster:
    def __init__(self, directory, store_url):
        self.directory, self.stack, self.is_starting = directory, ExitStack(), False
        self.arguments = AGENT, save_adder(directory / "adder.onnx"), "--state-store", store_url, "--drain-seconds", 100
        # These are below the ephemeral range, so no outgoing connection takes one during a restart.
        ports = (port for port in range(10_000 + os.getpid() % 2000 * 10, 32_000) if not is_listening(port))
        self.ports = [(next(ports), next(ports)) for _ in range(3)]
        self.replicas = [self.start_replica(index) for index in range(3)]

    def start_replica(self, index):
        port, http_port = self.ports[index]
        flags = "--http-port", http_port, "--workers", 2 if index == 0 else 1
        return self.stack.enter_context(start_policy_server(*self.arguments, *flags, port=port))

    def restart_replica(self, index, signal_number):
        (replica := self.replicas[index]).send_signal(signal_number)
        assert replica.wait_for_exit(60) == (0 if signal_number == signal.SIGTERM else -signal_number), replica.text
        assert "Traceback" not in replica.text, replica.text
        self.is_starting = True  # The clients slow down, so that the new replica gets CPU time.
        self.replicas[index] = self.start_replica(index)
        self.is_starting = False

    def render_config(self, name):
        """Return a configuration from docker/ with this cluster's ports, and the proxy's two ports."""
        text, port, http_port = (ROOT / "docker" / name).read_text(), find_free_port(), find_free_port()
        text = text.replace("127.0.0.1:50051", f"127.0.0.1:{port}").replace("127.0.0.1:8000", f"127.0.0.1:{http_port}")
        for number, (grpc_port, rest_port) in enumerate(self.ports, 1):
            text = re.sub(rf"(policies-{number}:50051.* port) 8000", rf"\1 {rest_port}", text)
            text = text.replace(f"policies-{number}:50051", f"127.0.0.1:{grpc_port}")
            text = text.replace(f"policies-{number}:8000", f"127.0.0.1:{rest_port}")
        return text, port, http_port


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with run_state_store() as store, (running := Cluster(tmp_path_factory.mktemp("cluster"), store.url)).stack:
        yield running


@contextmanager
def run_nginx(cluster, locations=""):
    text, port, http_port = cluster.render_config("nginx.conf")
    directory = cluster.directory
    paths = "".join(f"{name}_temp_path {directory};" for name in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
    # nginx sends GOAWAY after this many requests on a connection. The default is 1,000.
    text = text.replace("http {", "http { keepalive_requests 50;" + paths).replace(
        "location /", locations + "location /", 1
    )
    (path := directory / "nginx.conf").write_text(f"daemon off; pid {directory}/nginx.pid;\n{text}")
    with run_daemon([find_program("nginx"), "-e", directory / "nginx.log", "-c", path], port) as process:
        yield SimpleNamespace(address=f"127.0.0.1:{port}", rest=f"127.0.0.1:{http_port}", process=process)


@contextmanager
def run_haproxy(cluster):
    text, port, http_port = cluster.render_config("haproxy.cfg")
    (path := cluster.directory / "haproxy.cfg").write_text(text)
    with run_daemon([find_program("haproxy"), "-q", "-db", "-n", 1000, "-f", path], port):
        yield SimpleNamespace(address=f"127.0.0.1:{port}", rest=f"127.0.0.1:{http_port}")


@contextmanager
def run_grpcio_proxy(cluster):
    """Forward every call to the replicas in turn, and send GOAWAY on each client connection after 0.3 s."""

    class Forwarder(grpc.GenericRpcHandler):
        def service(self, details):
            def forward_call(requests, context):
                call = channel.stream_stream(details.method)(requests)
                context.add_callback(call.cancel)
                try:
                    yield from call
                except grpc.RpcError as error:
                    context.abort(error.code(), error.details())

            return grpc.stream_stream_rpc_method_handler(forward_call)

    target = "ipv4:" + ",".join(f"127.0.0.1:{port}" for port, _ in cluster.ports)
    server = grpc.server(ThreadPoolExecutor(32), [Forwarder()], options=[("grpc.max_connection_age_ms", 300)])
    with open_channel(target, lb_policy_name="round_robin") as channel:
        port = server.add_insecure_port("127.0.0.1:0")
        server.start()
        try:
            yield SimpleNamespace(address=f"127.0.0.1:{port}", rest=None)
        finally:
            server.stop(None).wait()


def generate_player_steps(url):
    """Yield the served and the local logits of four sequences whose episodes end at different steps."""
    random, local = np.random.default_rng(0), matchfit.load(AGENT).start(4)
    with matchfit.load(url, timeout=60, retries=10) as policy, policy.start(4) as remote:
        while True:
            for index in range(EPISODE_LENGTH):
                obs = make_random_views(random, 4)
                yield remote.step(obs)["logits"], local.step(obs)["logits"]
                for players in (remote, local):
                    players.reset(3 * np.arange(4) == index)


def generate_sequence_steps(send_step, sequence_id, is_numbered):
    """Yield the served and the local logits of one stored sequence. A step that fails as unavailable is retried."""
    random, local = np.random.default_rng(1), matchfit.load(AGENT).start()
    while True:
        local.reset()
        for index in range(100):
            obs, parameters = make_random_views(random, 1), {"sequence_id": sequence_id, "sequence_start": index == 0}
            parameters |= {"sequence_step": index} if is_numbered else {}
            logits = wait_until(lambda obs=obs, parameters=parameters: send_step(obs, parameters))
            yield np.array([logits]), local.step(obs)["logits"]


def make_sequence_clients(proxy, is_numbered):
    def send_grpc_step(obs, parameters):
        try:
            response = call_infer(channel, make_infer_request(AGENT, {"obs": obs}, **parameters))
        except grpc.RpcError as error:
            assert error.code().name in ("UNAVAILABLE", "CANCELLED", *("INTERNAL", "ABORTED") * is_numbered), error
            return print("Retrying after", error.code().name, error.details())
        return read_float_output(response, "logits").tolist()

    def send_rest_step(obs, parameters):
        tensor = {"name": "obs", "datatype": "UINT8", "shape": obs.shape, "data": obs.tolist()}
        body = json.dumps({"inputs": [tensor], "outputs": [{"name": "logits"}], "parameters": parameters}).encode()
        try:
            return json.load(urlopen(f"http://{proxy.rest}/v2/models/{AGENT}/infer", body))["outputs"][0]["data"]
        except HTTPError as error:
            assert error.code in (502, 503, *[409] * is_numbered), error
            return print("Retrying after", error)

    channel = open_channel(proxy.address)
    senders = [send_grpc_step, send_rest_step] if proxy.rest else [send_grpc_step]
    return [generate_sequence_steps(send, send.__name__, is_numbered) for send in senders]


def restart_under_load(cluster, clients, signal_number, replica_count):
    """Restart `replica_count` replicas in turn, while every client's outputs must equal a local run."""

    def run_client(index):
        for actual, expected in clients[index]:
            np.testing.assert_allclose(actual, expected, atol=1e-3)
            step_counts[index] += 1
            if is_done.wait(0.25 if cluster.is_starting else 0.01):
                return clients[index].close()

    def wait_for_progress():
        targets = step_counts + 2 * EPISODE_LENGTH
        wait_until(lambda: any(future.done() for future in futures) or (step_counts >= targets).all())

    is_done, step_counts = threading.Event(), np.zeros(len(clients), int)
    with ThreadPoolExecutor(len(clients)) as pool:
        futures = [pool.submit(run_client, index) for index in range(len(clients))]
        try:
            for index in range(replica_count):
                wait_for_progress()
                cluster.restart_replica(index, signal_number)
            wait_for_progress()
        finally:
            is_done.set()
    for future in futures:
        future.result()
    print("Steps of each client:", step_counts)


@pytest.mark.parametrize(("run_proxy", "replica_count"), [(run_nginx, 3), (run_grpcio_proxy, 3), (run_haproxy, 1)])
def test_a_rolling_restart_loses_no_step(cluster, run_proxy, replica_count):
    with run_proxy(cluster) as proxy:
        clients = [generate_player_steps(f"grpc://{proxy.address}/{AGENT}{suffix}") for suffix in ("", "", "?carry")]
        restart_under_load(
            cluster, clients + make_sequence_clients(proxy, is_numbered=False), signal.SIGTERM, replica_count
        )


def test_killed_replicas_lose_no_step_of_carried_or_numbered_sequences(cluster):
    with run_nginx(cluster) as proxy:
        clients = [generate_player_steps(f"grpc://{proxy.address}/{AGENT}?carry")]
        restart_under_load(cluster, clients + make_sequence_clients(proxy, is_numbered=True), signal.SIGKILL, 2)


def test_streams_continue_when_nginx_recycles_connections_or_reloads(cluster):
    with run_nginx(cluster) as proxy, matchfit.load(f"grpc://{proxy.address}/adder") as policy:
        clients = [policy.start() for _ in range(200)]  # More than nginx allows on one connection.
        assert [add_values(players, 1) for players in clients] == [[1]] * 200
        proxy.process.send_signal(signal.SIGHUP)
        time.sleep(0.5)
        assert [add_values(players, 1) for players in clients] == [[2]] * 200
        assert add_values(policy.start(), 1) == [1]


def test_a_reused_sequence_id_counts_correctly_through_nginx(cluster):
    with run_nginx(cluster) as proxy, open_channel(proxy.address) as channel:
        for _ in range(3):
            assert [add_to_sequence(channel, 1, 7, sequence_start=index == 0) for index in range(5)] == [1, 2, 3, 4, 5]


@pytest.mark.parametrize(("code", "status"), [(401, "UNAUTHENTICATED"), (404, "UNIMPLEMENTED"), (413, "UNKNOWN")])
def test_a_proxys_http_error_has_the_standard_status_on_that_call_alone(cluster, code, status):
    with run_nginx(cluster, f"location /matchfit.v1.Policies/Step {{ return {code}; }}") as proxy:
        streaming, carrying = (matchfit.load(f"grpc://{proxy.address}/adder", carry=c).start() for c in (False, True))
        assert add_values(streaming, 1) == [1]
        assert get_error_status(lambda: add_values(carrying, 1)) == status
        assert add_values(streaming, 1) == [2]
