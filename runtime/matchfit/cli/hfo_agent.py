import os
import signal
import sys
from pathlib import Path

import click

from matchfit.cli import options


@click.command("hfo-agent", context_settings={"ignore_unknown_options": True, "allow_interspersed_args": False})
@click.option(
    "--launcher", type=options.NEW_FILE, help="First write a replacement for upstream's bin/HFO to this path."
)
@click.argument("script", type=click.Path(exists=True, dir_okay=False))
@click.argument("args", nargs=-1, type=click.UNPROCESSED)
def command(launcher: Path | None, script: str, args: tuple[str, ...]) -> None:
    """Run an agent or a launch script that was written for upstream HFO, unchanged.

    In SCRIPT and in the processes that it starts, `hfo` and `hfo_py` mean matchfit.hfo.api. ARGS go to the script.
    """
    from matchfit.hfo import upstream_scripts

    if launcher:
        upstream_scripts.install_launcher(launcher.expanduser())
    for signal_number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these, and exec would preserve that
        signal.signal(signal_number, signal.SIG_DFL)
    arguments = [*_make_command(script), *args]
    os.execvpe(arguments[0], arguments, upstream_scripts.make_environment())


def _make_command(script: str) -> list[str]:
    """Return the command that runs `script`, which needs no execute permission unless it is a binary."""
    with Path(script).open("rb") as file:
        first_line = file.readline(256)
    if first_line.startswith(b"\x7fELF"):
        return [str(Path(script).absolute())]
    if first_line.startswith(b"#!") and b"python" not in first_line and not script.endswith(".py"):
        return [*os.fsdecode(first_line[2:]).strip().split(maxsplit=1), script]
    return ["bash" if script.endswith(".sh") else sys.executable, script]
