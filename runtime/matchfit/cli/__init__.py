"""The `matchfit` command. Each subcommand's module defers its slow imports until the subcommand runs."""

import gc
import logging
import os
import signal
import sys
import traceback

import click

from matchfit import __version__
from matchfit.cli import (
    doctor,
    evaluate,
    export,
    hfo_agent,
    hfo_server,
    inspect,
    listing,
    play,
    report,
    serve,
    sweep,
    train,
)
from matchfit.errors import MatchfitError, is_from_environment

_COMMANDS = (train, export, inspect, evaluate, serve, play, hfo_server, hfo_agent, sweep, report, listing, doctor)
_EXTRAS = {"ray": "ray"} | dict.fromkeys(("torch", "tensorboard", "matplotlib", "scipy"), "train")


@click.group(
    commands=[module.command for module in _COMMANDS], context_settings={"help_option_names": ["-h", "--help"]}
)
@click.version_option(__version__)
def cli() -> None:
    """Train, export, serve and evaluate agents for Gymnasium environments and Half Field Offense."""


def main() -> None:
    """Run a subcommand, and report user errors as one line without a traceback."""
    # Imports and served batches create few reference cycles, so the garbage collector can run rarely.
    gc.set_threshold(10_000)
    handler = logging.StreamHandler()
    for package in ("matchfit", "matchfit_train"):
        logging.getLogger(package).addHandler(handler)
        logging.getLogger(package).setLevel(logging.INFO)
        logging.getLogger(package).propagate = False
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")  # gRPC's log would duplicate matchfit's error messages.
    os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
    sys.path.append("")  # `--env module:Id` also searches the working directory.
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # Handle SIGTERM like SIGINT, even as PID 1.
    try:
        sys.exit(cli(standalone_mode=False))
    except click.exceptions.NoArgsIsHelpError as error:
        click.echo(error.format_message())
    except click.ClickException as error:
        _exit_with_error(error.format_message(), error.exit_code)
    except (click.Abort, KeyboardInterrupt):
        sys.exit(130)
    except MatchfitError as error:
        if is_from_environment(error.__cause__):
            traceback.print_exception(error.__cause__)
        _exit_with_error(str(error))
    except OSError as error:
        if is_from_environment(error):
            raise
        _exit_with_error(f"{error.filename}: {error.strerror}" if error.filename else str(error))
    except MemoryError:
        _exit_with_error("out of memory; reduce the batch size or the number of environments")
    except ModuleNotFoundError as error:
        if error.name not in _EXTRAS:
            raise
        _exit_with_error(f"this needs {error.name}; install matchfit with its [{_EXTRAS[error.name]}] extra")
    finally:
        gc.freeze()  # Otherwise the interpreter traverses every imported object before it exits.


def _exit_with_error(message: str, exit_code: int = 1) -> None:
    click.echo("matchfit: " + " ".join(message.splitlines()), err=True)
    sys.exit(exit_code)
