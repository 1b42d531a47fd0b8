"""Which number a reply means as its answer. The question helps to decide; the target never does."""

import re
from collections.abc import Callable
from itertools import islice, pairwise

from msgspec import Struct

from evalfleet_workers.graders.numerals import Numeral, integer, numerals, plain, with_digits, with_points
from evalfleet_workers.graders.statements import (
    ANY_LANGUAGE,
    ASIDE,
    NUMBERS,
    PASSAGE_CHARS_MAX,
    last_sentences,
    statements,
)

_NUMERALS_MAX = 40  # In one sentence.
_PASSAGES_MAX = 6
_WORKING_CHARS = 120  # How far before the conclusion its last equation is looked for.
_EXPLAINED_CHARS_MAX = 3000
_CONCLUSION = "the concluding sentence"

_DIGIT = re.compile(r"\d")
_BOLD = re.compile(r"\*\*(.+?)\*\*|\\(?:textbf|mathbf)\{([^{}]+)\}")
_LEAD = re.compile(
    r"(?:[ *_:\"'(\[~≈=+]|[a-z] ?=|about|approx(?:imately|\.)?|around|roughly|exactly|simply|just|indeed"
    r"|therefore|still|actually|either|between|probably|usd|rs\.?)*+"
)
# Matched where a number starts and ends: it is part of a sum, a power, a root or a clock time.
_OPERAND_START = re.compile(
    r"(?<=[+×÷/√±≠])(?<![ (]\+)(?<!^\+)|(?<=[+×÷/√±≠] )|(?<=[+×÷/√±≠]\()|(?<=[+×÷/*-] \()(?<!^[*-] \()"
    r"|(?<=[<>])(?<!>>)(?<![a-z]>)|(?<=[ a-z][<>] )(?<![a-z]{2}> )|(?<=\b[nxyk] - )|(?<=\b[nxyk]-)"
    r"|(?<=[\d)%][-*x:])|(?<=[\d)%] [-*x] )|(?<=\d [-*])"
)
_OPERAND_END = re.compile(
    r"\)? ?(?:[+×÷/±*x-] ?[(√π]*-?[\d.π]|[\^π√]|\+ ?[a-z]\b|[xyn]\b(?![ -][a-z]{2}))"
    r"|:(?!00)\d|,\d|\.\d|!(?= ?=)"
    r"|(?: ?[a-z/]+){1,3} (?:[+×÷*]|[-x/](?=[^=]{1,80}=)) \(?\d| of [\d.,]+ ?="
)
_OR = re.compile(r"(?P<unit>(?: ?[a-z°]+){0,2}?)[ ,]*\(?(?:or|and/or)(?: maybe| perhaps| possibly| about)? ")
_LIST = re.compile(r", ?|,? and | to |; ?| ?- ?")
_LIST_END = re.compile(r"(?: [a-z]+)?[ .)\]]*$|,? ?(?:or |and )?-?\d")
_RANGE = re.compile(r"[\d.]+ ?- ?[\d.]+[ a-z.]*")
_EQUALS = re.compile(r" ?[=≈] ?")
_NEXT_WORD = re.compile(r" ?[a-z]*")

