"""Checkpoint files: nested state in a safetensors file, with everything but tensors as JSON in its header."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.numpy import load_file, save_file

from matchfit.policy.runs import FORMAT, RECORD_FILENAME, read_checkpoint_header
from matchfit.system.files import replace_atomically

PERIODIC_DIRECTORY = "checkpoints"  # In a run directory.


def is_periodic_checkpoint(directory: Path) -> bool:
    return directory.parent.name == PERIODIC_DIRECTORY and (directory.parent.parent / RECORD_FILENAME).exists()


def write_checkpoint(path: Path, header: dict[str, Any], state: Any) -> None:
    tensors: dict[str, np.ndarray] = {}

    def encode_node(value: Any, name: str) -> Any:
        if isinstance(value, np.ndarray):
            tensors[name] = np.ascontiguousarray(value)
            return {"array": name}
        if isinstance(value, torch.Tensor):
            tensors[name] = value.detach().cpu().contiguous().numpy()
            return {"tensor": name}
        if isinstance(value, dict):  # It is stored as pairs, because its keys may be integers.
            return {"pairs": [[key, encode_node(child, f"{name}.{key}".lstrip("."))] for key, child in value.items()]}
        return {"value": value}

    text = json.dumps({**header, "format": FORMAT, "state": encode_node(state, "")})
    with replace_atomically(path) as temporary_path:
        temporary_path.touch()
        mode = temporary_path.stat().st_mode
        try:
            save_file(tensors, temporary_path, {"matchfit": text})
        except SafetensorError as error:
            raise OSError(str(error)) from error
        temporary_path.chmod(mode)  # safetensors creates files that only their owner can read.


def read_checkpoint(path: Path) -> tuple[dict[str, Any], Any]:
    """Return the header and the state, in the format in which they were written."""
    header, tensors = read_checkpoint_header(path), load_file(path)

    def decode_node(node: dict[str, Any]) -> Any:
        ((node_type, content),) = node.items()
        if node_type == "pairs":
            return {key: decode_node(child) for key, child in content}
        if node_type == "value":
            return content
        return torch.from_numpy(tensors[content]) if node_type == "tensor" else tensors[content]

    return header, decode_node(header.pop("state"))
