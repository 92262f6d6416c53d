"""gRPC on the wire: concurrent use of the client, and what the specification requires of both ends."""

import os
import queue
import signal
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import grpc
import numpy as np
import pytest
import trustme
from h2.connection import H2Connection
from h2.events import DataReceived, TrailersReceived
from hyperframe.frame import GoAwayFrame

import matchfit
from helpers import read_metric, start_policy_server, wait_until
from matchfit.errors import MatchfitError
from matchfit.policy.remote import MemoryLost
from matchfit.rpc import codec
from matchfit.rpc import policy_pb2 as pb
from matchfit.rpc.policy_pb2_grpc import PoliciesServicer, PoliciesStub, add_PoliciesServicer_to_server
from models import make_column, save_graph
from runtime.serving.support import PLAY, open_channel


def make_play_request():
    codec.encode_tensors({"x": make_column(1)}, (request := pb.PlayRequest(model="adder", memories=1)).inputs)
    return request


def send_play_request(client, stream_id, end_stream):
    route = {":method": "POST", ":scheme": "http", ":authority": "x", ":path": PLAY}
    client.send_headers(stream_id, [*route.items(), ("content-type", "application/grpc"), ("te", "trailers")])
    data = make_play_request().SerializeToString()
    client.send_data(stream_id, len(data).to_bytes(5) + data, end_stream)


def test_threads_share_a_tls_connection_with_large_and_small_steps(tmp_path):
    def run_steps(seed):
        random = np.random.default_rng(seed)
        with policy.start(1000) as players:
            for _ in range(12):
                rows = np.arange(random.choice([1, 17, 1000]))
                obs = random.random((len(rows), 500), np.float32)
                np.testing.assert_array_equal(players.step(obs, rows)["y"], -obs)

    (authority := trustme.CA()).cert_pem.write_to_path(ca := tmp_path / "ca")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pem := tmp_path / "pem")
    model = save_graph(tmp_path / "echo.onnx", "g (float[B, 500] x) => (float[B, 500] y) { y = Neg(x) }")
    with start_policy_server(model, "--tls-cert", pem, "--tls-key", pem) as server, ThreadPoolExecutor(8) as pool:
        for suffix in ("", "?carry"):
            with matchfit.load(f"{server.url}/echo{suffix}", ca=ca, timeout=60) as policy:
                list(pool.map(run_steps, range(8)))


def test_a_thousand_streams_are_driven_by_one_thread_and_freed_when_dropped(server):
    before = read_metric(server, "matchfit_memories")
    with matchfit.load(f"{server.url}/adder") as policy:
        clients = [policy.start() for _ in range(1000)]
        for step in (1, 2):
            for i in range(1000):
                clients[i].send(make_column(i))
            assert [players.receive()["y"].item() for players in clients] == [step * i for i in range(1000)]
        clients.clear()
        wait_until(lambda: read_metric(server, "matchfit_memories") <= before)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_has_its_own_connection(server):
    with matchfit.load(f"{server.url}/adder") as policy, policy.start() as players:
        players.step(make_column(1))
        if not (child := os.fork()):
            try:
                signal.signal(signal.SIGALRM, signal.SIG_DFL)
                signal.alarm(30)
                with pytest.raises(MemoryLost, match="forked"):
                    players.step(make_column(1))
                players.close()
                os._exit(int(policy.start().step(make_column(5))["y"].item()))
            finally:
                os._exit(1)
        assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 5
        assert players.step(make_column(1))["y"] == 2


@contextmanager
def run_echo_server(**options):
    """Run a stock grpcio server whose Play stream returns each request's inputs."""

    class Echo(PoliciesServicer):
        def Describe(self, request, context):
            if request.model != "echo":
                context.abort(grpc.StatusCode.NOT_FOUND, "100% naïve")
            x = [{"name": "x", "dtype": "float32", "shape": [-1, 1]}]
            return pb.DescribeReply(models=[{"inputs": x, "outputs": x, "state": x, "metadata": "{}"}])

        def Play(self, requests, context):
            return (pb.PlayReply(outputs=request.inputs) for request in requests)

    add_PoliciesServicer_to_server(Echo(), server := grpc.server(ThreadPoolExecutor(2), **options))
    url = f"grpc://127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
    server.start()
    try:
        yield url
    finally:
        server.stop(None).wait()


