"""Corrupt messages for each parser. A few seeds run by default, and `--fuzz-seconds S` runs more."""

import itertools
import re
import socket
import time
from functools import partial
from types import SimpleNamespace
from unittest import mock

import grpc
import numpy as np
import pytest

import matchfit
from helpers import start_hfo_server, start_policy_server
from matchfit.hfo.client.connection import JoinTarget
from matchfit.hfo.client.player import Player
from matchfit.hfo.client.team import Team
from matchfit.rpc import inference_pb2, policy_pb2
from models import make_column, save_adder
from runtime.hfo.recordings import find_recordings, read_lines

TEXT = [b"", b"(", b")", b" ", b'"', b"e999", b"e308", b"nan", b"-", b".", b"\xff", b"\0", b" 0", b"9" * 30]
BYTES = [b"", b"\0", b"\1", b"\x7f", b"\xff", b"\xff" * 9 + b"\1", b"\0\0\xc0\x7f", b"\x10\x02", b"\x18\x05"]


@pytest.fixture
def generators(request):
    deadline = time.monotonic() + request.config.getoption("--fuzz-seconds")
    seeds = itertools.takewhile(lambda seed: seed < 3 or time.monotonic() < deadline, itertools.count())
    return (print("seed", seed) or np.random.default_rng(seed) for seed in seeds)


def choose_item(choices, random):
    return choices[random.integers(len(choices))]


def corrupt_message(message, fragments, random):
    for _ in range(random.integers(1, 4)):
        offset, fragment = random.integers(len(message) + 1), choose_item(fragments, random)
        message = message[:offset] + fragment + message[offset + choose_item([len(fragment), *range(4)], random) :]
    return message


def receive_recorded_message(messages, timeout_seconds):
    if not timeout_seconds:  # After a delay, such as a compilation, the player would drain the entire recording.
        raise BlockingIOError
    return next(messages)


@pytest.mark.parametrize("fullstate", [True, False])
def test_the_player_survives(fullstate, generators):
    lines = read_lines(find_recordings("--fullstate", "npcs")[0])
    recorded = [line["recv"].encode() for line in lines if "recv" in line][:3000]
    recorded = [message for message in recorded if fullstate or not message.startswith(b"(fullstate")]
    kick_off = next(i for i, message in enumerate(recorded) if b"referee IN_GAME" in message)
    for random in generators:
        received, obs = recorded.copy(), np.zeros(68, np.float32)
        for i in range(kick_off, len(received)):
            if (head := re.match(rb"\(\w+ \d+ ", received[i])) and random.random() < 0.3:
                received[i] = head[0] + corrupt_message(received[i][head.end() :], TEXT, random)
        incoming = itertools.chain(received, itertools.repeat(b"(hear 9999 referee HFO_FINISHED)"))
        link = SimpleNamespace(receive=partial(receive_recorded_message, incoming), send=len)
        with mock.patch("matchfit.hfo.client.player.join_match", return_value=(link, 1, 11)):
            player, steps = Player(JoinTarget("", 0, "base_left"), 1), 0
        while player.start_trial():
            outcome = 0
            while outcome == 0:
                player.observe(obs)
                assert np.isfinite(obs).all()
                player.act(random.integers(4), np.full(6, 50, np.float32))
                steps, outcome = steps + 1, player.wait()
        assert steps > 200


def test_the_hfo_server_survives(generators):
    commands = b"""(dash 100 45)|(kick 80 -20)|(turn 30)|(tackle 9 on)|(catch 0)|(turn_neck 20)|(say "go 1")|(move 1 2)
    |(change_view wide high)|(attentionto our 7)|(ear (on opp complete))|(pointto 1 2)|(clang (ver 7 8))|(sense_body)
    |(init base_left (version 14) (goalie))|(dispinit version 4)""".split(b"|")
    obs, turn = np.zeros((2, 77), np.float32), (np.ones(2, np.int64), np.zeros((2, 6), np.float32))
    with (
        start_hfo_server("--offense-agents 2 --defense-npcs 1 --offense-on-ball 1 --fullstate --seed 3") as server,
        Team([JoinTarget("127.0.0.1", server.port, "base_left")] * 2, 10) as team,
        socket.socket(type=socket.SOCK_DGRAM) as other_socket,
    ):
        for random in generators:
            for _ in range(500):
                noise = corrupt_message(
                    choose_item(commands, random).strip() + choose_item(commands, random).strip(), TEXT, random
                )
                other_socket.sendto(noise, ("127.0.0.1", server.port))
                choose_item(team.players, random)._connection.send(noise)
                team.act(*turn)
                assert not team.wait(np.zeros(2)) or team.start_trial()
                team.observe(obs)
                assert np.isfinite(obs).all()
        assert "Traceback" not in server.text and "nan" not in server.text


def test_the_policy_server_answers_or_refuses(tmp_path, generators):
    def make_tensor(name, **content):
        return {"name": name, "dtype": "float32", "shape": [2, 1], **content}

    raw, listed = make_tensor("x", data=bytes(8)), make_tensor("x", values=[1, 2])
    flags = {"sequence_id": {"int64_param": 1}, "sequence_start": {"bool_param": True}}
    infer = {"model_name": "adder", "parameters": flags, "outputs": [{"name": "y"}]}
    tensor_fields = {"name": "x", "datatype": "FP32", "shape": [1, 1]}
    requests = [
        ("Play", policy_pb2.PlayRequest(model="adder", memories=3, rows=[0, 2], resets=[2], inputs=[raw])),
        ("Step", policy_pb2.StepRequest(model="adder", inputs=[listed], state=[make_tensor("sum_in", data=bytes(8))])),
        ("Describe", policy_pb2.DescribeRequest(model="adder")),
        ("ModelInfer", inference_pb2.ModelInferRequest(**infer, inputs=[tensor_fields], raw_input_contents=[bytes(4)])),
        (
            "ModelStreamInfer",
            inference_pb2.ModelInferRequest(**infer, inputs=[tensor_fields | {"contents": {"fp32_contents": [1]}}]),
        ),
    ]
    statuses = set()
    with (
        start_policy_server(save_adder(tmp_path / "adder.onnx")) as server,
        grpc.insecure_channel(server.address) as channel,
        matchfit.load(f"{server.url}/adder") as policy,
    ):
        other_players = policy.start()
        for count, random in enumerate(generators, 1):
            for method, request in requests * 60:
                service = "inference.GRPCInferenceService" if "Infer" in method else "matchfit.v1.Policies"
                message = corrupt_message(request.SerializeToString(deterministic=True), BYTES, random)
                try:
                    assert len(list(channel.stream_stream(f"/{service}/{method}")(iter([message]), timeout=30))) == 1
                    statuses.add("OK")
                except grpc.RpcError as error:
                    statuses.add(error.code().name)
                    assert error.code().name not in ("UNKNOWN", "INTERNAL", "DEADLINE_EXCEEDED"), (method, message)
            assert other_players.step(make_column(1))["y"] == count
        assert {"OK", "INVALID_ARGUMENT", "NOT_FOUND"} <= statuses
        assert "Traceback" not in server.text
