import pytest

from helpers import start_policy_server
from models import save_adder, save_lookup


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    directory = tmp_path_factory.mktemp("models")
    models = save_adder(directory / "adder.onnx"), save_lookup(directory / "lookup.onnx"), "arppo-four-rooms"
    with start_policy_server(*models, "--metrics-port", 0, "--http-port", 0) as running:
        yield running
