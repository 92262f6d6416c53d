"""The Open Inference protocol over REST, through Triton's stock client, curl and bare requests."""

import http.client
import json
import re
import shutil
import socket
import ssl
import subprocess

import gymnasium
import numpy as np
import pytest
import tritonclient.grpc
import tritonclient.http as triton
import trustme
from hypothesis import given, settings
from hypothesis import strategies as st

import matchfit
import matchfit.envs
from helpers import ROOT, start_policy_server
from models import make_column, save_adder, save_graph

AGENT = "arppo-four-rooms"


@pytest.fixture
def client(server):
    with triton.InferenceServerClient(server.rest) as connected:
        yield connected


def send_request(server, path, body=None, headers=None, context=None):
    """Return the HTTP status and the parsed reply."""
    if context:
        connection = http.client.HTTPSConnection(server.rest, timeout=30, context=context)
    else:
        connection = http.client.HTTPConnection(server.rest, timeout=30)
    text = json.dumps(body) if isinstance(body, dict) else body
    connection.request("GET" if body is None else "POST", path, text, headers or {})
    with connection.getresponse() as response:
        reply = response.status, json.loads(response.read())
    connection.close()
    return reply


def make_body(value, sequence, tensor=None, **parameters):
    tensor_fields = {"name": "x", "datatype": "FP32", "shape": [1, 1], "data": [value]} | (tensor or {})
    return {"inputs": [tensor_fields], "parameters": {"sequence_id": sequence, **parameters}}


def add_value(server, value, sequence, headers=None, context=None, **parameters):
    status, reply = send_request(
        server, "/v2/models/adder/infer", make_body(value, sequence, **parameters), headers, context
    )
    return reply["outputs"][0]["data"][0] if status == 200 else status


def play_episode(select_action):
    """Check `select_action(view, is_first)` against the local agent for one episode."""
    policy = matchfit.load(AGENT)
    env, local = gymnasium.make(policy.metadata["env"]), policy.start()
    obs, steps, reward, done = env.reset(seed=3)[0], 0, 0, False
    while not done:
        action = select_action(obs["image"][None], steps == 0)
        assert action == local.step(obs["image"][None])["action"]
        obs, reward, terminated, truncated, _ = env.step(action)
        steps, done = steps + 1, terminated or truncated
    assert reward > 0 and steps > 5


@pytest.mark.parametrize("binary", [True, False])
def test_tritons_client_plays_a_recurrent_episode(client, binary):
    def select_action(view, is_first):
        obs = triton.InferInput("obs", [1, 7, 7, 3], "UINT8").set_data_from_numpy(view, binary)
        requested = None if binary else [triton.InferRequestedOutput("action", binary_data=False)]
        return client.infer(AGENT, [obs], outputs=requested, sequence_id=41, sequence_start=is_first).as_numpy(
            "action"
        )[0]

    play_episode(select_action)


@pytest.mark.skipif(not shutil.which("curl"), reason="needs curl")
def test_the_documented_curl_command_plays_a_recurrent_episode(server):
    script = re.search(r"```sh\n(step\(\) .*?\n}\n)", (ROOT / "docs/serving.md").read_text(), re.S)[1]

    def select_action(view, is_first):
        line = f"step {json.dumps(is_first)} '{view.ravel().tolist()}'"
        reply = subprocess.check_output(["sh", "-c", script.replace("127.0.0.1:8000", server.rest) + line])
        return json.loads(reply)["outputs"][0]["data"][0]

    play_episode(select_action)


def test_it_describes_itself_and_its_models(client):
    assert client.is_server_live() and client.is_server_ready() and client.is_model_ready("adder", "1")
    assert not client.is_model_ready("absent") and not client.is_model_ready("adder", "2")
    assert "binary_tensor_data" in client.get_server_metadata()["extensions"]
    assert client.get_model_metadata(AGENT)["inputs"] == [{"name": "obs", "datatype": "UINT8", "shape": [-1, 7, 7, 3]}]
    assert client.get_model_config(AGENT)["input"] == [{"name": "obs", "data_type": "TYPE_UINT8", "dims": [7, 7, 3]}]
    with pytest.raises(triton.InferenceServerException, match="did you mean 'adder'"):
        client.get_model_metadata("ader")


def test_a_sequence_continues_over_grpc_and_either_protocol_may_compress(server, client):
    def make_inputs(library):
        return [library.InferInput("x", [500, 1], "FP32").set_data_from_numpy(make_column(*[1] * 500))]

    client.infer(
        "adder", make_inputs(triton), sequence_id="both", sequence_start=True, request_compression_algorithm="gzip"
    )
    with tritonclient.grpc.InferenceServerClient(server.address) as other:
        other.infer("adder", make_inputs(tritonclient.grpc), sequence_id="both", compression_algorithm="deflate")
    last = client.infer("adder", make_inputs(triton), sequence_id="both", sequence_end=True, request_id="r")
    assert (last.as_numpy("y") == 3).all() and last.get_response()["id"] == "r"
    assert add_value(server, 1, "both") == 400


def test_nested_data_and_a_body_of_bare_bytes(server):
    nested = make_body(0, 50, {"shape": [2, 1], "data": [[1], [2.5]]}, sequence_start=True, sequence_end=True)
    assert send_request(server, "/v2/models/adder/versions/1/infer", nested)[1]["outputs"][0]["data"] == [1, 2.5]
    connection = http.client.HTTPConnection(server.rest)
    connection.request("POST", "/v2/models/lookup/infer", np.int64(2).tobytes(), {"Inference-Header-Content-Length": 0})
    assert connection.getresponse().read()[-4:] == np.float32(30).tobytes()
    connection.close()


