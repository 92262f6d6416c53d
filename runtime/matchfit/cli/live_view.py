"""The live view's options, which `play` and `hfo-server` share."""

import os
import sys
from typing import TYPE_CHECKING

import click

from matchfit.cli import options

if TYPE_CHECKING:
    from matchfit.evaluation.replay.live import LiveView

watch = click.option("--watch", is_flag=True, help="Show the match live in a browser, on loopback.")
watch_port = click.option("--watch-port", type=options.PORT, help="Watch at this TCP port.  [default: a free one]")


def open_view(title: str, port: int | None, paced: bool = True) -> "LiveView":
    """Start the view and print its address. On a desktop terminal, also open it in a browser."""
    import threading
    import webbrowser

    from matchfit.evaluation.replay.live import LiveView

    view = LiveView(title, port or 0, paced)
    click.echo(f"Watch at {view.url}", err=True)
    if sys.stderr.isatty() and (sys.platform == "darwin" or {"DISPLAY", "WAYLAND_DISPLAY"} & os.environ.keys()):
        threading.Thread(target=webbrowser.open, args=(view.url,), daemon=True).start()
    return view
