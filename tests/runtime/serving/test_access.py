"""A token crosses a network only over TLS, or if the network is declared trusted."""

import select
import socket
import threading

import pytest

import matchfit
from helpers import get_cli_error, start_policy_server
from matchfit.errors import MatchfitError
from models import make_column, save_adder

TOKEN = {"MATCHFIT_TOKEN": "sesame", "MATCHFIT_TRUSTED_NETWORK": ""}
REMOTE_URL = "grpc://policies.invalid:50051/adder"  # Only the mock proxy sees this name.


@pytest.fixture
def proxy(monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        monkeypatch.setenv("grpc_proxy", f"http://127.0.0.1:{listener.getsockname()[1]}")
        monkeypatch.setenv("no_grpc_proxy", "")
        monkeypatch.delenv("MATCHFIT_TRUSTED_NETWORK", raising=False)
        yield listener


def forward_tunnel(listener, port, request_head):
    """Accept one CONNECT, and forward it to `port` on loopback, whichever host it names."""
    with listener.accept()[0] as client_socket, socket.create_connection(("127.0.0.1", port)) as server_socket:
        while not request_head.endswith(b"\r\n\r\n"):
            request_head += client_socket.recv(1)
        client_socket.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
        while data := (source := select.select([client_socket, server_socket], [], [])[0][0]).recv(65536):
            (server_socket if source is client_socket else client_socket).sendall(data)


def test_a_client_sends_nothing_to_another_host_without_tls(proxy):
    with pytest.raises(MatchfitError, match=r"in the clear.*MATCHFIT_TRUSTED_NETWORK=1"):
        matchfit.load(REMOTE_URL, token="sesame", retries=0, timeout=1)
    assert "--trusted-network" in get_cli_error("inspect", REMOTE_URL, env=TOKEN)
    assert not select.select([proxy], [], [], 0)[0]


@pytest.mark.parametrize("by_variable", [False, True])
def test_a_client_sends_the_token_on_a_trusted_network(proxy, tmp_path, monkeypatch, by_variable):
    monkeypatch.setenv("MATCHFIT_TRUSTED_NETWORK", "1" * by_variable)
    with start_policy_server(save_adder(tmp_path / "adder.onnx"), env=TOKEN) as server:
        threading.Thread(
            target=forward_tunnel, args=(proxy, server.port, request_head := bytearray()), daemon=True
        ).start()
        with matchfit.load(REMOTE_URL, token="sesame", trusted_network=not by_variable) as policy:
            assert policy.start().step(make_column(2))["y"] == 2
    assert request_head.startswith(b"CONNECT policies.invalid:50051 ")


def test_a_server_needs_tls_or_a_trusted_network_for_its_token():
    serve = "serve", "absent.onnx", "--host", "0.0.0.0"  # It fails on the model, before it listens.
    assert "in the clear" in get_cli_error(*serve, env=TOKEN)
    assert "absent.onnx" in get_cli_error(*serve, "--trusted-network", env=TOKEN)
    assert "absent.onnx" in get_cli_error(*serve, env=TOKEN | {"MATCHFIT_TRUSTED_NETWORK": "1"})
