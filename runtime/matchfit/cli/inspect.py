import json
from pathlib import Path
from typing import Any

import click

from matchfit.cli import options


@click.command("inspect")
@click.argument("source", metavar="POLICY")
@options.state
@click.option("--trusted-network", is_flag=True, help="Allow the token beyond loopback with no TLS.")
@options.as_json
def command(source: str, state: tuple[tuple[str, str], ...], trusted_network: bool, as_json: bool) -> None:
    """Show a policy's inputs, outputs, state, batching and origin."""
    from matchfit.policy import runs
    from matchfit.policy.loader import load

    remote: dict[str, Any] = {"trusted_network": trusted_network} if "://" in source else {}
    with load(source, state=dict(state), **remote) as policy:
        details: dict[str, Any] = {"env": policy.metadata.get("env"), "algorithm": policy.metadata.get("algorithm")}
        details["steps"] = policy.metadata.get("steps")
        if path := getattr(policy, "path", None):
            details["path"] = str(path.resolve())
            if (directory := Path(source).expanduser()).is_dir():
                details["best_steps"] = details["steps"]
                if (last := runs.get_checkpoint_path(directory, "last")).exists():
                    details["steps"] = runs.read_checkpoint_header(last)["steps"]
            details["state_pairs"] = getattr(policy, "pairs", {})
            details["left_out"] = list(getattr(policy, "omitted_outputs", ()))
    if as_json:
        click.echo(json.dumps(policy.to_dict() | details))
        return
    pairs, omitted_outputs = details.pop("state_pairs", {}), details.pop("left_out", [])
    rows = {"name": policy.name, "version": policy.version, **details}
    rows |= {key: policy.metadata.get(key) for key in ("env_settings", "preset", "seed")}
    rows |= {group: ", ".join(map(str, specs)) or "none" for group, specs in vars(policy.signature).items()}
    rows["state from"] = ", ".join(f"{state_input}={state_output}" for state_input, state_output in pairs.items())
    rows["left out"] = omitted_outputs and f"{', '.join(omitted_outputs)} (only numeric tensors are served)"
    rows["runs"] = policy.batching
    for name, value in rows.items():
        if value not in (None, {}, [], ""):
            click.echo(f"{name:13}{value}")
