"""Verification of an ONNX export against the torch network."""

import numpy as np
import pytest
import torch

from learning import make_network
from matchfit import MatchfitError
from matchfit_train.export.agent import ExportedAgent

EMPTY_GOAL = "matchfit/HFO-EmptyGoal-v0"


@pytest.fixture
def network():
    return make_network("pddpg", EMPTY_GOAL, "paper")


def test_verification_tolerates_catastrophic_cancellation(network):
    verification_input = network.encoder.make_example(1, np.random.default_rng(0))
    output_layer = network.actor.layers[-1]
    output_layer.weight *= 1e10
    output_layer.bias -= network.actor(torch.from_numpy(verification_input["obs"]))[0]
    export = ExportedAgent(network, {})
    torch_params = network.act(network.encoder.prepare({"obs": torch.from_numpy(verification_input["obs"])}), {})[0][
        "params"
    ]
    assert np.abs(export.policy.run(verification_input, {})[0]["params"] - torch_params.numpy()).max() > 1
    assert export.verify_outputs() < 1e-3


@pytest.mark.parametrize("is_branch_taken", [lambda x: x[0, 0] > 0, lambda x: x.shape[0] == 1], ids=["value", "batch"])
def test_verification_rejects_a_branch_that_tracing_misses(network, is_branch_taken):
    network.actor.register_forward_hook(lambda _, inputs, outputs: outputs + 0.01 * bool(is_branch_taken(inputs[0])))
    with pytest.raises(MatchfitError, match="differs from torch"):
        ExportedAgent(network, {}).verify_outputs()
