"""The `math` grader. The answer is found here; math-verify decides whether two expressions are equal."""

import logging
import re
from fractions import Fraction
from functools import lru_cache
from importlib.util import find_spec
from typing import Any
from unicodedata import normalize

from evalfleet_ledger.errors import UsageError
from evalfleet_ledger.outcomes import Answer, Grade
from evalfleet_ledger.plan import Case
from evalfleet_workers.graders.base import IsolatedGrader, Timeout, is_large, no_answer, verdict
from evalfleet_workers.graders.formulas import read_formula
from evalfleet_workers.graders.number import question_of
from evalfleet_workers.graders.numerals import SUPERSCRIPT, integer, numerals, plain, with_digits
from evalfleet_workers.graders.reasoning import NOTHING_SAID
from evalfleet_workers.graders.run_on import own_answer
from evalfleet_workers.graders.statements import PASSAGE_CHARS_MAX, statements

_PLACES = 6
_RELATIVE_ERROR_MAX = 1e-4
_SIGNS = str.maketrans(
    {"−": "-", "–": "-", "π": r"\pi ", "∞": r"\infty ", "×": r"\times ", "·": r"\cdot ", "±": r"\pm "}
    | {"≤": r"\le ", "≥": r"\ge ", "∪": r"\cup ", "，": ",", "⁄": "/"}
    | {sign: r"\frac{{{}}}{{{}}}".format(*normalize("NFKC", sign).split("⁄")) for sign in "½⅓⅔¼¾⅕⅖⅗⅘⅙⅚⅛⅜⅝⅞"}
)
_TIDYING = [
    (re.compile(pattern), replacement)
    for pattern, replacement in [
        (r"(?<!\\)\\[()\[\]]|\\?\$|\\(?:left|right|[bB]igg?[lr]?|displaystyle)(?![a-zA-Z])|\\!", ""),
        (r"(?<=\d)\\[, ](?=\d{3}(?!\d))", ""),
        (r"(?<!\\)\\[,;: ]|\\q?quad|~", " "),
        (r"\s+", " "),
        (r"\\[dtc]frac", r"\\frac"),
        (r"\{,\}", ","),
        (r"\\([lg])eq(?:slant)?(?![a-z])", r"\\\1e "),
        (r"\^ ?\{? ?\\circ ?\}?|°|\\degree", ""),
        (r"√ ?(?:\(([^()]*)\)|(\d+|[a-z]))", r"\\sqrt{\1\2}"),
        (r"(?<![a-zA-Z\\])(pi|sin|cos|tan|log|ln)(?![a-zA-Z])", r"\\\1"),
        (r"\\?sqrt ?\(((?:[^()]|\([^()]*\))*)\)", r"\\sqrt{\1}"),
        (r"\\(?:mathbf|boldsymbol|mathrm)\{([-\d.,]+|[ei])\}", r"\1"),
        (r"^ ?\\(?:text(?:bf)?|mathbf|mathrm) ?\{([^{}]*)\} ?$", r"\1"),
        (r"\\text ?\{ ?(and|or) ?\}", r" \1 "),
        (r"(?<=\S) ?(?:\\approx|≈) ?-?[\d.]+ ?$", ""),
        # Units. Those of math-verify include m, t and ab, which would make 6m equal to 6.
        (
            r"(?<=[\d}a-z)])(?<![_^]) ?\\(?:text|mbox|mathrm) ?\{(?![^{}]*(?:illion|thousand|\bor\b|\b[ap]\.?m\b))"
            r"[ a-zA-Z/.]+\}(?:\^\{?\d\}?)?[ .]*$",
            "",
        ),
        (
            r"(?<=[\d}]) (?:(?:square|cubic) )?(?:[ckm]m|kg|ft|mph|(?!\w*illion|thousand)[a-z]{4,})(?:\^\d)?$",
            "",
        ),
        (r"^ |[ .]+$", ""),
    ]
]
_IDLE_SPACE = re.compile(r"(?<!\d) | (?!\d)")
_DECIMAL = r"(?:\d{1,3}(?:,\d{3})+|\d+)(?:\.\d+)?|\.\d+"
_RATIONAL = re.compile(
    rf"-?(?:(?:{_DECIMAL})(?:/\d+|e-?\d+|\\(?:times|cdot)10\^(?:\d|\{{-?\d+\}}))?|\\frac\{{\d+\}}\{{\d+\}})"
)
_RESPELLED = re.compile(r"[-€\d. ]+,\d+(?: \w+)?|[-\d./A-Za-z ]+")
_IN_BASE = re.compile(r"(\d+)_\{?(\d+)\}?")
_WORDS = re.compile(r"[A-Za-z]{4,}(?: [A-Za-z]+)*")


