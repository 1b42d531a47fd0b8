"""The `number` grader."""

import re
from fractions import Fraction
from typing import Annotated

from msgspec import Meta

from evalfleet_ledger.outcomes import Answer, Grade
from evalfleet_ledger.plan import Case
from evalfleet_workers.graders.base import Grader, no_answer, verdict
from evalfleet_workers.graders.numerals import Numeral, integer, numerals, plain, with_digits, with_points
from evalfleet_workers.graders.reading import read
from evalfleet_workers.graders.reasoning import NOTHING_SAID
from evalfleet_workers.graders.run_on import own_answer
from evalfleet_workers.graders.statements import PASSAGE_CHARS_MAX

_UNIT = re.compile(r"(?:st|nd|rd|th|°[cf]?)?(?: (?![nx]\b)[a-z/]+(?:\^\d)?){0,2}\.?")


class Number(Grader):
    version = 2

    class Options(Grader.Options, frozen=True, kw_only=True):
        tolerance: Annotated[
            float, Meta(ge=0, le=1e300, description="How far from the target a right answer may be.")
        ] = 0
        relative_tolerance: Annotated[
            float, Meta(ge=0, le=1, description="The same, as a share of the target: 0.01 is 1%.")
        ] = 0

    def __init__(self, options: Options) -> None:
        super().__init__(options)
        # Through text, so that 0.3 is three tenths and not the float just below.
        self._tolerance = Fraction(str(options.tolerance))
        self._relative_tolerance = Fraction(str(options.relative_tolerance))
        self._exact = not (options.tolerance or options.relative_tolerance)

    def check_target(self, target: str) -> str | None:
        if _parse_target(target):
            return None
        if "####" in target:
            return (
                "The target is a worked solution, not a number. Keep what follows its ####, "
                """as in target: "{{ answer.split('####')[-1] }}"."""
            )
        return super().check_target(target) or (
            f"The target {target[:60]!r} is not one number. Make `target` give the number alone, "
            "or use the exact, contains or regex grader."
        )

    def grade(self, case: Case, answer: Answer, limit_s: float) -> Grade:
        said, cut_off = own_answer(case, answer, _states_answer)
        if not said:
            return no_answer(NOTHING_SAID)
        reading = read(said, lambda: question_of(case), cut_off)
        if reading.text is None:
            return no_answer(reading.why)
        right = any(
            self._matches(number, target, case)
            for target in map(_parse_target, case.targets)
            if target
            for number in reading.numbers
        )
        return verdict(right, reading.text, reading.why)

    def _matches(self, number: Numeral, target: Numeral, case: Case) -> bool:
        got, wanted = number.amount, target.amount
        if got is None or wanted is None:
            return False
        if self._close(got, wanted):
            return True
        if number.percent != target.percent:  # 25% answers both 25 and 0.25.
            return self._close(Fraction(got, 100) if number.percent else got * 100, wanted)
        # "1.5 million" answers 1.5 only when the question counts in millions.
        scale = "" if target.scale else number.scale
        in_scale = scale and scale + "s" * scale.isascii() in question_of(case)
        return bool(in_scale and self._close(number.value or 0, wanted))

    def _close(self, got: Fraction | int, wanted: Fraction | int) -> bool:
        if self._exact:
            return got == wanted
        return abs(Fraction(got - wanted)) <= max(self._tolerance, abs(self._relative_tolerance * wanted))


def _states_answer(said: str) -> bool:
    return read(said, str, False).is_stated(said)


def question_of(case: Case) -> str:
    """The prompt's end, where the question is when examples come before it."""
    return case.prompt[-2000:].lower()


def _parse_target(target: str) -> Numeral | None:
    if number := integer(target):
        return number
    # A target such as "0,1" may be a list, and its author can say which it is.
    if len(target) > PASSAGE_CHARS_MAX or ("," in target and with_points(target) != target):
        return None
    text = plain(target.lower()).removeprefix("+")
    if text[:1].isalpha():
        text = with_digits(text)
    number = next(numerals(text), None)
    if number and not number.start and number.value is not None and _UNIT.fullmatch(text, number.end):
        return number
    return None
