from pathlib import Path

import click

from matchfit.cli import options
from matchfit.errors import MatchfitError


@click.command("sweep")
@click.argument("file", type=options.FILE)
@click.option(
    "--out",
    "output_directory",
    type=options.NEW_DIRECTORY,
    help="The parent of the run directories.  [default: runs/FILE_STEM]",
)
@click.option("--workers", type=options.COUNT, help="Concurrent local runs.  [default: usable CPUs ÷ threads]")
@click.option("--ray-address", help="Run on this Ray cluster, such as auto or HOST:6379.")
@click.option("--device", default="cpu", show_default=True, help="cpu, cuda or auto.")
def command(
    file: Path, output_directory: Path | None, workers: int | None, ray_address: str | None, device: str
) -> None:
    """Train every run that a TOML file describes. Run it again to resume."""
    from matchfit_train.experiments.sweeps.plan import read_plan
    from matchfit_train.experiments.sweeps.runner import run_sweep

    jobs, output_directory = read_plan(file), output_directory or Path("runs", file.stem)
    if failures := run_sweep(jobs, output_directory, workers, device, ray_address):
        raise MatchfitError(
            f"{len(failures)} of {len(jobs)} runs failed (see the errors above); run the sweep again to retry them"
        )
    click.echo(f"All {len(jobs)} runs are in {output_directory}. Compare them with matchfit report.", err=True)
