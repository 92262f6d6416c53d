import ipaddress
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from dataclasses import fields
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from matchfit.cli import live_view, options
from matchfit.errors import MatchfitError

if TYPE_CHECKING:
    from matchfit.hfo.server.match import Match

_COUNT = click.IntRange(1 - (1 << 31), (1 << 31) - 1, clamp=True)
_TEAM_PREFIXES = {"base": "base", "helios": "HELIOS"}
_SHOW_DEFAULT: dict[str, Any] = {"show_default": True}
_MATCHFIT_FLAGS = ("--host", "--watch", "--watch-port", "--trusted-network")


class _AbbreviatingCommand(click.Command):
    """Accepts a prefix of one of upstream's flags, as upstream's launcher does, if the prefix is unambiguous."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        all_flags = [flag for option in self.get_params(ctx) for flag in option.opts]
        upstream_flags = [flag for flag in all_flags if flag not in _MATCHFIT_FLAGS]

        def expand_flag(argument: str) -> str:
            prefix, equals, value = argument.partition("=")
            candidates = [flag for flag in upstream_flags if flag.startswith(prefix)]
            is_abbreviation = prefix.startswith("--") and prefix not in all_flags and len(candidates) == 1
            return candidates[0] + equals + value if is_abbreviation else argument

        return super().parse_args(ctx, [expand_flag(argument) for argument in args])


@click.command("hfo-server", cls=_AbbreviatingCommand)
@click.option(
    "--host", default="127.0.0.1", envvar="MATCHFIT_LISTEN", help="The address to listen on.", **_SHOW_DEFAULT
)
@click.option("--port", type=options.PORT, default=6000, help="UDP; 0 takes a free one.", **_SHOW_DEFAULT)
@click.option("--offense-agents", default=0, help="Attackers that join over the network.")
@click.option("--defense-agents", default=0, help="Defenders that join over the network.")
@click.option("--offense-npcs", default=0, help="Scripted attackers.")
@click.option("--defense-npcs", default=0, help="Scripted defenders; the first is the goalie.")
@click.option("--agent-play-goalie", is_flag=True, help="An agent is the goalie.")
@click.option("--trials", type=_COUNT, default=-1, help="End after this many trials.")
@click.option("--frames", type=_COUNT, default=-1, help="End after this many frames.")
@click.option("--frames-per-trial", type=_COUNT, default=1000, **_SHOW_DEFAULT)
@click.option(
    "--untouched-time", type=_COUNT, default=100, help="End a trial after this many untouched frames.", **_SHOW_DEFAULT
)
@click.option("--offense-on-ball", type=_COUNT, default=0, help="The attacker who starts on the ball, from 1.")
@click.option("--ball-x-min", default=0.0, **_SHOW_DEFAULT)
@click.option("--ball-x-max", default=0.2, **_SHOW_DEFAULT)
@click.option("--ball-y-min", default=-0.8, **_SHOW_DEFAULT)
@click.option("--ball-y-max", default=0.8, **_SHOW_DEFAULT)
@click.option("--fullstate", is_flag=True, help="Send players the exact state.")
@click.option("--no-sync", is_flag=True, help="Run in real time, ten cycles a second.")
@click.option("--deterministic", is_flag=True, help="No noise in motion and kicks.")
@click.option("--seed", type=int, default=-1, help="[default: a random one]")
@click.option("--message-size", type=_COUNT, default=1000, help="The maximum length of a say message.", **_SHOW_DEFAULT)
@click.option("--log-dir", type=click.Path(readable=False), help="The directory for logs.  [default: log]")
@click.option("--no-logging", is_flag=True, help="Write no logs.")
@click.option("--hfo-logging", is_flag=True, help="List the trials in a log, even with --no-logging.")
@click.option("--record", is_flag=True, help="Log each scripted player's features and actions.")
@live_view.watch
@live_view.watch_port
@click.option("--trusted-network", is_flag=True, help="Do not warn that anyone who reaches --host can join.")
@click.option("--headless", is_flag=True, help="Accepted for compatibility; it has no effect.")
@click.option("--offense-team", default="base", hidden=True)
@click.option("--defense-team", default="base", hidden=True)
@click.option("--verbose", is_flag=True, hidden=True)
def command(**flags: Any) -> None:
    """Run an HFO server: a reimplementation, with the flags of upstream's bin/HFO."""
    from matchfit.hfo.server.transport import Transport

    offense_name, defense_name = _get_team_name(flags, "offense"), _get_team_name(flags, "defense")
    _clamp_ball_ranges(flags)
    with suppress(KeyboardInterrupt), ExitStack() as stack:
        # Launch scripts start their agents after a fixed sleep, so the port is taken before the slow imports.
        transport = stack.enter_context(closing(Transport(flags["host"], flags["port"])))
        from matchfit.hfo.game.task import Task
        from matchfit.hfo.game.world import DEFENSE, OFFENSE
        from matchfit.hfo.server.connections import Options
        from matchfit.hfo.server.match import Match
        from matchfit.rpc.sockets import is_network_trusted

        flags["sync"] = not flags["no_sync"]
        flags["team_names"] = {OFFENSE: offense_name, DEFENSE: defense_name}
        task, server_options = (
            {f.name: flags[f.name] for f in fields(cls) if f.name in flags} for cls in (Task, Options)
        )
        match = Match(Task(**task), Options(**server_options), transport)
        if not (flags["trusted_network"] or is_network_trusted() or ipaddress.ip_address(transport.host).is_loopback):
            _print_warning(f"anyone who reaches {transport.host}:{transport.port} can join; there is no authentication")
        with match.connections.admit_in_background():  # The logs have kernels of their own.
            observers = _open_logs(match, flags, stack)
        if flags["watch"] or flags["watch_port"] is not None:
            observers.append(_open_view(match, flags["watch_port"], stack))
        match.play(observers)


