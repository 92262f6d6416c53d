import os
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from matchfit.cli import live_view, options
from matchfit.cli.results import collect_episodes, print_results, reserve_stdout
from matchfit.errors import MatchfitError

if TYPE_CHECKING:
    from matchfit.evaluation.match import ServerEvalEnv
    from matchfit.evaluation.replay.live import LiveView

_JOIN_OPTIONS = ("agents", "side", "goalie", "team", "wait")
_EMBEDDED_OPTIONS = ("changes", "against", "hfo_root", "offense_team", "defense_team", "fullstate", "seed", "log_dir")


@click.command("play")
@click.argument("source", metavar="[POLICY]", default="hppo-offense")
@click.option("--host", help="Join the server at this host. With neither --host nor --port, play an embedded match.")
@click.option("--port", type=click.IntRange(1, 65535), help="Join the server at this port.  [with --host: 6000]")
@click.option("--episodes", type=options.COUNT, help="[default: until the server ends the match; embedded, 100]")
@click.option("--agents", type=click.IntRange(1, 11), default=1, help="Joining: the number of players.")
@click.option("--side", type=click.Choice(["offense", "defense"]), help="Joining: which team.  [default: the policy's]")
@click.option("--goalie", is_flag=True, help="Joining: the first player is the goalie, so the side is defense.")
@click.option("--team", help="Joining: the team's name.  [default: base_left or base_right]")
@click.option("--wait", type=click.FloatRange(0.1, 86400), default=5.0, help="Joining: the timeout in seconds.")
@click.option(
    "--set", "changes", type=options.Assignment(parses_value=True), multiple=True, help="Embedded: env.KEY=VALUE"
)
@click.option("--against", metavar="POLICY", help="Embedded: the policy for the other side.")
@click.option("--hfo-root", type=options.DIRECTORY, help="Embedded: start the server of this copy of upstream HFO.")
@click.option("--offense-team", metavar="NAME", help="With --hfo-root: the attacking NPCs' team, from its bin/teams.")
@click.option("--defense-team", metavar="NAME", help="With --hfo-root: the defending NPCs' team.")
@click.option("--fullstate/--no-fullstate", default=True, help="Embedded: whether players receive the exact state.")
@click.option("--seed", type=click.IntRange(0, (1 << 30) - 1), default=1, help="Embedded: the server's seed.")
@click.option("--log-dir", type=options.NEW_DIRECTORY, help="Embedded: write the game log (.rcg) in this directory.")
@click.option("--trusted-network", is_flag=True, help="Allow a token with no TLS, and upstream's server unconfined.")
@live_view.watch
@live_view.watch_port
@click.option(
    "--client", type=click.Choice(["matchfit", "hfo-py"]), default="matchfit", help="The client implementation."
)
@options.device
@options.replay
@options.as_json
def command(source: str, host: str | None, port: int | None, episodes: int | None, **flags: Any) -> None:
    """Play an HFO match with a policy, over UDP.

    POLICY is a shipped agent, an .onnx file, a run directory or grpc://HOST:PORT/NAME. The default, hppo-offense,
    attacks in any line-up.
    """
    is_joining, context = bool(host or port), click.get_current_context()
    for option in context.command.params:
        is_inapplicable = option.name in (_EMBEDDED_OPTIONS if is_joining else _JOIN_OPTIONS)
        if is_inapplicable and context.get_parameter_source(str(option.name)) is click.ParameterSource.COMMANDLINE:
            usage = "an embedded match; leave out --host and --port" if is_joining else "joining a server; give --port"
            raise MatchfitError(f"{option.opts[0]} is for {usage}")
    is_watched = flags["watch"] or flags["watch_port"] is not None
    if is_watched and flags["client"] == "hfo-py":
        raise MatchfitError("the binding provides no player positions; leave out --watch or --client hfo-py")
    if flags["log_dir"] and flags["hfo_root"]:
        raise MatchfitError("--log-dir is for matchfit's server; to keep upstream's logs, start it yourself and join")
    teams = [f"--{side}-team={name}" for side in ("offense", "defense") if (name := flags[f"{side}_team"])]
    if teams and not flags["hfo_root"]:
        raise MatchfitError("only upstream has other teams; give --hfo-root, or use a policy with --against")
    if flags["trusted_network"]:
        os.environ["MATCHFIT_TRUSTED_NETWORK"] = "1"
    json_file = reserve_stdout() if flags["as_json"] else None
    results: list = []
    description: dict[str, Any] = {"policy": source, "env": "HFO", "source": "no server"}
    with suppress(KeyboardInterrupt), ExitStack() as stack:
        from matchfit import load
        from matchfit.evaluation import match

        policy = stack.enter_context(load(source, device=flags["device"]))
        view = stack.enter_context(live_view.open_view(policy.name, flags["watch_port"])) if is_watched else None
        hfo_root: Path | None = flags["hfo_root"]
        if is_joining:
            flags["side"] = flags["side"] or match.get_default_side(policy)
            targets = match.make_targets(
                host or "127.0.0.1", port or 6000, *(flags[name] for name in _JOIN_OPTIONS[:-1])
            )
            eval_env = match.join_server(policy, targets, flags["wait"], flags["client"])
        else:
            episodes = episodes or 100
            server_flags = [
                f"--trials={episodes}",
                f"--seed={flags['seed']}",
                *teams,
                *["--fullstate"] * flags["fullstate"],
            ]
            server_flags += [f"--log-dir={flags['log_dir']}"] if flags["log_dir"] else []
            opponent = flags["against"] and stack.enter_context(load(flags["against"], device=flags["device"]))
            eval_env = match.start_embedded_match(
                policy, options.env_settings(flags["changes"]), server_flags, hfo_root, flags["client"], opponent
            )
        stack.enter_context(eval_env)
        description = {
            "policy": policy.name,
            "env": f"{eval_env.attackers} against {eval_env.defenders}",
            "source": eval_env.source,
        }
        description["success_means"] = eval_env.success_means
        description |= {"against": eval_env.opponent.policy.name} if eval_env.opponent else {}
        if view:
            _attach_view(view, eval_env)
        collect_episodes(results, policy, eval_env, episodes, flags["replay"])
        if hfo_root or flags["log_dir"]:  # This waits for the server to exit and close its logs.
            click.echo("\n".join(eval_env.get_server_summary()), err=True)
    print_results(results, flags["as_json"], json_file, **description)


def _attach_view(view: "LiveView", eval_env: "ServerEvalEnv") -> None:
    """Show the first player's estimate of the match. A real-time server sets the pace itself."""
    from matchfit.hfo.client.team import Team

    def show_cycle(outcome: int) -> None:
        objects, *_ = eval_env.get_scene(0)
        view.show_cycle(objects)
        if outcome:
            view.end_trial(eval_env.outcomes[outcome])

    view.paced = isinstance(eval_env.team, Team) and eval_env.team.players[0].sync
    eval_env.on_cycle = show_cycle
