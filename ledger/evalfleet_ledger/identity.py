"""Which model produced a result. Pure rules, applied when results are read."""

import re
from collections.abc import Iterable, Sequence
from enum import StrEnum
from functools import lru_cache
from typing import NamedTuple

from evalfleet_ledger.plan import Route
from evalfleet_ledger.text import pack_json, unpack_json

_MONTH, _DAY = r"(?:0[1-9]|1[0-2])", r"(?:0[1-9]|[12]\d|3[01])"
_DATE = re.compile(rf"[-@_](?:20\d\d-?{_MONTH}-?{_DAY}|(?P<short>{_MONTH}{_DAY}))")
_LAST_DATE = re.compile(rf"{_DATE.pattern}$")
_DATED = re.compile(rf"{_DATE.pattern}(?:-v\d+:\d+)?$")  # Bedrock adds a version.


class Verdict(StrEnum):
    MATCH = "match"
    MISMATCH = "mismatch"
    UNKNOWN = "unknown"


class Finding(NamedTuple):
    verdict: Verdict
    reasons: tuple[str, ...] = ()


MATCH = Finding(Verdict.MATCH)


def combine(findings: Iterable[Finding]) -> Finding:
    """One contradiction is a mismatch, however much is missing. Only complete agreement is a match."""
    found = list(findings)
    for verdict in (Verdict.MISMATCH, Verdict.UNKNOWN):
        if deciding := [finding for finding in found if finding.verdict is verdict]:
            return Finding(verdict, tuple(dict.fromkeys(r for finding in deciding for r in finding.reasons)))
    return MATCH if found else Finding(Verdict.UNKNOWN, ("nothing was observed",))


class Observation(NamedTuple):
    """Where a `main` request went. An attempt's evidence is the distinct ones, the answering one last.

    A request that failed on the planned route and named no model says nothing, and is left out.
    """

    asked: str
    served: str | None
    fallback: bool
    drift: str | None = None  # How the worker differed from the plan, under `on_drift: continue`.
    unverified: str | None = None  # What the worker could not check, such as a source file.


def pack_evidence(observations: Sequence[Observation]) -> str:
    return _packed(tuple(observations))


@lru_cache(maxsize=256)
def _packed(observations: tuple[Observation, ...]) -> str:
    distinct = list(dict.fromkeys(reversed(observations)))[::-1]
    return pack_json([seen if seen.drift or seen.unverified else seen[:3] for seen in distinct])


def unpack_evidence(evidence: str) -> list[Observation]:
    return [Observation(*item) for item in unpack_json(evidence)]


def is_dated(model: str) -> bool:
    """A dated id always means the same weights."""
    found = _DATED.search(model)
    return bool(found and not (found["short"] and _may_be_size(found["short"])))


def _may_be_size(digits: str) -> bool:
    """Widths and context lengths are multiples of 8, written with no leading zero."""
    return not digits.startswith("0") and int(digits) % 8 == 0


def undated(model: str) -> str:
    """The name less the date that `names_model` allows at its end."""
    return _LAST_DATE.sub("", model)


def names_model(served: str, model: str) -> bool:
    """Whether `served` is this name, or this name plus a date."""
    return served == model or (served.startswith(model) and bool(_DATE.fullmatch(served, len(model))))


def attribution(route: Route, snapshot: str | None, observations: Iterable[Observation]) -> Finding:
    """Whether the planned model produced a result. `snapshot`: the dated name that first answered."""
    return combine(_attribute(route, snapshot, seen) for seen in observations)


def _attribute(route: Route, snapshot: str | None, seen: Observation) -> Finding:
    if seen.fallback:
        return Finding(Verdict.MISMATCH, (f"a request went to the fallback {seen.asked}",))
    if seen.drift:
        return Finding(Verdict.MISMATCH, (seen.drift,))
    if seen.served is None:
        return Finding(Verdict.UNKNOWN, ("the provider did not say which model answered",))
    if seen.served in route.serves:
        return MATCH
    if not names_model(seen.served, route.model):
        return Finding(Verdict.MISMATCH, (f"{route.model} was asked, but {seen.served} answered",))
    if snapshot is not None and seen.served not in (snapshot, route.model):
        return Finding(Verdict.MISMATCH, (f"{route.model} was served by {snapshot}, now by {seen.served}",))
    return MATCH


def credited_model(observations: Sequence[Observation]) -> str | None:
    """The name under which a result is reported: a fallback that took part, else whoever answered."""
    last = next((seen for seen in reversed(observations) if seen.fallback), None)
    if last:
        return last.served or last.asked
    return observations[-1].served if observations else None
