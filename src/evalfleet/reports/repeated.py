"""What a grader makes of each case's repetitions together: pass@k, pass^k and the majority."""

from collections.abc import Callable

from msgspec import Struct

from evalfleet.stats import estimate, pass_at_k, pass_hat_k
from evalfleet_ledger.reading.repetitions import Tallies, Tally


class CaseRate(Struct, frozen=True):
    """A mean over the cases for which it is defined."""

    mean: float | None  # None: it is defined for none.
    stderr: float | None
    ci95: tuple[float, float] | None
    bounds: tuple[float, float]  # Over every case, however its unscored slots were filled.
    cases: int
    undefined: int  # Cases with too few scored results.


class Repeated(Struct, frozen=True):
    k: int
    pass_at_k: CaseRate
    pass_hat_k: CaseRate
    majority: CaseRate
    majority_ties: int  # Cases whose commonest answers differ in score.


def repeated(tallies: Tallies, k: int, *, cases: int, reps: int) -> Repeated:
    tallies = tallies | {(0, 0): Tally(cases=cases - sum(own.cases for own in tallies.values()))}
    return Repeated(
        k=k,
        pass_at_k=_passing(pass_at_k, tallies, k, reps),
        pass_hat_k=_passing(pass_hat_k, tallies, k, reps),
        majority=_majority(tallies, reps),
        majority_ties=sum(own.ties for own in tallies.values()),
    )


def _passing(chance: Callable[[int, int, int], float], tallies: Tallies, k: int, reps: int) -> CaseRate:
    kinds = [(results, passes, own.cases) for (results, passes), own in tallies.items()]
    values = [(chance(results, passes, k), cases) for results, passes, cases in kinds if results >= k]
    low, high = 0.0, float(sum(cases for *_, cases in kinds))
    if k <= reps:
        low = sum(chance(reps, passes, k) * cases for _, passes, cases in kinds)
        high = sum(chance(reps, passes + reps - results, k) * cases for results, passes, cases in kinds)
    return _rate(
        tallies,
        defined=sum(cases for _, cases in values),
        total=sum(value * cases for value, cases in values),
        square_total=sum(value * value * cases for value, cases in values),
        extremes=(low, high),
    )


def _majority(tallies: Tallies, reps: int) -> CaseRate:
    kinds = [(results, own) for (results, _), own in tallies.items()]
    settled = sum(own.vote_sum for results, own in kinds if results == reps)
    return _rate(
        tallies,
        defined=sum(own.cases for results, own in kinds if results),
        total=sum(own.vote_sum for own in tallies.values()),
        square_total=sum(own.vote_square_sum for own in tallies.values()),
        extremes=(settled, settled + sum(own.cases for results, own in kinds if results < reps)),
    )


def _rate(
    tallies: Tallies, *, defined: int, total: float, square_total: float, extremes: tuple[float, float]
) -> CaseRate:
    """`extremes`: the least and the most that every case together could come to."""
    cases = sum(own.cases for own in tallies.values())
    found = estimate(
        cases=defined,
        mean_sum=total,
        mean_square_sum=square_total,
        results=defined,
        score_sum=total,
        slots=cases,
    )
    bounds = (extremes[0] / cases, extremes[1] / cases)
    return CaseRate(found.mean, found.stderr, found.ci95, bounds, defined, cases - defined)
