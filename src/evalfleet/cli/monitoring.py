"""Watching a fleet: `flower`, `metrics` and `health`."""

import sys
from functools import partial

import click

from evalfleet.cli import options
from evalfleet.cli.command import Command
from evalfleet.terminal import tell


@click.command(cls=Command)
@options.port(default=5555)
@options.host
@options.json_logs
def flower(port: int, host: str, json_logs: bool) -> None:
    """Serve Flower: each worker, and each slot's task with its outcome."""
    from evalfleet import logs
    from evalfleet.connect import open_fleet
    from evalfleet.monitoring.flower import application
    from evalfleet.monitoring.serving import Door

    logs.configure(as_json=json_logs)
    door = Door(host, port)
    with open_fleet() as fleet:
        door.serve("Flower", partial(application, fleet.broker))


@click.command(cls=Command)
@options.port(default=9464)
@options.host
@options.json_logs
def metrics(port: int, host: str, json_logs: bool) -> None:
    """Serve Prometheus metrics: slots, dead letters, leases, queues, tokens and cost."""
    from evalfleet import logs
    from evalfleet.connect import open_fleet
    from evalfleet.monitoring.metrics import application
    from evalfleet.monitoring.serving import Door

    logs.configure(as_json=json_logs)
    door = Door(host, port)
    with open_fleet() as fleet:
        door.serve("The metrics page", partial(application, fleet.ledger, fleet.broker))


@click.command(cls=Command)
@click.option("--worker", is_flag=True, help="Also need a live worker on this host.")
@click.option("--reconciler", is_flag=True, help="Also need a live reconciler.")
@click.option(
    "--port",
    type=click.IntRange(1, 65535),
    metavar="N",
    help="Also need Flower, metrics or the viewer on this local port.",
)
def health(worker: bool, reconciler: bool, port: int | None) -> None:
    """Exit 0 if Postgres and Redis answer, and 1 if not."""
    from evalfleet.monitoring.health import of_fleet, of_server

    if trouble := of_fleet(worker=worker, reconciler=reconciler) or (port and of_server(port)):
        tell(trouble)
        sys.exit(1)
    tell("Healthy.")
