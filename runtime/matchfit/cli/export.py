from pathlib import Path

import click

from matchfit.cli import options


@click.command("export")
@click.argument("run_directory", metavar="DIR", type=options.DIRECTORY)
@click.option("-o", "--output", required=True, type=options.NEW_FILE, help="The .onnx file to write.")
@click.option("--checkpoint", type=click.Choice(["best", "last"]), default="best", show_default=True)
def command(run_directory: Path, output: Path, checkpoint: str) -> None:
    """Export a run's checkpoint to ONNX, and check it against torch."""
    from matchfit_train.export.agent import export_run

    difference = export_run(run_directory, output, checkpoint)
    verification = (
        "It is a copy of the run's best.onnx"
        if difference is None
        else f"Its outputs are within {difference:.1g} of torch's"
    )
    click.echo(f"Wrote {output}. {verification}.", err=True)
