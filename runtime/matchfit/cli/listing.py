import json
from collections.abc import Iterable, Sequence

import click


@click.group("list")
def command() -> None:
    """List the algorithms, their settings, the environments or the shipped agents."""


@command.command("algorithms")
def list_algorithms() -> None:
    """List the algorithms and the action spaces that they support."""
    from matchfit_train.algorithms import ALGORITHMS

    _print_table(
        (name, algorithm.description, ", ".join(algorithm.action_types).replace("_", "-"))
        for name, algorithm in ALGORITHMS.items()
    )


@command.command("settings")
@click.argument("algorithm", metavar="ALGO")
@click.option("--env", help="Settings and their defaults depend on it. [default: a small task that ALGO supports]")
@click.option("--preset", default="default", help="default, paper or replication.")
@click.option("--device", type=click.Choice(["cpu", "cuda"]), default="cpu", help="Some defaults differ on a GPU.")
def list_settings(algorithm: str, env: str | None, preset: str, device: str) -> None:
    """List the settings of ALGO, the most common first, with their defaults and where those come from."""
    from matchfit.envs.adapters import make_adapter
    from matchfit_train.algorithms import ALGORITHMS, PARAMETERIZED
    from matchfit_train.config.aliases import get_aliases
    from matchfit_train.config.run_config import get_defaults
    from matchfit_train.config.settings import describe_setting, sort_keys

    is_parameterized = algorithm in ALGORITHMS and ALGORITHMS[algorithm].action_types == PARAMETERIZED
    env = env or ("matchfit/Platform-v0" if is_parameterized else "CartPole-v1")
    fields, defaults = get_defaults(algorithm, make_adapter(env), preset, for_gpu=device == "cuda")
    aliases = get_aliases(ALGORITHMS[algorithm].preset_sections, fields)
    click.echo(f"{algorithm} on {env}")
    rows = [("setting", "default", "origin", "description")]
    for key in sort_keys(fields):
        rows.append(
            (key, json.dumps(defaults[key].value), defaults[key].origin, describe_setting(key, fields[key], aliases))
        )
    _print_table(rows)


@command.command("envs")
def list_envs() -> None:
    """List the registered environments. Commands also accept a custom one as module:Id."""
    import gymnasium
    import minigrid  # noqa: F401

    import matchfit.envs  # noqa: F401

    click.echo("\n".join(sorted(gymnasium.registry, key=lambda name: (not name.startswith("matchfit/"), name))))


@command.command("agents")
def list_agents() -> None:
    """List the shipped agents with their algorithms and environments."""
    from matchfit.policy.loader import load, shipped_agents

    metadata_by_name = {name: load(path).metadata for name, path in shipped_agents().items()}
    _print_table((name, metadata["algorithm"], metadata["env"]) for name, metadata in metadata_by_name.items())


def _print_table(rows: Iterable[Sequence[str]]) -> None:
    table = list(rows)
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    for row in table:
        click.echo("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())