_REJECTS = re.compile(r"not |n['’]t |instead of |rather than ")
_REJECTED = re.compile(rf"(?:{_REJECTS.pattern})(?:be |the |just )?$")
_RESULT = re.compile(r"[=≈] ?$")
_CLAIMED = re.compile(
    r"(?:\b(?:is|are|was|were|be|equals|total of|comes to|totals|totaling)|:)"
    r"(?: about| approximately| only| exactly)? $"
)
_SETTING = re.compile(
    r"\b(?:in|after|for|over|per|on|during|within|from|(?<!total )of|with|among|across|between|every|each|all"
    r"|than|when|if|at|by|before|until|step|day|week|month|year"
    r"|(?<!needs )(?<!need )(?<!has )(?<!have )(?<!able )(?<!going )to (?!be )[a-z]+|from \S+ to|by [a-z]+ing)"
    r"(?: the| a| an| all| his| her| their| these| those)?(?: first| next| last| past| remaining| other)? $"
)
_REASON = re.compile(
    r"\b(?:because|since|which(?! gives| yields)|assuming|given that|as there|if|leaving)\b|, (?:as|with|i\.e\.,?) "
)
CONCLUDES = re.compile(r"\W*+(so|therefore|thus|hence|in conclusion|in total|altogether|finally|overall)\b")
_CHECK_PASSED = re.compile(r"(?:satisfied|checks out|holds|correct)[,;] (so|therefore|thus|hence)\b")
RETRACTS = re.compile(
    r"wait,? no\b|no,? wait\b|correction:|i made (?:a mistake|an error)|that(?:['’]s| is) wrong"
    r"|(?:wait|actually|oops)[,.!—] ?(?:i (?:forgot|missed|mis(?:read|c)[a-z]*|overlooked)(?! nothing)"
    r"|that['’]s not right)"
)
_BREAKDOWN = re.compile(r": \d[^,]{0,30}, \d")
CORRECTS = re.compile(r"\b(?:wait|actually|correction|oops|mistake|slipped|miscalculated|should be)\b")
_BARE_OPENING = re.compile(r"[*$]{0,3}[-−]?\d[\d,./]{0,40}%?(?<!\.)(?: [a-z]{1,20})?[*$]{0,3}\r?\n\r?\n")
_AMOUNT = r"(?:[$€£]|\\\()?[-−]?(?:\d[\d,./]{0,40}(?<![.,])|\\d?frac\{\d+\}\{\d+\})%?(?:\$|\\\))?"
_WITH_UNIT = rf"{_AMOUNT}(?: (?!pi\b)[a-z]{{2,20}}){{0,2}}"
_OPENING = re.compile(
    rf"(?P<apart>(?:#+ \**{_AMOUNT}|\**{_WITH_UNIT})[*.]* *\r?\n|\*\*{_WITH_UNIT}(?:\.\*\*|\*\*\.) "
    rf"|it(?:['’]s| is) {_AMOUNT}\.\s)"
    rf"|{_WITH_UNIT}\. |[^\d\n*]{{1,200}}\*\*{_WITH_UNIT}\*\*[^\d\n*.]{{0,200}}[.\n]"
)
_REMARKS = re.compile(r"[,;] | \(| because | since ")
_BRACKETED = re.compile(r"[*_]?\((?=[a-z])[^()]*\)[.*_]*")
GIVES_UP = re.compile(
    r"\b(?:cannot|can ?not|can['’]t|unable to|impossible to|not possible to|no way to) (?:be )?"
    r"(?:tell|say|determin|answer|solve|calculat|comput|know|help)"
    r"|\b(?:not enough|insufficient) (?:information|data)|\bi (?:don['’]t|do not) know"
)
_UNFINISHED = re.compile(r"(?:[=+×÷/(,]|\d [-*x]|\b(?:and|the|of|is|then|so))$")


class Reading(Struct):
    """No `text`: the reply has no answer. Text but no `numbers`: its answer is not a number."""

    why: str
    text: str | None = None
    numbers: tuple[Numeral, ...] = ()  # The answer, and any other form given for it: 1/3 ≈ 0.33.

    def is_stated(self, said: str) -> bool:
        """Whether the text that was read announces this answer or is nothing else, and is no mere working."""
        return self.text is not None and (self.why != _CONCLUSION or len(said.split()) == 1)


def read(said: str, question: Callable[[], str], cut_off: bool) -> Reading:
    if number := integer(said):
        return Reading("the whole reply", said, (number,))
    said = said.lower()
    # English replies are spared a search for each other language's word.
    wording = NUMBERS if " the " in said or "answer" in said or "\na:" in said else ANY_LANGUAGE
    for statement in islice(statements(said, wording), _PASSAGES_MAX):
        if statement.text is None:
            return Reading("the last box is not closed")
        tail = said[max(statement.at, len(said) - PASSAGE_CHARS_MAX) :]
        if _may_retract(tail) and (retraction := RETRACTS.search(tail)):
            corrected = _read_ending(tail[retraction.end() :], question, cut_off)
            if corrected.numbers:
                return corrected
        why = f"the last {statement.kind} answer"
        if found := _read_passage(statement.text, why, question, stated=True):
            return found
        if statement.kind == "boxed":
            return Reading(f"{why} is not a number", statement.text.strip())
        if GIVES_UP.search(statement.text):
            return Reading("the reply declines to answer")
    return _read_ending(said, question, cut_off)


def _may_retract(tail: str) -> bool:
    """Spares most replies the slower search."""
    return "wait" in tail or "i " in tail or "that" in tail or "correction" in tail


