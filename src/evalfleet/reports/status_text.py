"""The runs and the workers, for the terminal."""

from evalfleet.reports import layout
from evalfleet.reports.layout import STATE_STYLES, dollars, line, styled
from evalfleet.reports.status import Status


def print_status(status: Status) -> None:
    if status.runs:
        rows = [
            [
                styled(run.run, "bold"),
                styled(run.state, STATE_STYLES[run.state]),
                styled(f"{run.results:,} of {run.slots:,}"),
                styled("?" if run.queue_depth is None else f"{run.queue_depth:,}"),
                styled(dollars(run.cost_usd)),
                styled(f"{run.created_at.astimezone():%Y-%m-%d %H:%M}"),
            ]
            for run in status.runs
        ]
        layout.table(
            rows, headers=["Run", "State", "Results", "Queued", "Known cost", "Created"], right=[2, 3, 4]
        )
    else:
        line("No runs yet. Start one with `evalfleet run FILE`.")
    for run in status.runs:
        if run.why_not_moving:
            line()
            line(f"  {run.run}: ", styled(run.why_not_moving, "red" if run.pause_reason else "yellow"))
    line()
    if not status.workers:
        line("  No worker is alive.")
        return
    layout.table(
        (
            [
                worker.name + (" (stopping)" if worker.draining else ""),
                f"{worker.in_flight:,} of {worker.capacity:,}",
                "\n".join(
                    [run for run in worker.runs if run not in worker.notes]
                    + [f"{run}: {note}" for run, note in worker.notes.items()]
                ),
            ]
            for worker in status.workers
        ),
        headers=["Worker", "In flight", "Runs"],
        right=[1],
    )
