"""Tracing a torch module to ONNX, and writing the result."""

import io
import json
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import onnx
import torch
from google.protobuf.message import DecodeError
from torch import Tensor, nn

from matchfit import __version__
from matchfit.envs.spaces.actions import ActionSpec
from matchfit.errors import MatchfitError
from matchfit.policy import base, runs
from matchfit.policy.action_mask import SIZES_KEY
from matchfit.system.files import validate_replaceable, write_atomically


def trace_module(
    module: nn.Module,
    inputs: Mapping[str, Tensor],
    output_names: Sequence[str],
    metadata: dict[str, Any],
    batch_axes: Mapping[str, int] | None = None,
) -> onnx.ModelProto:
    """Trace `module` on `inputs`. Each tensor has a dynamic batch axis: 0, or its entry in `batch_axes`."""
    axes = dict.fromkeys([*inputs, *output_names], 0) | dict(batch_axes or {})
    file = io.BytesIO()
    try:
        with warnings.catch_warnings(action="ignore"):  # Callers compare the result with torch.
            torch.onnx.export(
                module,
                tuple(inputs.values()),
                file,  # type: ignore[arg-type]
                input_names=list(inputs),
                output_names=list(output_names),
                dynamic_axes={name: {axis: "batch"} for name, axis in axes.items()},
                opset_version=18,
                dynamo=False,  # Every evaluation exports, and the torch.export-based exporter takes seconds.
            )
    except torch.onnx.OnnxExporterError as error:
        raise MatchfitError(f"a layer of this policy has no ONNX form: {str(error).splitlines()[0]}") from error
    model = onnx.load_from_string(file.getvalue())
    description = json.dumps({"format": base.FORMAT, **metadata, "matchfit": __version__})
    onnx.helper.set_model_props(model, {base.METADATA_KEY: description})
    return model


def describe_spaces(input_paths: Mapping[str, Sequence[Any]], actions: ActionSpec) -> dict[str, Any]:
    """Return the metadata with which `Players.predict` converts the environment's observations and actions."""
    metadata: dict[str, Any] = {"input_paths": input_paths}
    metadata |= {"action_layout": actions.layout} if actions.layout else {}
    return metadata | ({SIZES_KEY: list(actions.sizes)} if actions.is_masked else {})


def write_agent(path: Path, model: bytes) -> None:
    validate_output_path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, model)


def validate_output_path(path: Path) -> None:
    """Allow a new .onnx file or an earlier export, but never a file of a run directory."""
    if path.suffix != ".onnx":
        raise MatchfitError(f"cannot export to {path}; give an .onnx file")
    runs.validate_outside_runs(path)
    validate_replaceable(path, "an agent", _is_exported_agent)


def _is_exported_agent(content: bytes) -> bool:
    try:
        return any(entry.key == base.METADATA_KEY for entry in onnx.load_from_string(content).metadata_props)
    except DecodeError:
        return False