def _read_ending(said: str, question: Callable[[], str], cut_off: bool) -> Reading:
    if found := read_opening(said, question):
        return found
    # Most replies conclude on their last line, and the search for an earlier conclusion can be spared.
    last_line = said[said.rfind("\n") + 1 :]
    concluded = CONCLUDES.match(last_line) and "=" not in last_line and _DIGIT.search(last_line)
    reach = len(last_line) + _WORKING_CHARS if concluded else len(said)
    main, then_aside = without_asides(last_sentences(said, reach))
    if not main:
        return Reading("the reply has no number")
    opening = _BARE_OPENING.match(said)
    if opening and not any(map(CONCLUDES.match, main)) and not CORRECTS.search(said[-PASSAGE_CHARS_MAX:]):
        main, then_aside = [opening[0].strip()], True
    # Whichever number the working had reached is no answer, even if it happens to be right.
    cut_mid_working = cut_off and (len(main) > 1 or len(list(islice(numerals(main[0]), 2))) > 1)
    if not then_aside and (cut_mid_working or _UNFINISHED.search(main[-1][-12:])):
        return Reading("the reply stops before it gives an answer")
    spelled = not any(map(_DIGIT.search, main))
    tried = 0
    while main and tried < _PASSAGES_MAX:
        sentence = main.pop()[-PASSAGE_CHARS_MAX:]
        if GIVES_UP.search(sentence):
            return Reading("the reply declines to answer")
        if spelled or _DIGIT.search(sentence) or CONCLUDES.match(sentence):
            tried += 1
            working = " ".join(main[-4:])[-_WORKING_CHARS:]
            if found := _read_passage(sentence, _CONCLUSION, question, working=working):
                return found
    return Reading("the reply has no number")


def read_opening(said: str, question: Callable[[], str]) -> Reading | None:
    """A number that opens the reply unannounced, if what follows only explains or checks it."""
    if not (opening := _OPENING.match(said)) or len(said) > _EXPLAINED_CHARS_MAX:
        return None
    rest = said[opening.end() :]
    if not _DIGIT.search(rest) or any(sign.search(rest) for sign in (CORRECTS, RETRACTS, GIVES_UP)):
        return None
    found = _read_passage(opening[0], "the opening sentence", question)
    if not found or not found.numbers:
        return None
    answer = found.numbers[0].value
    known = {n.value for n in numerals(plain(question()))}
    if answer in known or answer == 1:  # A start of the working, or of a numbered list.
        return None
    seen, reached, stands = {answer}, False, bool(opening["apart"])
    for sentence in without_asides(last_sentences(rest, len(rest)))[0]:
        text = plain(sentence)
        numbers = list(numerals(text))
        for n in numbers:
            seen.add(n.value)
            result, operand = _preceded(_RESULT, text, n), _is_operand(text, n)
            if n.value == answer and result and not operand:
                reached = stands = True
                known |= seen
            elif reached and (result or "=" in text[n.end :]):
                stands &= n.value in known  # A check leads back to what was known; further working does not.
            elif result or operand or _preceded(_REJECTED, text, n):
                stands = False
            elif n.value != answer:
                put_forward = CONCLUDES.match(text) or _BOLD.search(sentence)
                rival = reached or len(numbers) == 1 or _preceded(_CLAIMED, text, n)
                stands &= not put_forward and (n.value in known or not rival)
    return found if stands else None


def without_asides(
    sentences: list[str], has_answer: Callable[[str], object] = _DIGIT.search
) -> tuple[list[str], bool]:
    """The sentences that are no check, note or offer, and whether the reply ends in one of those."""
    main: list[str] = []
    aside = corrected = False
    for written in sentences:
        sentence = written.lower()
        if aside:
            # A check has its own "so": only a correction or a formal conclusion ends it.
            corrected = corrected or bool(CORRECTS.search(sentence))
            concludes = CONCLUDES.match(sentence) or _CHECK_PASSED.search(sentence)
            aside = not (corrected or (concludes and not (concludes[1] == "so" and "=" in sentence)))
        elif ASIDE.match(sentence):
            aside, corrected = any(map(has_answer, main[-3:])), False
        remark = sentence.endswith("?") or _BRACKETED.fullmatch(sentence)
        if not aside and not (remark and main):
            main.append(written)
    return main, aside


