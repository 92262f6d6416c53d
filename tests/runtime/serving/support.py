"""Clients and third-party servers for the serving tests. Everything listens on loopback."""

import shutil
import socket
import subprocess
from contextlib import contextmanager

import grpc
import numpy as np
import pytest

from helpers import find_free_port, wait_until
from matchfit.errors import RequestError
from matchfit.rpc import codec, inference_pb2
from models import make_column

INFER = "/inference.GRPCInferenceService/ModelInfer"
STREAM_INFER = "/inference.GRPCInferenceService/ModelStreamInfer"
PLAY, STEP = "/matchfit.v1.Policies/Play", "/matchfit.v1.Policies/Step"


def add_values(players, *values, rows=None):
    return players.step(make_column(*values), rows)["y"].ravel().tolist()


def get_error_status(call):
    with pytest.raises((RequestError, grpc.RpcError)) as caught:
        call()
    return caught.value.status if isinstance(caught.value, RequestError) else caught.value.code().name


def open_channel(address, **options):
    """Return a channel with a connection of its own, so that it may reach any worker."""
    options = {"use_local_subchannel_pool": 1, "max_reconnect_backoff_ms": 100} | options
    return grpc.insecure_channel(address, [(f"grpc.{name}", value) for name, value in options.items()])


def make_infer_request(model, inputs, **parameters):
    request = inference_pb2.ModelInferRequest(model_name=model)
    for name, value in parameters.items():
        field = {bool: "bool_param", int: "int64_param", str: "string_param"}[type(value)]
        setattr(request.parameters[name], field, value)
    for name, array in inputs.items():
        request.inputs.add(name=name, datatype=codec.DTYPES[array.dtype.name], shape=array.shape)
        request.raw_input_contents.append(array.tobytes())
    return request


def read_float_output(response, name="y"):
    index = [output.name for output in response.outputs].index(name)
    return np.frombuffer(response.raw_output_contents[index], np.float32)


def call_infer(channel, request, timeout=30):
    data = channel.unary_unary(INFER)(request.SerializeToString(), timeout)
    return inference_pb2.ModelInferResponse.FromString(data)


def add_to_sequence(channel, value, sequence_id, model="adder", **parameters):
    request = make_infer_request(model, {"x": make_column(value)}, sequence_id=sequence_id, **parameters)
    return read_float_output(call_infer(channel, request)).item()


def find_program(*names):
    path = next(filter(None, map(shutil.which, names)), None)
    return path or pytest.skip(f"needs {' or '.join(names)}")


def is_listening(port):
    with socket.socket() as probe:
        return not probe.connect_ex(("127.0.0.1", port))


@contextmanager
def run_daemon(command, port):
    with subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL) as process:
        try:
            wait_until(lambda: process.poll() is not None or is_listening(port))
            assert process.poll() is None
            process.port = port
            yield process
        finally:
            process.terminate()


@contextmanager
def run_state_store(*options, port=None):
    port = port or find_free_port()
    command = [find_program("valkey-server", "redis-server"), "--bind", "127.0.0.1", "--port", port, "--save", ""]
    with run_daemon([*command, *options], port) as process:
        process.url = f"redis://127.0.0.1:{port}"
        yield process
