"""`run` and `requeue`, from start to report."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from evalfleet import environment
from evalfleet.connect import Fleet, open_fleet
from evalfleet.running.local_workers import LocalWorkers
from evalfleet.running.options import Options, Stop
from evalfleet.terminal import tell
from evalfleet_ledger.errors import UsageError

# The rest is imported once the first worker is starting, which then takes no time of its own.
if TYPE_CHECKING:
    from evalfleet.evalfile import Eval
    from evalfleet.local import Servers
    from evalfleet.reports import Summary
    from evalfleet.running.launch import Launched
    from evalfleet.running.selection import Selection
    from evalfleet_ledger.database import Ledger
    from evalfleet_ledger.plan import Plan
    from evalfleet_ledger.runs import Run


class Outcome(NamedTuple):
    summaries: "list[Summary]"
    interrupted: bool
    servers: "Servers"


def run(load: "Callable[[], Eval]", folder: Path, options: Options, stop: Stop) -> Outcome:
    """`folder` is the eval's, where a `.env` may hold its keys."""
    with _local_workers(options, folder) as local:
        evaluation = load()
        if options.own_workers != 0:
            evaluation.check_keys()
        local.expect(evaluation.plans)
        with open_fleet(trust_local=True) as fleet:
            from evalfleet.running.launch import launch

            launched = launch(fleet, evaluation, options, _check_fleet(fleet, evaluation.plans, options))
            return _fill(fleet, launched, local, options, stop)


def requeue(
    find: "Callable[[Ledger], list[Run]]", selection: "Selection", options: Options, stop: Stop
) -> Outcome:
    with ExitStack() as stack:
        local = stack.enter_context(_local_workers(options, None))
        with open_fleet(create=False) as fleet:
            from evalfleet.evalfile.routes import check_key
            from evalfleet.running import launch, reuse
            from evalfleet_ledger import lifecycle

            found = find(fleet.ledger)
            folder = Path(found[0].plan.root)
            if environment.load_env(folder):  # The workers that are starting lack these keys.
                local = stack.enter_context(_local_workers(options, folder))
            for each in found:
                if each.status == "cancelled":
                    raise UsageError(f"{each.name} was cancelled for good. `evalfleet run` starts a new run.")
                for route in each.plan.routes if options.own_workers != 0 else ():
                    check_key(route)
            local.expect([each.plan for each in found])
            down = _check_fleet(fleet, [each.plan for each in found], options)
            launched = launch.Launched([], [])
            with lifecycle.planning(fleet.ledger, found[0].plan.eval) as tx:
                for each in found:
                    plan = options.applied_to(each.plan)
                    decision, cases = reuse.resuming(tx, each, plan), each.slots // plan.repetitions
                    if plan.label in down and launch.to_call(tx, decision, plan, cases, selection.reasons):
                        raise UsageError(f"{each.name}: {down[plan.label]}")
                    launched.run_ids.append(each.id)
                    launched.notes.append(launch.resume(fleet, tx, decision, plan, *selection)[1])
            return _fill(fleet, launched, local, options, stop)


def _check_fleet(fleet: Fleet, plans: "Sequence[Plan]", options: Options) -> dict[str, str]:
    """The models that this command's own workers could not call. A fleet may reach what this machine cannot."""
    from evalfleet.running.reach import unreachable
    from evalfleet_ledger import leases

    if options.detach:
        from evalfleet_broker import presence

        if not presence.is_running(fleet.broker, "reconciler"):
            raise UsageError(
                "--detach needs a live reconciler to feed the run, and there is none. "
                "Start `evalfleet reconcile` and `evalfleet worker`, or drop --detach."
            )
    own = not leases.at_work(fleet.ledger) if options.own_workers is None else options.own_workers > 0
    return unreachable(plans) if own else {}


def _local_workers(options: Options, folder: Path | None) -> LocalWorkers:
    with environment.LOCK:
        environment.load_env(folder)
        return LocalWorkers(warm=1 if options.own_workers is None else options.own_workers)


def _fill(fleet: Fleet, launched: "Launched", local: LocalWorkers, options: Options, stop: Stop) -> Outcome:
    from evalfleet.reports import summarize
    from evalfleet.running.attach import Attachment
    from evalfleet.running.progress import Progress
    from evalfleet_ledger import runs

    def watch(seen: "list[Run]", note: str | None) -> None:
        if progress:
            progress(seen, note)

    handed_over = (
        ["Handed over to the fleet. `evalfleet status` shows how it goes."] if options.detach else []
    )
    for note in launched.notes + handed_over if options.progress else ():
        tell(note)
    finished = True
    if not options.detach:
        with Progress() if options.progress else nullcontext() as progress:
            finished = Attachment(fleet, launched.run_ids, local, options.own_workers, watch, stop).stay()
    found = runs.by_id(fleet.ledger, launched.run_ids)
    return Outcome([summarize(fleet.ledger, each.id) for each in found], not finished, fleet.servers)
