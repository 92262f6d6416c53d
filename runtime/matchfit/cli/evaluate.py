"""`matchfit evaluate`."""

from itertools import count
from typing import Any

import click

from matchfit.cli import options
from matchfit.cli.progress import open_progress_bar
from matchfit.cli.results import print_metrics, reserve_stdout


@click.command("evaluate")
@click.argument("source", metavar="POLICY")
@click.option("--env", help="[default: the one that it was trained on]")
@click.option("--set", "assignments", type=options.Assignment(parses_value=True), multiple=True, help="env.KEY=VALUE")
@options.wrappers
@click.option("--against", metavar="POLICY", help="This policy plays the other side.")
@click.option("--episodes", type=options.COUNT, default=1000, show_default=True)
@click.option("--seed", type=options.SEED, default=0, help="Different seeds give different episodes.")
@click.option("--sample", is_flag=True, help="Sample actions from the policy's distribution.")
@click.option("--stock", is_flag=True, help="Play stock MiniGrid, not the batched engine.")
@click.option("--batch", type=click.IntRange(1, 4096), default=250, show_default=True, help="Episodes played at once.")
@options.device
@options.state
@options.replay
@options.as_json
def command(
    source: str,
    assignments: tuple[tuple[str, Any], ...],
    episodes: int,
    device: str,
    state: tuple[tuple[str, str], ...],
    as_json: bool,
    **arguments: Any,
) -> None:
    """Score a policy on any Gymnasium or PettingZoo environment, or in the HFO simulator.

    POLICY is a shipped agent, an .onnx file, a run directory or grpc://HOST:PORT/NAME.
    """
    from matchfit import evaluate, load

    json_file = reserve_stdout() if as_json else None
    with load(source, device=device, state=dict(state)) as policy, open_progress_bar() as show_progress:
        episode_counter = count(1)

        def report_episode(_: Any) -> None:
            show_progress((number := next(episode_counter)) / episodes, f"{number} episodes")

        result = evaluate(policy, episodes=episodes, settings=dict(assignments), on_episode=report_episode, **arguments)
    print_metrics(result, as_json, json_file)
