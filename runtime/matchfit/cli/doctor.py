import json
import sys
from typing import Any

import click

from matchfit.cli import options
from matchfit.errors import MatchfitError, RequestError

_PACKAGES = ("matchfit", "numpy", "numba", "gymnasium", "minigrid", "grpcio", "onnxruntime", "onnxruntime-gpu")
_EXTRAS = {"torch": "train", "pettingzoo": "pettingzoo", "ray": "ray"}


@click.command("doctor")
@click.option("--probe", metavar="HOST:PORT", help="Only check the health of this policy server.")
@click.option(
    "--probe-hfo", type=options.PORT, metavar="PORT", help="Only check that an HFO server answers on this port."
)
@options.as_json
def command(probe: str | None, probe_hfo: int | None, as_json: bool) -> None:
    """Show what is installed and usable. Fails if the installation is broken."""
    if probe:
        return _probe_policy_server(probe)
    if probe_hfo:
        return _probe_hfo_server(probe_hfo)
    import platform
    from importlib import metadata

    from matchfit.envs.kernels.jit import get_cache_directory
    from matchfit.hfo.client.binding import find_binding
    from matchfit.policy.devices import list_runtime_wheels
    from matchfit.policy.loader import load, shipped_agents

    versions = {
        name: package.version for name in (*_PACKAGES, *_EXTRAS) for package in metadata.distributions(name=name)
    }
    report: dict[str, Any] = {"python": platform.python_version(), **versions}
    report |= {
        name: f"not installed; it comes with [{extra}]" for name, extra in _EXTRAS.items() if name not in versions
    }
    problems = []
    if len(list_runtime_wheels()) > 1:
        problems.append("onnxruntime and onnxruntime-gpu overwrite each other; uninstall both, and install one")
    for name in shipped_agents():
        try:
            load(name)
        except MatchfitError as error:
            problems.append(str(error))
    try:
        report["cuda inference"] = load(next(iter(shipped_agents())), device="cuda") and "works"
    except MatchfitError as error:
        report["cuda inference"] = str(error)
    if "torch" in versions:
        from matchfit_train.devices import select_device

        try:
            report["cuda training"] = select_device("cuda") and "torch finds a GPU"
        except MatchfitError as error:
            report["cuda training"] = str(error)
    report["hfo binding"] = find_binding() or "not installed, and not needed"
    report["shipped agents"] = ", ".join(shipped_agents())
    report["kernel cache"] = str(get_cache_directory("hfo").parent)
    if as_json:
        click.echo(json.dumps(report | {"problems": problems}))
    else:
        click.echo(
            "\n".join([*(f"{name:17}{value}" for name, value in report.items()), *(f"PROBLEM: {p}" for p in problems)])
        )
    sys.exit(bool(problems))


def _probe_hfo_server(port: int) -> None:
    """Connect as a monitor, which gets a reply and does not join the match."""
    import socket

    with socket.socket(type=socket.SOCK_DGRAM) as monitor:
        monitor.settimeout(2)
        monitor.sendto(b"(dispinit version 4)\0", ("127.0.0.1", port))
        try:
            monitor.sendto(b"(dispbye)\0", monitor.recvfrom(1)[1])
        except TimeoutError:
            raise MatchfitError(f"no HFO server answers at port {port}; start one") from None


def _probe_policy_server(address: str) -> None:
    from urllib.parse import urlsplit

    from grpc_health.v1.health_pb2 import HealthCheckResponse

    from matchfit.rpc.client import Client

    try:
        parts = urlsplit(f"//{address}")
        client = Client(parts.hostname or "", parts.port or 50051, timeout=3, retries=0)
        reply = client.call_unary("/grpc.health.v1.Health/Check", b"")
    except ValueError:
        raise MatchfitError(f"{address} is not an address; write HOST:PORT") from None
    except RequestError as error:
        raise MatchfitError(f"no policy server answers at {address} ({error.status}); start one") from None
    if HealthCheckResponse.FromString(reply).status != HealthCheckResponse.SERVING:
        raise MatchfitError(f"the policy server at {address} is shutting down")
