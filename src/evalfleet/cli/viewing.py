"""The `view` command."""

from contextlib import closing
from functools import partial

from evalfleet.cli.options import Host, JsonLogs, Port


def view(port: Port = 7878, host: Host = "127.0.0.1", json_logs: JsonLogs = False) -> None:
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
