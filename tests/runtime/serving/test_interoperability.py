"""One suite for grpcio (synchronous and asyncio), grpc-js, grpcurl, and Triton's gRPC and REST clients."""

import asyncio
import base64
import json
import os
import queue
import re
import subprocess
import sys
from pathlib import Path

import grpc
import numpy as np
import pytest
import tritonclient.grpc
import tritonclient.http
from google.protobuf import descriptor_pb2, json_format
from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse
from tritonclient.grpc import InferenceServerException, model_config_pb2, service_pb2

from helpers import start_policy_server
from matchfit.rpc import codec
from matchfit.rpc import policy_pb2 as pb
from models import make_column, save_adder, save_slow_adder
from runtime.serving.support import (
    INFER,
    PLAY,
    STEP,
    STREAM_INFER,
    find_program,
    make_infer_request,
    open_channel,
    read_float_output,
)

TOKEN = "sesame"


class GrpcClient:
    """A general gRPC client. `call_method` returns the status name and the replies."""

    def __init__(self, server):
        self.server = server

    def call_method(self, method, requests, reply_type, timeout=30, token=TOKEN, gzip=False):
        messages, is_unary = [request.SerializeToString() for request in requests], method not in (PLAY, STREAM_INFER)
        status, replies = self.send_messages(method, messages, is_unary, timeout, token, gzip)
        return status, [reply_type.FromString(reply) for reply in replies]

    def make_request(self, model, inputs, **parameters):
        data = make_infer_request(model, inputs, **parameters).SerializeToString()
        return service_pb2.ModelInferRequest.FromString(data)

    def run_inference(self, model, inputs, parameters, **options):
        """Return the output `y` as a list, or the name of the error's status."""
        request = self.make_request(model, inputs, **parameters)
        status, replies = self.call_method(INFER, [request], service_pb2.ModelInferResponse, **options)
        return read_float_output(replies[0]).tolist() if status == "OK" else status

    def run_stream(self, steps):
        requests = [self.make_request("adder", inputs, **parameters) for inputs, parameters in steps]
        status, replies = self.call_method(STREAM_INFER, requests, service_pb2.ModelStreamInferResponse)
        assert status == "OK"
        return [None if reply.error_message else read_float_output(reply.infer_response).item() for reply in replies]

    def is_ready(self):
        _, (reply,) = self.call_method("/grpc.health.v1.Health/Check", [HealthCheckRequest()], HealthCheckResponse)
        return reply.status == reply.SERVING


class Grpcio(GrpcClient):
    def send_messages(self, method, messages, is_unary, timeout, token, gzip):
        options = {"timeout": timeout, "metadata": [("authorization", f"Bearer {token}")]}
        options["compression"] = grpc.Compression.Gzip if gzip else None
        try:
            return "OK", self.make_call(method, messages, is_unary, options)
        except grpc.RpcError as error:
            return error.code().name, []

    def make_call(self, method, messages, is_unary, options):
        with open_channel(self.server.address) as channel:
            if is_unary:
                return [channel.unary_unary(method)(messages[0], **options)]
            return list(channel.stream_stream(method)(iter(messages), **options))


class GrpcioAsyncio(Grpcio):
    def make_call(self, method, messages, is_unary, options):
        async def await_call():
            async with grpc.aio.insecure_channel(self.server.address) as channel:
                if is_unary:
                    return [await channel.unary_unary(method)(messages[0], **options)]
                return [reply async for reply in channel.stream_stream(method)(iter(messages), **options)]

        return asyncio.run(await_call())


class GrpcJs(GrpcClient):
    def send_messages(self, method, messages, is_unary, timeout, token, gzip):
        modules = Path(sys.prefix, "node_modules")
        if not (modules / "@grpc/grpc-js").exists():
            pytest.skip("needs grpc-js; run make .venv/node_modules")
        call = {"address": self.server.address, "method": method, "isUnary": is_unary, "timeout": timeout}
        call |= {"requests": [base64.b64encode(data).decode() for data in messages], "token": token, "gzip": gzip}
        command = [find_program("node"), Path(__file__).with_name("grpc_client.js")]
        env = os.environ | {"NODE_PATH": str(modules)}
        result = json.loads(subprocess.check_output(command, input=json.dumps(call), text=True, env=env))
        return result["status"], list(map(base64.b64decode, result["replies"]))


class Grpcurl(GrpcClient):
    def call_method(self, method, requests, reply_type, timeout=30, token=TOKEN, gzip=False):
        if gzip:
            pytest.skip("grpcurl cannot compress")
        command = [find_program("grpcurl"), "-plaintext", "-max-time", str(timeout), "-d", "@"]
        command += ["-H", f"authorization: Bearer {token}"]
        if "inference" in method:  # The other services are found by reflection.
            command += ["-protoset", self.server.protoset]
        text = "".join(map(json_format.MessageToJson, requests))
        result = subprocess.run([*command, self.server.address, method[1:]], input=text, capture_output=True, text=True)
        if result.returncode:
            return re.sub("(?<=[a-z])(?=[A-Z])", "_", re.search(r"Code: (\w+)", result.stderr)[1]).upper(), []
        return "OK", [json_format.Parse(reply, reply_type()) for reply in re.findall(r"(?ms)^{.*?^}", result.stdout)]


