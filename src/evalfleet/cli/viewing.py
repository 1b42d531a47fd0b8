"""The `view` command."""

from contextlib import closing
from functools import partial

import click

from evalfleet.cli import options
from evalfleet.cli.command import Command


@click.command(cls=Command)
@options.port(default=7878)
@options.host
@options.json_logs
def view(port: int, host: str, json_logs: bool) -> None:
    """Serve the web viewer: runs, plots, transcripts, comparisons and the fleet."""
    from evalfleet import logs
    from evalfleet.monitoring.serving import Door
    from evalfleet.viewer.server import application
    from evalfleet.viewer.source import Source

    logs.configure(as_json=json_logs)
    door = Door(host, port)
    with closing(Source()) as source:
        source.open()  # A wrong setting is an error here, and not on every page.
        door.serve("The viewer", partial(application, source))
