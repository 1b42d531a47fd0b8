"""Watching a fleet: `flower`, `metrics` and `health`."""

from functools import partial
from typing import Annotated

import typer

from evalfleet.cli.options import Host, JsonLogs, Port
from evalfleet.terminal import tell


def flower(port: Port = 5555, host: Host = "127.0.0.1", json_logs: JsonLogs = False) -> None:
    """Serve Flower: each worker, and each slot's task with its outcome."""
    from evalfleet import logs
    from evalfleet.connect import open_fleet
    from evalfleet.monitoring.flower import application
    from evalfleet.monitoring.serving import Door

    logs.configure(as_json=json_logs)
    door = Door(host, port)
    with open_fleet() as fleet:
        door.serve("Flower", partial(application, fleet.broker))


def metrics(port: Port = 9464, host: Host = "127.0.0.1", json_logs: JsonLogs = False) -> None:
    """Serve Prometheus metrics: slots, dead letters, leases, queues, tokens and cost."""
    from evalfleet import logs
    from evalfleet.connect import open_fleet
    from evalfleet.monitoring.metrics import application
    from evalfleet.monitoring.serving import Door

    logs.configure(as_json=json_logs)
    door = Door(host, port)
    with open_fleet() as fleet:
        door.serve("The metrics page", partial(application, fleet.ledger, fleet.broker))


def health(
    worker: Annotated[bool, typer.Option("--worker", help="Also need a live worker on this host.")] = False,
    reconciler: Annotated[bool, typer.Option("--reconciler", help="Also need a live reconciler.")] = False,
    port: Annotated[
        int | None,
        typer.Option(min=1, max=65535, help="Also need Flower, metrics or the viewer on this local port."),
    ] = None,
) -> None:
    """Exit 0 if Postgres and Redis answer, and 1 if not."""
    from evalfleet.monitoring.health import of_fleet, of_server

    if trouble := of_fleet(worker=worker, reconciler=reconciler) or (port and of_server(port)):
        tell(trouble)
        raise typer.Exit(1)
    tell("Healthy.")