def _get_team_name(flags: dict[str, Any], side: str) -> str:
    """Return the name that agents of `side` join under. Only the base team has scripted players."""
    team = flags[f"{side}_team"]
    if team not in _TEAM_PREFIXES or (team != "base" and flags[f"{side}_npcs"]):
        raise MatchfitError(f"--{side}-team {team} is not supported; leave it out, or connect that team as agents")
    return _TEAM_PREFIXES[team] + ("_left" if side == "offense" else "_right")


def _clamp_ball_ranges(flags: dict[str, Any]) -> None:
    """As upstream does, clamp each bound to the half pitch, and raise a maximum that is below its minimum."""
    for axis, lower_bound in (("x", 0.0), ("y", -1.0)):
        for name in (f"ball_{axis}_min", f"ball_{axis}_max"):
            value = flags[name]
            flags[name] = lower_bound = min(max(value, lower_bound), 1.0)
            if abs(value - flags[name]) > 0:
                _print_warning(f"--{name.replace('_', '-')} {value:g} is clamped to {flags[name]:g}, as on upstream")


def _print_warning(message: str) -> None:
    click.echo(f"matchfit: {message}", err=True)


def _open_logs(match: "Match", flags: dict[str, Any], stack: ExitStack) -> "list[Callable[[Match], None]]":
    """Open the logs. An unwritable directory is an error if logs were requested, and otherwise a warning."""
    if flags["no_logging"] and not (flags["hfo_logging"] or flags["record"]):
        return []
    from matchfit.hfo.server.logs import GameLog, PlayerRecordLog, TrialLog

    directory = Path(flags["log_dir"] or "log").expanduser()
    log_types: list[Any] = [TrialLog] * flags["hfo_logging"] if flags["no_logging"] else [GameLog, TrialLog]
    if flags["record"]:
        scripted_indices = match.objects["is_scripted"].nonzero()[0].tolist()
        log_types += [partial(PlayerRecordLog, player_index=index) for index in scripted_indices]
    try:
        directory.mkdir(parents=True, exist_ok=True)
        return [stack.enter_context(closing(cls(directory, match))) for cls in log_types]
    except OSError as error:
        problem = f"cannot write logs in {directory} ({error.strerror})"
        if flags["log_dir"] or flags["hfo_logging"] or flags["record"]:
            raise MatchfitError(f"{problem}; give another --log-dir") from error
        _print_warning(f"{problem}, so there will be none; give --log-dir or --no-logging")
        return []


def _open_view(match: "Match", port: int | None, stack: ExitStack) -> "Callable[[Match], None]":
    from matchfit.hfo.game.world import IN_GAME, OUTCOME_NAMES

    view = stack.enter_context(live_view.open_view("Half Field Offense", port, paced=match.options.sync))

    def show_cycle(match: "Match") -> None:
        view.show_cycle(match.objects)
        if match.outcome != IN_GAME:
            view.end_trial(OUTCOME_NAMES[match.outcome])

    return show_cycle
