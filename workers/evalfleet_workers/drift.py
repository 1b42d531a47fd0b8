"""How this worker differs from the one that planned a run. Checked before any request is sent."""

import os

from evalfleet_ledger.compatibility import changed, compare_sources
from evalfleet_ledger.errors import UsageError
from evalfleet_ledger.identity import Verdict
from evalfleet_ledger.plan import Plan, Route
from evalfleet_workers import sources
from evalfleet_workers.providers import adapter_for


class Drift(UsageError):
    """The run must pause."""

    def __init__(self, difference: str, remedy: str) -> None:
        super().__init__(f"drift: {difference}. {remedy}")


def root_of(plan: Plan) -> str:
    """Where this machine keeps the eval file's folder."""
    return os.environ.get("EVALFLEET_ROOT") or plan.root


def _versions(route: Route) -> list[str]:
    return list(
        changed(f"the {route.api} adapter's version", route.adapter_version, adapter_for(route.api).version)
    )


def check(plan: Plan) -> tuple[str | None, str | None]:
    """The difference that `on_drift: continue` lets pass, and what could not be checked. Raises Drift."""
    root = root_of(plan)
    restore = (
        "Restore it on this worker and run again, or run the eval file as it is now, which makes a new run."
    )
    for grader in plan.graders:
        # Whatever the policy: its grades would be stored as those of the planned grader.
        found = compare_sources(grader.sources, sources.current(root, grader.sources))
        if found.verdict is Verdict.MISMATCH:
            raise Drift(found.reasons[0], restore)
        if grader.route and (versions := _versions(grader.route)):
            raise UsageError(versions[0])

    planned = plan.agent.sources if plan.agent else ()
    found = compare_sources(planned, sources.current(root, planned))
    differences = [(reason, restore) for reason in found.reasons if found.verdict is Verdict.MISMATCH]
    upgrade = "Install the same evalfleet everywhere as began the run, or start over with --fresh."
    for route in (*plan.main_routes, *plan.helpers.values()):
        differences += [(reason, upgrade) for reason in _versions(route)]
    if differences and plan.on_drift == "pause":
        raise Drift(*differences[0])
    unverified = found.reasons[0] if found.verdict is Verdict.UNKNOWN else None
    return differences[0][0] if differences else None, unverified
