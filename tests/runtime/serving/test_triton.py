"""Triton's gRPC client against the server."""

import queue
import subprocess
import sys
import time

import grpc
import numpy as np
import pytest

from helpers import start_policy_server
from matchfit.rpc import inference_pb2
from models import make_column, save_adder

triton = pytest.importorskip("tritonclient.grpc")


@pytest.fixture
def client(server):
    with triton.InferenceServerClient(server.address) as connected:
        yield connected


def make_inputs(*values):
    return [triton.InferInput("x", [len(values), 1], "FP32").set_data_from_numpy(make_column(*values))]


def add_value(client, value, sequence, **flags):
    return client.infer("adder", make_inputs(value), sequence_id=sequence, **flags).as_numpy("y").item()


def test_it_describes_itself_and_its_models(client):
    assert client.is_server_live() and client.is_server_ready() and client.is_model_ready("adder", "1")
    assert not client.is_model_ready("absent")
    assert "sequence" in client.get_server_metadata().extensions
    metadata = client.get_model_metadata("arppo-four-rooms", as_json=True)
    assert metadata["inputs"] == [{"name": "obs", "datatype": "UINT8", "shape": ["-1", "7", "7", "3"]}]
    config = client.get_model_config("arppo-four-rooms", as_json=True)["config"]
    assert config["input"] == [{"name": "obs", "data_type": "TYPE_UINT8", "dims": ["7", "7", "3"]}]
    assert config["output"][1] == {"name": "logits", "data_type": "TYPE_FP32", "dims": ["7"]}
    assert "sequence_batching" in config
    assert "sequence_batching" not in client.get_model_config("lookup", as_json=True)["config"]


def test_integer_and_string_ids_are_distinct(client):
    assert [add_value(client, 1, 7, sequence_start=True), add_value(client, 10, "7", sequence_start=True)] == [1, 10]
    assert [add_value(client, 1, 7, sequence_end=True), add_value(client, 10, "7", sequence_end=True)] == [2, 20]


def test_a_one_step_sequence_works_and_is_then_gone(client):
    assert add_value(client, 3, 8, sequence_start=True, sequence_end=True) == 3
    with pytest.raises(triton.InferenceServerException, match="sequence_start"):
        add_value(client, 3, 8)


def test_a_refused_start_or_end_leaves_the_sequence_as_it_was(client):
    add_value(client, 1, 9, sequence_start=True)
    for flag in ("sequence_start", "sequence_end"):
        with pytest.raises(triton.InferenceServerException, match="NaN"):
            add_value(client, np.nan, 9, **{flag: True})
    with pytest.raises(triton.InferenceServerException, match="the outputs are"):
        add_value(client, 5, 9, outputs=[triton.InferRequestedOutput("sum_out")])
    assert add_value(client, 1, 9, outputs=[triton.InferRequestedOutput("y")]) == 2
    assert add_value(client, 4, 9, sequence_start=True, sequence_end=True) == 4


@pytest.mark.parametrize("changes", [{"sequence_start": "false"}, {"sequence_end": 1}, {"sequence_id": 11.0}, {}])
def test_a_flag_of_the_wrong_type_or_another_version_is_refused(server, client, changes):
    add_value(client, 1, 11, sequence_start=True)
    fields = {str: "string_param", int: "int64_param", float: "double_param"}
    parameters = {name: {fields[type(value)]: value} for name, value in ({"sequence_id": 11} | changes).items()}
    tensor_fields = {"name": "x", "datatype": "FP32", "shape": [1, 1], "contents": {"fp32_contents": [5]}}
    request = {
        "model_name": "adder",
        "model_version": "" if changes else "2",
        "inputs": [tensor_fields],
        "parameters": parameters,
    }
    with grpc.insecure_channel(server.address) as channel, pytest.raises(grpc.RpcError) as caught:
        stub = triton.service_pb2_grpc.GRPCInferenceServiceStub(channel)
        stub.ModelInfer(triton.service_pb2.ModelInferRequest(**request))
    assert caught.value.code().name == ("INVALID_ARGUMENT" if changes else "NOT_FOUND")
    assert add_value(client, 1, 11, sequence_end=True) == 2


def test_only_a_recurrent_model_needs_a_sequence(client):
    indices = triton.InferInput("i", [2], "INT64").set_data_from_numpy(np.array([2, 0]))
    assert client.infer("lookup", [indices]).as_numpy("y").tolist() == [30, 10]
    with pytest.raises(triton.InferenceServerException, match="sequence_id"):
        client.infer("adder", make_inputs(1))


def test_pipelined_sequences_keep_their_order_around_an_error(client):
    results = queue.SimpleQueue()
    client.start_stream(lambda result, error: results.put(error or result))
    for step in range(100):
        for sequence in (101, 102, 103):
            flags = {"sequence_id": sequence, "sequence_start": step % 25 == 0, "sequence_end": step % 25 == 24}
            client.async_stream_infer("adder", make_inputs(sequence), request_id=f"{sequence} {step}", **flags)
        client.async_stream_infer("adder", make_inputs(np.inf), sequence_id=101)
    client.stop_stream()
    replies = [results.get_nowait() for _ in range(400)]
    assert all(isinstance(error, triton.InferenceServerException) for error in replies[3::4])
    del replies[3::4]
    for result in replies:
        sequence, step = map(int, result.get_response().id.split())
        assert result.as_numpy("y") == sequence * (1 + step % 25)
        assert result.get_response().parameters["triton_final_response"].bool_param


def test_typed_contents_are_accepted(server):
    tensor_fields = {"name": "i", "datatype": "INT64", "shape": [1], "contents": {"int64_contents": [1]}}
    with grpc.insecure_channel(server.address) as channel:
        stub = triton.service_pb2_grpc.GRPCInferenceServiceStub(channel)
        reply = stub.ModelInfer(triton.service_pb2.ModelInferRequest(model_name="lookup", inputs=[tensor_fields]))
    assert np.frombuffer(reply.raw_output_contents[0], np.float32) == 20


def test_an_expired_sequence_is_an_error(tmp_path):
    with start_policy_server(save_adder(tmp_path / "adder.onnx"), "--idle-seconds", 0.3, "--max-memories", 1) as server:
        client = triton.InferenceServerClient(server.address)
        add_value(client, 1, 1, sequence_start=True)
        time.sleep(1)
        with pytest.raises(triton.InferenceServerException, match="expired"):
            add_value(client, 1, 1)
        assert add_value(client, 5, 2, sequence_start=True) == 5


@pytest.mark.parametrize(
    "name", ["ModelInferRequest", "ModelStreamInferResponse", "ModelMetadataResponse", "ModelConfigResponse"]
)
def test_our_fields_have_tritons_numbers_and_types(name):
    def compare_fields(actual_type, expected_type):
        for field in actual_type.fields:
            if field.name in ("parameters", "contents") and field.number not in expected_type.fields_by_number:
                continue  # One Tensor stands for three of Triton's messages.
            other = expected_type.fields_by_number[field.number]
            assert field.name == other.name
            assert field.type == (other.TYPE_INT32 if other.enum_type else other.type)
            if field.message_type:
                compare_fields(field.message_type, other.message_type)

    compare_fields(getattr(inference_pb2, name).DESCRIPTOR, getattr(triton.service_pb2, name).DESCRIPTOR)


@pytest.mark.parametrize("order", [1, -1])
def test_both_packages_import_together(order):
    modules = ["tritonclient.grpc", "matchfit.serving.server"][::order]
    subprocess.run([sys.executable, "-c", f"import {', '.join(modules)}"], check=True)
