from pathlib import Path

import click

from matchfit.cli import options


@click.command("report")
@click.argument("directories", metavar="[DIR]...", nargs=-1, type=options.DIRECTORY)
@click.option(
    "-o",
    "--out",
    "output_directory",
    type=options.NEW_DIRECTORY,
    default="report",
    show_default=True,
    help="The output directory.",
)
@click.option("--agent", "agents", metavar="POLICY", multiple=True, help="An additional HFO agent to rate.")
def command(directories: tuple[Path, ...], output_directory: Path, agents: tuple[str, ...]) -> None:
    """Compare the runs in or under these directories, as an HTML page, PNG plots and CSV tables.

    HFO agents play each other and the scripted teams, and get a rating in each line-up.
    """
    from matchfit_train.experiments.reports.writer import write_report

    for problem in write_report(directories, output_directory, agents):
        click.echo(f"Skipped: {problem}", err=True)
    click.echo(f"Wrote {output_directory / 'index.html'}", err=True)
