"""Episode playing and result printing for `evaluate` and `play`."""

import json
import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any, TextIO

import click

from matchfit.cli.progress import open_progress_bar

if TYPE_CHECKING:
    from matchfit.evaluation.loop import Episode, EvalEnv
    from matchfit.policy.base import Policy


def collect_episodes(
    finished_episodes: "list[Episode]",
    policy: "Policy",
    eval_env: "EvalEnv",
    episodes: int | None,
    replay: Path | None,
    **options: Any,
) -> None:
    """Append each episode to `finished_episodes` as it ends, so that an interruption loses none.

    If `episodes` is None, play until the environment stops.
    """
    from matchfit.evaluation.loop import play_episodes

    recorder = None
    if replay:
        from matchfit.evaluation.replay import Recorder

        recorder = Recorder(replay, policy.name)
    try:
        with open_progress_bar() as show_progress:
            for episode in play_episodes(policy, eval_env, episodes or 1 << 60, recorder=recorder, **options):
                finished_episodes.append(episode)
                show_progress(len(finished_episodes) / (episodes or 1 << 60), f"{len(finished_episodes)} episodes")
    finally:
        if recorder and finished_episodes:
            recorder.write_replay(finished_episodes)


def print_results(
    finished_episodes: "list[Episode]", as_json: bool, json_file: TextIO | None = None, **run_info: Any
) -> None:
    from matchfit.evaluation.statistics import summarize_episodes

    print_metrics(run_info | summarize_episodes(finished_episodes), as_json, json_file)


def reserve_stdout() -> TextIO:
    """Return the standard output, and send whatever else this process or its children print to standard error."""
    sys.stdout.flush()
    reserved = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    return reserved


def print_metrics(result: dict[str, Any], as_json: bool, json_file: TextIO | None = None) -> None:
    if as_json:
        click.echo(json.dumps(result, default=repr), json_file)
        return
    players = result["policy"] + (f" against {result['against']}" if "against" in result else "")
    click.echo(f"{players} on {result['env']} ({result['source']}): {result['episodes']} episodes")
    if result.get("env_settings"):
        click.echo(f"  settings  {', '.join(f'{name}={value}' for name, value in result['env_settings'].items())}")
    if not result["episodes"]:
        return
    if result["success_rate"] is not None:
        low, high = result["success_interval"]
        success_definition = f": {result['success_means']}" if result.get("success_means") else ""
        click.echo(
            f"  success   {result['success_rate']:.1%} (95% interval {low:.1%} to {high:.1%}){success_definition}"
        )
    success_steps = f"; {result['mean_steps_to_success']:.1f} to success" if result["success_rate"] else ""
    click.echo(f"  steps     {result['mean_steps']:.1f} ± {result['std_steps']:.1f}{success_steps}")
    if result["mean_return"] is not None:
        click.echo(f"  return    {result['mean_return']:.5g} ± {result['std_return']:.3g}")
    click.echo(f"  outcomes  {', '.join(f'{name} {count}' for name, count in result['outcomes'].items())}")