@pytest.mark.parametrize(
    "body",
    [
        b"",
        b"{",
        b"[" * 50_000,
        b"\xff",
        make_body("1", 60),
        make_body(None, 60),
        make_body(float("nan"), 60),
        make_body(10**400, 60),
        make_body(1, 60, {"data": [1, 2]}),
        make_body(1, 60, {"shape": [1.0, 1]}),
        make_body(1, 60, {"datatype": "BYTES"}),
        make_body(1, 60, {"parameters": {"binary_data_size": 4}}),
        make_body(1, 60, sequence_end="false"),
        make_body(1, 60.0),
        make_body(1, 60) | {"outputs": [{"name": "sum_out"}]},
        make_body(1, 60) | {"outputs": [{"name": "y", "parameters": {"classification": 1}}]},
    ],
    ids=range(16),
)
def test_a_bad_request_is_refused_and_changes_nothing(server, body):
    add_value(server, 1, 60, sequence_start=True)
    status, reply = send_request(server, "/v2/models/adder/infer", body)
    assert status == 400 and reply["error"]
    assert add_value(server, 1, 60, sequence_end=True) == 2


def test_a_body_past_the_limit_is_refused_before_it_is_sent(server):
    assert send_request(server, "/v2/models/adder/infer", b"", {"Content-Length": 1 << 30})[0] == 413


def test_expect_continue_and_a_byte_order_mark(server):
    body = json.dumps(make_body(5, 65, sequence_start=True, sequence_end=True)).encode("utf-8-sig")
    head = b"POST /v2/models/adder/infer HTTP/1.1\r\nHost: localhost\r\nExpect: 100-continue\r\n"
    with socket.create_connection(server.rest.split(":"), 10) as connection:
        connection.sendall(head + b"Content-Length: %d\r\n\r\n" % len(body))
        assert connection.recv(100) == b"HTTP/1.1 100 Continue\r\n\r\n"
        connection.sendall(body)
        (response := http.client.HTTPResponse(connection)).begin()
        assert json.load(response)["outputs"][0]["data"] == [5]


def test_a_wrong_path_or_method(server):
    assert (
        send_request(server, "/v2/models/adder/infer")[0] == send_request(server, "/v2/models/adder", b"{}")[0] == 405
    )
    assert (
        send_request(server, "/v2/models/adder/stats")[0]
        == send_request(server, "/v2/health/../models/adder")[0]
        == 404
    )


def test_an_infinite_output_keeps_its_value_in_json(tmp_path):
    model = save_graph(tmp_path / "a log.onnx", "g (float[B, 1] x) => (float[B, 1] y) { y = Log(x) }")
    with start_policy_server(model, "--http-port", 0) as server:
        assert send_request(server, "/v2/models/a%20log/infer", make_body(0, 0))[1]["outputs"][0]["data"] == [-np.inf]


JSON_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["name", "parameters"]), inner),
    max_leaves=4,
)


@settings(derandomize=True, max_examples=200, deadline=None, database=None)
@given(st.sampled_from(["name", "datatype", "shape", "data", "parameters", "inputs", "outputs", "id"]), JSON_VALUES)
def test_any_value_in_any_field_is_answered_or_refused(server, field, value):
    flags = {"sequence_start": True, "sequence_end": True}
    for body in (make_body(1, 70, {field: value}, **flags), make_body(1, 70, **flags) | {field: value}):
        assert send_request(server, "/v2/models/adder/infer", body)[0] in (200, 400)


@pytest.mark.parametrize(
    "headers",
    [{"Origin": "https://example.com"}, {"Origin": "null"}, {"Sec-Fetch-Site": "cross-site"}, {"Host": "example.com"}],
)
def test_a_web_page_cannot_call_it(server, headers):
    add_value(server, 1, 80, sequence_start=True)
    assert add_value(server, 1, 80, headers | {"Content-Type": "text/plain"}) == 403
    assert send_request(server, "/v2/models/adder", headers=headers)[0] == 403
    assert add_value(server, 1, 80, sequence_end=True) == 2


def test_it_shares_the_token_tls_limits_and_draining(tmp_path):
    authority, context, token = trustme.CA(), ssl.create_default_context(), {"Authorization": "Bearer sesame"}
    authority.configure_trust(context)
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pem := tmp_path / "pem")
    flags = "--http-port", 0, "--tls-cert", pem, "--tls-key", pem, "--max-memories", 1, "--drain-seconds", 100
    with start_policy_server(save_adder(tmp_path / "adder.onnx"), *flags, env={"MATCHFIT_TOKEN": "sesame"}) as server:
        assert send_request(server, "/v2/health/ready", context=context)[0] == 200
        assert add_value(server, 1, 1, None, context, sequence_start=True) == 401
        assert add_value(server, 1, 1, token, context, sequence_start=True) == 1
        assert add_value(server, 1, 2, token, context, sequence_start=True) == 429
        server.terminate()
        server.wait_for_output("Draining 1 sequences")
        assert send_request(server, "/v2/health/ready", context=context)[0] == 503
        assert add_value(server, 1, 2, token, context, sequence_start=True) == 503
        assert add_value(server, 1, 1, token, context, sequence_end=True) == 2
        assert server.wait_for_exit(20) == 0