class Math(IsolatedGrader):
    version = 2

    class Options(IsolatedGrader.Options, frozen=True, kw_only=True):
        timeout_s: Timeout = 10

    def __init__(self, options: Options) -> None:
        super().__init__(options)
        if not find_spec("math_verify"):
            raise UsageError("The math grader needs the `math` extra: pip install 'evalfleet[math]'.")

    def check_target(self, target: str) -> str | None:
        if "####" in target or len(_unboxed(target)) > PASSAGE_CHARS_MAX:
            return (
                "The target is a worked solution with no \\boxed answer. Make `target` give the answer alone."
            )
        return super().check_target(_tidy(_unboxed(target)))

    def load(self) -> None:
        logging.getLogger("math_verify").setLevel(logging.ERROR)  # It warns that its own time limit is off.
        _equivalent(r"\frac{x}{\sqrt{2}}", "x+1")  # The parser and sympy import more on first use.

    def quick(self, case: Case, answer: Answer) -> Grade | None:
        return None if is_large(case, answer) else self._grade(case, answer, algebra=False)

    def grade(self, case: Case, answer: Answer, limit_s: float) -> Grade:
        grade = self._grade(case, answer, algebra=True)
        assert grade
        return grade

    def _grade(self, case: Case, answer: Answer, *, algebra: bool) -> Grade | None:
        said, cut_off = own_answer(case, answer, lambda text: read_formula(text, str, False).is_stated(text))
        if not said:
            return no_answer(NOTHING_SAID)
        reading = read_formula(said, lambda: question_of(case), cut_off)
        if reading.text is None or not (got := _tidy(reading.text)):
            return no_answer(reading.why if reading.text is None else f"{reading.why} is empty")
        targets = {target: _plainly_equal(target, got) for target in map(_tidy, map(_unboxed, case.targets))}
        right = any(targets.values())
        if not right and None in targets.values():
            number = _respelled(got, one_number="stated" in reading.why or "{,}" in reading.text)
            right = number is not None and number in map(_target_value, targets)
        if not right and (unsure := [target for target in targets if targets[target] is None]):
            if not algebra:
                return None
            right = any(_equivalent(target, got) for target in unsure)
        return verdict(right, reading.text, reading.why)


def _unboxed(target: str) -> str:
    """A worked solution's last box, or else the target as it is."""
    if "box" not in target:
        return target
    return next((each.text for each in statements(target) if each.kind == "boxed"), None) or target


def _tidy(text: str) -> str:
    if text.isdecimal():
        return text
    if not text.isascii():
        text = SUPERSCRIPT.sub(lambda power: f"^{{{normalize('NFKC', power[0])}}}", text).translate(_SIGNS)
    for pattern, replacement in _TIDYING:
        text = pattern.sub(replacement, text)
    return text


def _respelled(tidied: str, *, one_number: bool = False) -> Fraction | int | None:
    """The value of a number in words or with a decimal comma, which Math-Verify takes for letters or a list."""
    if not _RESPELLED.fullmatch(tidied):
        return None
    return _amount(with_digits(plain(tidied.lower(), one_number=one_number)))


def _target_value(target: str) -> Fraction | int | None:
    return _respelled(target) if target[:1].isalpha() else _rational(target)


def _plainly_equal(wanted: str, got: str) -> bool | None:
    """None if it takes algebra to tell."""
    if _IDLE_SPACE.sub("", wanted) == _IDLE_SPACE.sub("", got):
        return True
    if _WORDS.fullmatch(wanted) and wanted.lower() == got.lower():
        return True
    if (based := _IN_BASE.fullmatch(wanted)) and (other := _IN_BASE.fullmatch(got)):
        return based.groups() == other.groups()  # math-verify drops the base.
    a, b = _rational(wanted), _rational(got)
    if a is None or b is None:
        return None
    rounded = ("." in wanted) != ("." in got) and abs(a - b) * 10**_PLACES < 1
    return a == b or (None if rounded else False)


def _rational(text: str) -> Fraction | int | None:
    if number := integer(text):
        return number.value
    if ", " in text or not _RATIONAL.fullmatch(text := _IDLE_SPACE.sub("", text)):
        return None
    return _amount(plain(text))


def _amount(text: str) -> Fraction | int | None:
    number = next(numerals(text), None)
    whole = number and (number.start, number.end) == (0, len(text)) and not number.percent
    return number.amount if number and whole else None


def _equivalent(wanted: str, got: str) -> bool:
    from math_verify import verify

    a, b = _parse(wanted), _parse(got)
    # No time limit of its own, which would report a time-out as a wrong answer.
    if not verify(a, b, float_rounding=_PLACES, allow_set_relation_comp=True, timeout_seconds=None):
        return False
    if "%" in wanted + got or not all(getattr(each[0], "is_number", False) for each in (a, b)):
        return True
    # Its tolerance is absolute, so that to it all tiny numbers are equal.
    x, y = a[0].evalf(), b[0].evalf()
    lost = not all(each.is_finite and abs(each).is_comparable for each in (x, y))  # Or cancelled to nothing.
    return lost or bool(abs(x - y) <= _RELATIVE_ERROR_MAX * abs(x))


@lru_cache(1024)
def _parse(latex: str) -> Any:
    from math_verify import LatexExtractionConfig, LatexNormalizationConfig, parse

    tidying = LatexNormalizationConfig(basic_latex=True, units=False, malformed_operators=True, nits=True)
    config = LatexExtractionConfig(boxed_match_priority=0, normalization_config=tidying)
    # The first match only: a part of an expression that does not parse is not the answer.
    return parse(f"\\boxed{{{latex}}}", [config], extraction_mode="first_match", parsing_timeout=None)
