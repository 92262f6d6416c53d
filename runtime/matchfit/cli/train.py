"""`matchfit train`."""

import os
import sys
from pathlib import Path
from typing import Any

import click

from matchfit.cli import options
from matchfit.cli.progress import open_progress_bar


@click.command("train")
@click.argument("algorithm", metavar="ALGO", required=False)
@click.option("--env", help="An environment id, module:Id, or module:function.")
@click.option("--out", "directory", type=options.NEW_DIRECTORY, help="The run directory.")
@options.wrappers
@click.option("--preset", help="default, paper or replication.")
@click.option("--seed", type=options.SEED, help="[default: 0]")
@click.option("--steps", type=options.COUNT, help="Stop at this many steps, over all resumes.")
@click.option("--minutes", type=click.FloatRange(0, 1e9, min_open=True), help="Stop at this time, over all resumes.")
@click.option("--config", "config_path", type=options.FILE, help="A TOML file of settings.")
@click.option(
    "--set",
    "assignments",
    type=options.Assignment(parses_value=True),
    multiple=True,
    help="env.KEY is for the environment.",
)
@click.option("--against", metavar="POLICY", multiple=True, help="An opponent to train on; league trains both sides.")
@click.option("--device", default="cpu", show_default=True, help="cpu, cuda, cuda:N or auto.")
@click.option("--resume", is_flag=True, help="Continue the run in --out, or start it.")
@click.option("--init-from", type=options.DIRECTORY, metavar="RUN", help="Start from another run's best agent.")
@click.option("--servers", type=click.IntRange(1, 64), help="Train against this many HFO servers, not the simulator.")
@click.option("--hfo-root", type=options.DIRECTORY, help="Take the servers from this installation of upstream HFO.")
@click.option("--trusted-network", is_flag=True, help="Start upstream's servers even if other hosts can reach them.")
def command(
    algorithm: str | None,
    env: str | None,
    directory: Path | None,
    config_path: Path | None,
    assignments: tuple[tuple[str, Any], ...],
    trusted_network: bool,
    **arguments: Any,
) -> None:
    """Train an agent.

    ALGO is ppo, rppo, appo, arppo, a2c, ra2c or sac, and for parameterized actions hppo, sac, pddpg or mpdqn.
    `matchfit train --resume DIRECTORY` continues a run with its own algorithm, environment and budget.
    """
    if arguments["resume"] and algorithm and not directory and Path(algorithm).is_dir():
        directory = Path(algorithm)
        algorithm = None
    required = {"--out": directory} | ({} if arguments["resume"] else {"--env": env, "ALGO": algorithm})
    if missing := [name for name, value in required.items() if not value]:
        raise click.UsageError(f"Missing {' and '.join(missing)}.")
    assert directory

    from matchfit.policy import runs
    from matchfit_train import train
    from matchfit_train.config.run_config import read_overrides

    if trusted_network:
        os.environ["MATCHFIT_TRUSTED_NETWORK"] = "1"
    with open_progress_bar() as show_progress:

        def report_row(fraction: float, row: dict[str, Any]) -> None:
            caption = f"{row['step']:,} steps, {row['seconds']:.0f} s, {row['time/fps']:,.0f} steps/s"
            show_progress(fraction, caption + _format_training(row))
            if "eval/episodes" in row:
                print(f"{caption}: {_format_evaluation(row)}", file=sys.stderr)

        try:
            settings = read_overrides(config_path, assignments)
            train(algorithm, env, directory, settings=settings, progress=report_row, **arguments)
        except KeyboardInterrupt:
            click.echo(f"Stopped. Add --resume to continue from the last checkpoint in {directory}.", err=True)
            raise
    click.echo(f"The best agent is {directory / runs.AGENT_FILENAME}", err=True)


def _format_training(row: dict[str, Any]) -> str:
    success = f", success {row['rollout/success_rate']:.0%}" if "rollout/success_rate" in row else ""
    return f", training return {row['rollout/ep_rew_mean']:.4g}{success}" if "rollout/ep_rew_mean" in row else ""


def _format_evaluation(row: dict[str, Any]) -> str:
    mean_return = f"return {row['eval/mean_reward']:.4g}"
    if row["eval/success_rate"] is None:
        return f"{mean_return} over {row['eval/episodes']} episodes"
    length = f" in {row['eval/mean_steps_to_success']:.1f} steps" if row["eval/success_rate"] else ""
    return f"{row['eval/success_rate']:.1%} of {row['eval/episodes']}{length}, {mean_return}"
