"""Resolution of a name, path or address to a Policy."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from matchfit.errors import MatchfitError, suggest_name
from matchfit.policy import runs
from matchfit.policy.base import Policy

SHIPPED_DIRECTORY = Path(__file__).parent.parent / "agents"


def shipped_agents() -> dict[str, Path]:
    return {path.stem: path for path in sorted(SHIPPED_DIRECTORY.glob("*.onnx"))}


def locate_model(source: str) -> tuple[str, Path]:
    """Return the name and the ONNX file of a shipped agent, a file or a run directory."""
    path, shipped = Path(source).expanduser(), shipped_agents()
    if source in shipped:
        if path.exists():
            raise MatchfitError(
                f"{source} is both a shipped agent and a path here; write ./{source} or rename the path"
            )
        return source, shipped[source]
    if path.is_dir():
        runs.read_run(path)
        if not (path / runs.AGENT_FILENAME).exists():
            raise MatchfitError(
                f"{path} has no {runs.AGENT_FILENAME} yet; let the run train until its first evaluation"
            )
        return path.resolve().name, path / runs.AGENT_FILENAME
    if not path.exists():
        raise MatchfitError(
            f"{source} is not a file, a run directory or a shipped agent; {suggest_name(source, shipped)}"
        )
    return path.stem, path


def load(
    source: str | os.PathLike[str], *, device: str = "cpu", state: Mapping[str, str] | None = None, **remote: Any
) -> Policy:
    """Open a local or remote policy.

    Args:
        source: A shipped agent's name, an ONNX file, a run directory, or `grpc://HOST:PORT/NAME`. Use `grpcs://` for
            TLS, and append `?carry` to keep the recurrent state in this process.
        device: Where a local policy runs: "cpu", "cuda", or "auto" for whichever is faster for this model.
        state: Maps a local model's state inputs to their outputs, where names and shapes are ambiguous. An empty
            string marks an input as an observation.
        **remote: Options of a remote policy. `timeout` (10) is the deadline of each call in seconds. `retries` (6) is
            the number of further attempts if the server is unavailable. `carry` is the same as `?carry`. `token`,
            `ca` and `trusted_network` default to MATCHFIT_TOKEN, MATCHFIT_CA and MATCHFIT_TRUSTED_NETWORK.
    """
    source = os.fspath(source)
    if "://" in source:
        from matchfit.policy.remote import RemotePolicy

        return RemotePolicy(source, **remote)
    from matchfit.policy.local import OnnxPolicy

    if remote:
        raise MatchfitError(f"{', '.join(remote)} only applies to a grpc:// policy; leave it out")
    name, path = locate_model(source)
    policy = OnnxPolicy.open(path, name, device, state)
    if unknown := set(state or ()) - policy.input_names:
        raise MatchfitError(f"{path} has no input {min(unknown)} for the state pair; see matchfit inspect")
    return policy
