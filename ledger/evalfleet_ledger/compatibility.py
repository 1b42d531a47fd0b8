"""Whether an earlier output may stand for today's plan. Pure rules, with reasons that a person can read."""

from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime, timedelta
from typing import Literal

from evalfleet_ledger.identity import MATCH, Finding, Observation, Verdict, attribution, combine, is_dated
from evalfleet_ledger.plan import VARIABLE, Plan, Route, Source

# Why an output that was made earlier is kept.
Basis = Literal["verified", "assumed", "unknown", "mismatch"]
Compatibility = Literal["fresh", "verified", "assumed-not-verified", "unknown", "mismatch"]

_WINDOW_MAX_S = 1e10  # Three centuries. A much longer window would begin before any datetime.


def changed(what: str, then: object, now: object) -> Iterator[str]:
    if then != now:
        then, now = ("not set" if value is None else str(value) for value in (then, now))
        yield f"{what} was {then}, now {now}" if len(then + now) < 160 else f"{what} changed"


def contradiction(reasons: Iterable[str]) -> Finding:
    found = tuple(reasons)
    return Finding(Verdict.MISMATCH, found) if found else MATCH


def compare_sources(then: Sequence[Source], now: Sequence[Source]) -> Finding:
    """A file that could not be read, then or now, is unknown. It is not changed."""
    old, new = ({source.path: source.digest for source in sources} for sources in (then, now))
    # What an unread file imports is unknown too, so a file that is missing from a list proves nothing.
    complete = all(source.digest or source.path.startswith(VARIABLE) for source in (*then, *now))
    findings = [MATCH]
    for path in sorted(old.keys() | new.keys()):
        if old.get(path) and new.get(path):
            findings.append(contradiction([f"{path} changed"] if old[path] != new[path] else []))
        elif path.startswith(VARIABLE):
            findings.append(Finding(Verdict.UNKNOWN, (f"the agent reads {path}, which may have changed",)))
        elif complete:
            findings.append(contradiction([f"{path} is {'new' if path in new else 'no longer used'}"]))
        else:
            findings.append(Finding(Verdict.UNKNOWN, (f"{path} could not be read",)))
    return combine(findings)


def route_changes(then: Route, now: Route, prefix: str = "") -> Iterator[str]:
    yield from changed(f"{prefix}model", then.model, now.model)
    yield from changed(f"{prefix}provider", then.provider, now.provider)
    yield from changed(f"{prefix}protocol", then.api, now.api)
    if then.api == now.api:
        yield from changed(f"{prefix}adapter version", then.adapter_version, now.adapter_version)
    for key in sorted(then.params.keys() | now.params.keys()):
        if (key in then.params) != (key in now.params) and then.params.get(key) is now.params.get(key):
            yield f"{prefix}{key} changed"  # Between null and not sent.
        yield from changed(f"{prefix}{key}", then.params.get(key), now.params.get(key))


def compare_plans(then: Plan, now: Plan) -> Finding:
    """Route, behaviour and source: all that decides an output, apart from its case and the model's weights.

    A worker checks each request against its plan before sending, and notes any difference in the evidence.
    So a plan speaks for the requests that were made under it.
    """
    reasons = list(route_changes(then.route, now.route))
    reasons += changed("helpers", sorted(then.helpers) or None, sorted(now.helpers) or None)
    for name in sorted(then.helpers.keys() & now.helpers.keys()):
        reasons += route_changes(then.helpers[name], now.helpers[name], f"helper {name}'s ")
    if not (then.agent and now.agent):
        return contradiction([*reasons, *changed("agent", *(p.agent and p.agent.entry for p in (then, now)))])
    for key in ("entry", "skills", "max_turns", "max_tokens", "timeout_s"):
        reasons += changed(f"agent {key}", getattr(then.agent, key), getattr(now.agent, key))
    return combine([contradiction(reasons), compare_sources(then.agent.sources, now.agent.sources)])


def plan_changes(then: Plan, now: Plan) -> Iterator[str]:
    """Every difference but for the cases, grading included."""
    yield from compare_plans(then, now).reasons
    yield from changed("repetitions", then.repetitions, now.repetitions)
    if then.identity["fallbacks"] != now.identity["fallbacks"]:
        yield "fallbacks changed"
    old, new = then.identity["graders"], now.identity["graders"]
    for name in sorted(old.keys() | new.keys()):
        if name not in old:
            yield f"grader {name} is new"
        elif name not in new:
            yield f"grader {name} was removed"
        elif old[name] != new[name]:
            yield f"grader {name} changed"
    for key in then.outcomes.__struct_fields__:
        yield from changed(f"outcomes.{key}", getattr(then.outcomes, key), getattr(now.outcomes, key))


def compatibility(
    then: Plan, now: Plan, snapshot: str | None, observations: Sequence[Observation], *, was_assumed: bool
) -> Finding:
    """For an output whose case has the same input as today's."""
    findings = [compare_plans(then, now), attribution(now.route, snapshot, observations)]
    findings += [Finding(Verdict.UNKNOWN, (seen.unverified,)) for seen in observations if seen.unverified]
    if not (now.route.pinned or is_dated(now.route.model)):
        findings.append(
            Finding(Verdict.UNKNOWN, (f"{now.route.model} is not pinned, so it may have changed",))
        )
    elif was_assumed:
        findings.append(Finding(Verdict.UNKNOWN, ("it was only assumed before",)))
    return combine(findings)


def window(now: datetime, within_s: float | None) -> tuple[datetime, datetime] | tuple[None, None]:
    """When an original attempt must have begun to be assumed unchanged. A missing time is in no window."""
    if not within_s:
        return None, None
    return now - timedelta(seconds=min(within_s, _WINDOW_MAX_S)), now


def basis(verdict: Verdict, *, in_window: bool) -> Basis:
    if verdict is Verdict.UNKNOWN:
        return "assumed" if in_window else "unknown"
    return "verified" if verdict is Verdict.MATCH else "mismatch"


_WORST_FIRST: dict[Basis, Compatibility] = {
    "mismatch": "mismatch",
    "unknown": "unknown",
    "assumed": "assumed-not-verified",
    "verified": "verified",
}


def worst(kept: Iterable[Basis]) -> Basis | None:
    found = set(kept)
    return next((each for each in _WORST_FIRST if each in found), None)


def overall(kept: Iterable[Basis]) -> Compatibility:
    """What a report says of the earlier outputs that a run keeps."""
    found = worst(kept)
    return _WORST_FIRST[found] if found else "fresh"