def _read_passage(
    raw: str, why: str, question: Callable[[], str], *, stated: bool = False, working: str = ""
) -> Reading | None:
    """The answer in one sentence or box, or None if it has no number."""
    if number := integer(digits := raw.rstrip(". \n")):
        return Reading(why, digits, (number,))
    text = plain(raw, one_number=stated and "boxed" not in why)
    if not _DIGIT.search(text):
        text = with_digits(text)
    elif stated and text[0].isalpha():  # "Three quarters, since 6 of 8 are left."
        words = _REMARKS.split(text, 1)[0]
        if "/" in (digits := with_digits(words)) and " " not in digits.lstrip("0123456789 "):
            text = digits + text[len(words) :]
    if stated and text.startswith("- ") and "boxed" in why:
        text = "-" + text[2:]
    found = list(islice(numerals(text), _NUMERALS_MAX))
    if not found:
        return None
    alone = [n for n in found if n.value is not None and not _is_operand(text, n)]
    if _REJECTS.search(text):
        alone = [n for n in alone if not _preceded(_REJECTED, text, n)]
    if not alone and _RANGE.fullmatch(text):
        return Reading(f"{why} offers more than one number")
    if not alone:
        return Reading(f"{why} is not a single number", text)
    if len(alone) == 1 or (stated and _LEAD.fullmatch(text, 0, alone[0].start)):
        chosen = alone[0]
    else:
        chosen = _choose(raw, text, alone, question(), working)

    numbers = [chosen]
    at = found.index(chosen)
    for first, second in pairwise(found[max(0, at - 1) : at + 2]):
        if _hedges(text, first, second):
            return Reading(f"{why} offers more than one number")
        if "/" in text[first.start : first.end] and _EQUALS.fullmatch(text, first.end, second.start):
            numbers += [n for n in (first, second) if n is not chosen and n in alone]
    return Reading(why, text[chosen.start : chosen.end], tuple(numbers))


def _is_operand(text: str, number: Numeral) -> bool:
    return bool(_OPERAND_START.match(text, number.start) or _OPERAND_END.match(text, number.end))


def _preceded(pattern: re.Pattern[str], text: str, number: Numeral) -> bool:
    return bool(pattern.search(text, max(0, number.start - 30), number.start))


def _hedges(text: str, first: Numeral, second: Numeral) -> bool:
    """True of "12 or 13" and "12, 13, 14"; false of "1/2 or 0.5" and "2 hours or 120 minutes"."""
    if first.amount == second.amount or first.percent != second.percent:
        return False
    if either := _OR.fullmatch(text, first.end, second.start):
        rounded = "/" in text[first.start : first.end] and "." in text[second.start : second.end]
        unit = either["unit"].split()[:1]
        other_unit = next(_NEXT_WORD.finditer(text, second.end))[0].split()
        return not rounded and (not unit or not other_unit or unit == other_unit)
    return bool(_LIST.fullmatch(text, first.end, second.start) and _LIST_END.match(text, second.end))


def _choose(raw: str, text: str, numbers: list[Numeral], question: str, working: str) -> Numeral:
    """Narrow a sentence's numbers by each sign of an answer in turn, the surest first."""
    bold = {n.value for span in _BOLD.finditer(raw) for n in numerals(plain(span[1] or span[2]))}
    given = {n.value for n in islice(numerals(with_points(question)), 4 * _NUMERALS_MAX)}
    worked_out = {n.value for n in islice(numerals(plain(working.rpartition("=")[2])), "=" in working)}
    reason = _REASON.search(text, numbers[0].end)
    breakdown = _BREAKDOWN.search(text, numbers[0].end)
    signs: list[Callable[[Numeral], bool]] = [
        lambda n: n.value in bold,
        lambda n: all(text.count(a, 0, n.start) <= text.count(b, 0, n.start) for a, b in ("()", "[]")),
        lambda n: not reason or n.start < reason.start() or "," in text[reason.end() : n.start],
        lambda n: n.value not in given or n.value in worked_out or _preceded(_RESULT, text, n),
        lambda n: not _preceded(_SETTING, text, n),
        lambda n: not breakdown or n.start < breakdown.start(),
        lambda n: not text.startswith(("-", "st", "nd", "rd", "th"), n.end),
        lambda n: n.value in worked_out and "=" not in text,
    ]
    for sign in signs:
        numbers = [n for n in numbers if sign(n)] or numbers
        if len(numbers) == 1:
            return numbers[0]
    claimed = [n for n in numbers if _preceded(_RESULT, text, n) or _preceded(_CLAIMED, text, n)]
    chosen = (claimed or numbers)[-1]
    # "90 minutes, or 1.5 hours" answers with the first and restates it.
    before = numbers[numbers.index(chosen) - 1]
    return before if before.end < chosen.start and _OR.fullmatch(text, before.end, chosen.start) else chosen