class TritonGrpc:
    library = tritonclient.grpc

    def __init__(self, server):
        self.server = server

    def make_inputs(self, inputs):
        return [
            self.library.InferInput(name, array.shape, codec.DTYPES[array.dtype.name]).set_data_from_numpy(array)
            for name, array in inputs.items()
        ]

    def run_inference(self, model, inputs, parameters, timeout=30, token=TOKEN, gzip=False):
        options = {"client_timeout": timeout, "compression_algorithm": "gzip" if gzip else None}
        with self.library.InferenceServerClient(self.server.address) as client:
            try:
                headers = {"authorization": f"Bearer {token}"}
                result = client.infer(model, self.make_inputs(inputs), headers=headers, **parameters, **options)
            except InferenceServerException as error:
                return error.status().removeprefix("StatusCode.")
        return result.as_numpy("y").ravel().tolist()

    def run_stream(self, steps):
        def record_reply(result, error):
            replies.put(None if error else result.as_numpy("y").item())

        replies = queue.SimpleQueue()
        with self.library.InferenceServerClient(self.server.address) as client:
            client.start_stream(record_reply, headers={"authorization": f"Bearer {TOKEN}"})
            for inputs, parameters in steps:
                client.async_stream_infer("adder", self.make_inputs(inputs), **parameters)
            return [replies.get(timeout=30) for _ in steps]

    def is_ready(self):
        with self.library.InferenceServerClient(self.server.address) as client:
            return client.is_server_ready({"authorization": f"Bearer {TOKEN}"})


class TritonRest(TritonGrpc):
    library = tritonclient.http

    def run_inference(self, model, inputs, parameters, timeout=30, token=TOKEN, gzip=False):
        options = {"headers": {"authorization": f"Bearer {token}"}}
        options["request_compression_algorithm"] = "gzip" if gzip else None
        with self.library.InferenceServerClient(self.server.rest, network_timeout=timeout) as client:
            try:
                result = client.infer(model, self.make_inputs(inputs), **parameters, **options)
            except InferenceServerException as error:
                return {"400": "INVALID_ARGUMENT", "401": "UNAUTHENTICATED", "404": "NOT_FOUND"}[error.status()]
            except TimeoutError:
                return "DEADLINE_EXCEEDED"
        return result.as_numpy("y").ravel().tolist()

    def is_ready(self):
        with self.library.InferenceServerClient(self.server.rest) as client:
            return client.is_server_ready()


GENERAL_CLIENTS = [Grpcio, GrpcioAsyncio, GrpcJs, Grpcurl]
all_clients = pytest.mark.parametrize("client_type", [*GENERAL_CLIENTS, TritonGrpc, TritonRest])
START = {"sequence_id": 1, "sequence_start": True}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    directory, descriptors = tmp_path_factory.mktemp("models"), descriptor_pb2.FileDescriptorSet()
    for module in (model_config_pb2, service_pb2):
        module.DESCRIPTOR.CopyToProto(descriptors.file.add())
    models = save_adder(directory / "adder.onnx"), save_slow_adder(directory / "slow.onnx")
    with start_policy_server(*models, "--http-port", 0, "--workers", 2, env={"MATCHFIT_TOKEN": TOKEN}) as running:
        running.protoset = directory / "inference.protoset"
        running.protoset.write_bytes(descriptors.SerializeToString())
        yield running
        assert "Traceback" not in running.text


@all_clients
def test_a_sequence_and_its_error_statuses(server, client_type):
    client, one, same_sequence = client_type(server), {"x": make_column(1)}, {"sequence_id": 1}
    assert client.is_ready()
    assert client.run_inference("adder", one, START) == [1]
    assert client.run_inference("adder", {"x": make_column(np.nan)}, same_sequence) == "INVALID_ARGUMENT"
    assert client.run_inference("äddér", one, same_sequence) == "NOT_FOUND"
    assert client.run_inference("adder", one, same_sequence, token="wrong") == "UNAUTHENTICATED"
    assert client.run_inference("adder", one, same_sequence | {"sequence_end": True}) == [2]


@all_clients
@pytest.mark.parametrize("gzip", [False, True])
def test_a_message_that_is_larger_than_the_flow_control_window(server, client_type, gzip):
    values = list(range(16_384))
    parameters = START | {"sequence_end": True}
    assert client_type(server).run_inference("adder", {"x": make_column(*values)}, parameters, gzip=gzip) == values


@all_clients
def test_a_deadline(server, client_type):
    inputs = {"x": make_column(1), "turns": np.array([400_000])}
    assert client_type(server).run_inference("slow", inputs, START, timeout=0.2) == "DEADLINE_EXCEEDED"


@pytest.mark.parametrize("client_type", [*GENERAL_CLIENTS, TritonGrpc])
def test_a_pipelined_stream_keeps_its_order_around_an_error(server, client_type):
    values = [1] * 50 + [np.inf] + [1] * 50
    steps = [({"x": make_column(x)}, {"sequence_id": 2, "sequence_start": i == 0}) for i, x in enumerate(values)]
    assert client_type(server).run_stream(steps) == [*range(1, 51), None, *range(51, 101)]


@pytest.mark.parametrize("client_type", GENERAL_CLIENTS)
def test_the_native_service(server, client_type):
    client, step, play = client_type(server), pb.StepRequest(model="adder"), pb.PlayRequest(model="adder", memories=1)
    for request in (step, play):
        codec.encode_tensors({"x": make_column(1)}, request.inputs)
    status, replies = client.call_method(PLAY, [play] * 3, pb.PlayReply)
    assert (status, [codec.decode_tensors(reply.outputs)["y"] for reply in replies]) == ("OK", [1, 2, 3])
    for expected in (1, 2):
        _, (reply,) = client.call_method(STEP, [step], pb.StepReply)
        assert codec.decode_tensors(reply.outputs)["y"] == expected
        step = pb.StepRequest(model="adder", version=reply.version, inputs=step.inputs, state=reply.state)
