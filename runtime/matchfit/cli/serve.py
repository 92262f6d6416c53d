import os
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

import click

from matchfit.cli import options
from matchfit.errors import MatchfitError
from matchfit.serving.limits import Limits


def _make_limit_option(flag: str, field: str, value_type: click.ParamType, help_text: str) -> Any:
    return click.option(flag, field, type=value_type, default=getattr(Limits, field), help=help_text)


@click.command("serve", context_settings={"show_default": True})
@click.argument("sources", metavar="[POLICY or DIRECTORY]...", nargs=-1)
@click.option(
    "--host",
    default="127.0.0.1",
    envvar="MATCHFIT_LISTEN",
    help="The address to listen on. Beyond loopback, set MATCHFIT_TOKEN.",
)
@click.option("--port", type=options.PORT, default=50051, help="The gRPC port. 0 selects a free port.")
@click.option("--http-port", type=options.PORT, help="Also serve the Open Inference REST protocol on this port.")
@click.option("--metrics-port", type=options.PORT, help="Serve Prometheus metrics on this port.")
@click.option("--device", type=options.DEVICE, default="auto", help="With auto, each model runs where it is faster.")
@click.option(
    "--workers",
    type=click.IntRange(1, 256),
    help="Processes that handle the protocols. By default one for each usable CPU, up to 4.",
)
@click.option(
    "--state-store",
    metavar="redis://HOST:PORT",
    envvar="MATCHFIT_STATE_STORE",
    help="Keep the state of Open Inference sequences in Valkey or Redis, so that any replica can take any step.",
)
@click.option("--no-auth", is_flag=True, help="Allow listening beyond loopback with no token.")
@click.option("--trusted-network", is_flag=True, help="Allow the token beyond loopback with no TLS.")
@click.option("--tls-cert", type=options.FILE, help="A PEM certificate chain.")
@click.option("--tls-key", type=options.FILE, help="The certificate's PEM key.")
@options.state
@_make_limit_option("--max-megabytes", "max_megabytes", click.IntRange(min=64), "MiB for requests, replies and state.")
@_make_limit_option("--max-memories", "max_sequences", options.COUNT, "Sequences whose state is in this server.")
@_make_limit_option("--max-queue", "max_queued_rows", click.IntRange(1, 1 << 30), "Rows that are queued or running.")
@_make_limit_option("--max-calls", "max_calls", click.IntRange(1, 1 << 30), "Concurrent calls, including streams.")
@_make_limit_option(
    "--idle-seconds", "idle_timeout_seconds", click.FloatRange(0.1, 1e9), "Idle time before state is freed."
)
@_make_limit_option(
    "--drain-seconds", "drain_seconds", click.FloatRange(0, 1e9), "Time for episodes to end after SIGTERM."
)
def command(
    sources: tuple[str, ...],
    host: str,
    port: int,
    http_port: int | None,
    metrics_port: int | None,
    device: str,
    workers: int | None,
    state_store: str | None,
    no_auth: bool,
    trusted_network: bool,
    tls_cert: Path | None,
    tls_key: Path | None,
    state: tuple[tuple[str, str], ...],
    **limits: int,
) -> None:
    """Serve policies over gRPC and REST, each under its name or file stem. By default, the shipped agents."""
    if sys.platform == "win32":
        raise MatchfitError("the server does not run on Windows; use WSL or the matchfit:cpu image")
    with suppress(KeyboardInterrupt):
        from matchfit.policy.loader import SHIPPED_DIRECTORY
        from matchfit.rpc.sockets import is_network_trusted
        from matchfit.serving.access import Access
        from matchfit.serving.server import serve

        token = os.environ.get("MATCHFIT_TOKEN", "").strip()
        is_trusted = trusted_network or is_network_trusted()
        access = Access(host, port, http_port, metrics_port, token, no_auth, is_trusted, tls_cert, tls_key)
        serve(sources or [str(SHIPPED_DIRECTORY)], access, Limits(**limits), device, dict(state), workers, state_store)
