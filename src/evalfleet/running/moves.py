"""A changed `base_url` with no `provider`. It may be the same server, so nothing is bought again unasked."""

from msgspec.structs import replace

from evalfleet_ledger import carrying
from evalfleet_ledger.database import Transaction
from evalfleet_ledger.plan import Plan, Route
from evalfleet_ledger.runs import Run


def only_moved(tx: Transaction, run: Run, now: Plan) -> str | None:
    """Why to stop, if URLs alone would keep this run's outputs, or a judge's verdicts, from being used."""
    then = run.plan
    moved: dict[str, tuple[str, str]] = {}

    def back(what: str, old: Route | None, new: Route) -> Route:
        unnamed = old and old.provider == old.base_url and new.provider == new.base_url
        if not (old and unnamed and old.identity != new.identity):
            return new
        if (restored := replace(new, provider=old.provider)).identity == old.identity:
            moved[what] = old.base_url, new.base_url
        return restored

    route = back("the model", then.route, now.route)
    helpers = {name: back(f"helper {name}", then.helpers.get(name), r) for name, r in now.helpers.items()}
    fallbacks = list(now.fallbacks)
    for at, (old, new) in enumerate(zip(then.fallbacks, now.fallbacks, strict=False)):
        fallbacks[at] = back(what := f"the fallback {new.model}", old, new)
        if moved.get(what) == moved.get("the model"):  # It inherits the model's `provider`.
            moved.pop(what, None)
    outputs_at_stake = bool(moved)
    if replace(now, route=route, helpers=helpers, fallbacks=tuple(fallbacks)).generation != then.generation:
        return None
    judges = {grader.name: grader for grader in then.graders}
    for grader in now.graders:
        before = judges.get(grader.name)
        if not (before and grader.route) or before.identity == grader.identity:
            continue
        same_but_route = replace(grader, route=before.route).identity == before.identity
        if same_but_route and carrying.has_grades(tx, run, before.digest):
            back(f"grader {grader.name}'s model", before.route, grader.route)
    if not moved:
        return None
    lines = [
        f"The base_url of {what} was {old} in {run.name}, and is now {new}. If that is the same server, "
        f"add this line beside it and its results are kept:\n    provider: {old}\n"
        for what, (old, new) in moved.items()
    ]
    otherwise = (
        "pass --fresh." if outputs_at_stake else "set `provider` to a new name, and only it is asked again."
    )
    return f"{''.join(lines)}Otherwise {otherwise}"
