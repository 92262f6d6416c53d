"""Export of a network to an ONNX model that is verified against it."""

from copy import deepcopy
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from torch import Tensor, nn

from matchfit.errors import MatchfitError
from matchfit.policy import runs
from matchfit.policy.local import OnnxPolicy
from matchfit.policy.signature import Tensors
from matchfit_train.config.run_config import RunConfig
from matchfit_train.export.files import describe_spaces, trace_module, validate_output_path, write_agent
from matchfit_train.networks.base import Network
from matchfit_train.run.migration import load_checkpoint
from matchfit_train.spaces import Spaces
from matchfit_train.tensors import TensorDict, to_tensors
from matchfit_train.trainer import build_network

_TOLERANCE = 1e-3
_PERTURBATION = 1e-5  # Relative to an input. This is about a hundred times float32's rounding error.
_TRACED_BATCH_SIZE = 3


class _FlatStep(nn.Module):
    """`Network.step` with flat arguments: the observations, followed by the state."""

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network
        self.input_names = [spec.name for spec in network.encoder.inputs]
        self.state_names = list(network.make_initial_state(1))

    def forward(self, *tensors: Tensor) -> tuple[Tensor, ...]:
        obs = dict(zip(self.input_names, tensors, strict=False))
        outputs, state = self.network.step(obs, dict(zip(self.state_names, tensors[len(obs) :], strict=True)))
        return *outputs.values(), *state.values()


class ExportedAgent:
    """A snapshot of `network`, as the serialized ONNX `model` and as a `policy` that runs it."""

    def __init__(self, network: Network, metadata: dict[str, Any]) -> None:
        self._network = deepcopy(network).cpu().eval()
        input_paths = {spec.name: spec.path for spec in network.encoder.inputs}
        metadata = metadata | describe_spaces(input_paths, network.actions) | network.describe_outputs()
        self.model = self._trace_network(metadata).SerializeToString()
        self.policy = OnnxPolicy(self.model, "the agent")

    @torch.no_grad()
    def verify_outputs(self) -> float:
        """Run torch and ONNX Runtime on the same inputs, and return the largest relative difference.

        A difference above the tolerance raises, unless rounding errors can explain it.
        """
        rng = np.random.default_rng(0)
        differences, mismatches = [0.0], []
        for batch_size in (1, 7):
            state = self._network.make_initial_state(batch_size)
            for _ in range(8):
                obs = self._network.encoder.make_example(batch_size, rng)
                onnx_results = self.policy.run(obs, {f"{name}_in": tensor.numpy() for name, tensor in state.items()})
                actual = [array for arrays in onnx_results for array in arrays.values()]
                expected, next_state = self._run_torch(obs, state)
                difference = _compute_difference(expected, actual)
                if not (difference >= _TOLERANCE and difference < self._measure_sensitivity(obs, state, expected)):
                    differences.append(difference)
                for expected_array, actual_array in zip(expected, actual, strict=True):
                    if expected_array.dtype.kind != "f":
                        mismatches += (expected_array != actual_array).ravel().tolist()
                state = next_state
        largest = float(np.max(differences))
        if not largest < _TOLERANCE or sum(mismatches) > len(mismatches) / 4:  # A near tie may resolve either way.
            raise MatchfitError(
                f"the export differs from torch by {largest:.2g}; use the versions in constraints.txt, "
                "and an encoder whose operations do not depend on its input's values or batch size"
            )
        return largest

    def _run_torch(self, obs: Tensors, state: TensorDict) -> tuple[list[np.ndarray], TensorDict]:
        """Return the outputs followed by the next state as arrays, and the next state as tensors."""
        outputs, state = self._network.step(to_tensors(obs), state)
        return [tensor.numpy() for tensor in (*outputs.values(), *state.values())], state

    def _measure_sensitivity(self, obs: Tensors, state: TensorDict, expected: list[np.ndarray]) -> float:
        """Return how much torch's results change under a tiny perturbation. A smaller difference may be rounding.

        On inputs far from the training data, a network's sums can reach millions and then nearly cancel.
        """
        rng = np.random.default_rng(0)
        floats = {name: array for name, array in obs.items() if array.dtype == np.float32}
        differences = []
        for _ in range(8):
            perturbed = {
                name: (array * rng.normal(1, _PERTURBATION, array.shape)).astype(np.float32)
                for name, array in floats.items()
            }
            differences.append(_compute_difference(expected, self._run_torch(obs | perturbed, state)[0]))
        return max(differences)

    @torch.no_grad()
    def _trace_network(self, metadata: dict[str, Any]) -> onnx.ModelProto:
        obs = to_tensors(self._network.encoder.make_example(_TRACED_BATCH_SIZE, np.random.default_rng(0)))
        state = self._network.make_initial_state(_TRACED_BATCH_SIZE)
        outputs = self._network.step(obs, state)[0] | {f"{name}_out": tensor for name, tensor in state.items()}
        inputs = obs | {f"{name}_in": tensor for name, tensor in state.items()}
        model = trace_module(_FlatStep(self._network).eval(), inputs, list(outputs), metadata)
        for declared, example in zip(model.graph.output, outputs.values(), strict=True):  # Tracing loses some sizes.
            element_type, shape = declared.type.tensor_type.elem_type, ["batch", *example.shape[1:]]
            declared.CopyFrom(onnx.helper.make_tensor_value_info(declared.name, element_type, shape))
        return model


def make_metadata(config: RunConfig, steps: int, origin: dict[str, Any] | None) -> dict[str, Any]:
    return config.to_dict() | {"steps": steps, "origin": origin}


def export_run(directory: Path, output_path: Path, which: str = "best") -> float | None:
    """Write a run's checkpoint as ONNX. Returns the largest difference from torch, or None if best.onnx was copied."""
    record = runs.read_run(directory)
    validate_output_path(output_path)
    get_checkpoint_path, agent_path = runs.get_checkpoint_path(directory, which), directory / runs.AGENT_FILENAME
    has_custom_encoder = bool(record.get("encoder"))
    if which == "best" and (has_custom_encoder or not get_checkpoint_path.exists()) and agent_path.exists():
        write_agent(output_path, agent_path.read_bytes())
        return None
    if has_custom_encoder:
        raise MatchfitError(f"{directory} has a custom encoder, so only its best agent can be exported")
    header, state = load_checkpoint(get_checkpoint_path)
    config = RunConfig.from_dict(header["config"])
    network = build_network(config, Spaces.from_dict(header["spaces"]))
    network.load_state_dict(state["average" if "average" in state else "network"])
    agent = ExportedAgent(network, make_metadata(config, header["steps"], header["origin"]))
    difference = agent.verify_outputs()
    write_agent(output_path, agent.model)
    return difference


def _compute_difference(expected: list[np.ndarray], actual: list[np.ndarray]) -> float:
    """Return the largest difference between corresponding float arrays, relative to their scale."""
    pairs = [pair for pair in zip(expected, actual, strict=True) if pair[0].dtype.kind == "f" and pair[0].size]
    return float(np.max([np.abs(first - second).max() / (1 + np.abs(second).max()) for first, second in pairs] or 0))