def test_the_client_reads_gzip_replies_and_non_ascii_errors():
    with run_echo_server(compression=grpc.Compression.Gzip) as url:
        with matchfit.load(f"{url}/echo") as policy, policy.start(100_000) as players:
            for obs in np.random.default_rng(0).integers(3, size=(3, 100_000, 1)):
                np.testing.assert_array_equal(players.step(obs)["x"], obs)
        with pytest.raises(MatchfitError, match="100% naïve"):
            matchfit.load(f"{url}/other")


def test_a_stream_continues_after_a_graceful_goaway():
    with (
        run_echo_server(options=[("grpc.max_connection_age_ms", 100)]) as url,
        matchfit.load(f"{url}/echo", retries=0) as policy,
    ):
        players = policy.start()
        for value in range(30):
            assert players.step(make_column(value))["x"] == value
            time.sleep(0.02)


def test_the_server_finishes_its_calls_after_a_clients_goaway(server):
    client = H2Connection()
    client.initiate_connection()
    send_play_request(client, 1, end_stream=True)
    goaway = GoAwayFrame(last_stream_id=0).serialize()  # h2 itself would stop reading after sending this.
    with socket.create_connection(("127.0.0.1", server.port), 10) as connection:
        connection.sendall(client.data_to_send() + goaway)
        events = []
        while not any(isinstance(event, TrailersReceived) for event in events):
            data = connection.recv(65536)
            assert data
            events += client.receive_data(data)
    (reply,) = (event.data[5:] for event in events if isinstance(event, DataReceived))
    assert codec.decode_tensors(pb.PlayReply.FromString(reply).outputs)["y"] == 1


def test_oversized_metadata_fails_only_its_own_call(server):
    with open_channel(server.address) as channel:
        requests = queue.SimpleQueue()
        replies = PoliciesStub(channel).Play(iter(requests.get, None), timeout=30)
        for expected in (1, 2):
            requests.put(make_play_request())
            assert codec.decode_tensors(next(replies).outputs)["y"] == expected
            call = PoliciesStub(channel).Describe.future(pb.DescribeRequest(), 30, [("padding", "x" * 70_000)])
            assert call.code() == grpc.StatusCode.RESOURCE_EXHAUSTED
        requests.put(None)


def test_the_wrong_port_is_an_error_and_affects_no_other_client(server):
    with pytest.raises(MatchfitError, match="is unavailable"):
        matchfit.load(f"grpc://{server.rest}/adder", retries=0)
    with socket.create_connection(("127.0.0.1", server.port), 10) as stray:
        stray.sendall(b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n")
        with suppress(ConnectionResetError):
            while stray.recv(4096):
                pass
    assert matchfit.load(f"{server.url}/adder").start().step(make_column(1))["y"] == 1
    assert "Traceback" not in server.text


def test_corrupt_frames_end_only_their_own_connection(server):
    client, random = H2Connection(), np.random.default_rng(0)
    client.initiate_connection()
    for stream_id in (1, 3):
        send_play_request(client, stream_id, end_stream=stream_id == 1)
    client.reset_stream(3)
    frames, other_players = np.frombuffer(client.data_to_send(), np.uint8), matchfit.load(f"{server.url}/adder").start()
    for count in range(1, 200):
        corrupt = frames.copy()
        corrupt[random.integers(24, len(frames), 2)] = random.choice([0, 1, 3, 4, 8, 9, 255], 2)
        with socket.create_connection(("127.0.0.1", server.port), 10) as connection:
            connection.sendall(corrupt.tobytes())
            assert other_players.step(make_column(1))["y"] == count
    assert "Traceback" not in server.text
