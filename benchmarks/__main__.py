"""Time each feature through each interface, beside the peers that are installed. See docs/performance.md."""

import importlib

import click

DEFAULT_SUITES = ("simulators", "grids", "matches", "skills", "training", "serving", "commands", "containers")
OPTIONAL_SUITES = (
    "solving",
    "soak",
    "foreign_models",
    "serving_cores",
    "gpu_serving",
    "gpu_simulators",
    "gpu_training",
    "cold_start",
)


@click.command()
@click.argument("suites", nargs=-1, type=click.Choice([*DEFAULT_SUITES, *OPTIONAL_SUITES]))
def main(suites: tuple[str, ...]) -> None:
    """Run these suites, on an idle machine. By default, all but those that are long or need a GPU."""
    for suite in suites or DEFAULT_SUITES:
        print(f"\n## {suite}\n", flush=True)
        importlib.import_module(f"benchmarks.{suite}").run()


if __name__ == "__main__":
    main()
