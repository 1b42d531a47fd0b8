"""Which expression a reply means as its answer, as LaTeX. The target plays no part."""

import re
from collections.abc import Callable
from itertools import islice

from evalfleet_workers.graders.reading import GIVES_UP, RETRACTS, Reading, read, read_opening, without_asides
from evalfleet_workers.graders.statements import (
    ANY_LANGUAGE,
    PASSAGE_CHARS_MAX,
    Wording,
    last_sentences,
    lowered,
    statements,
)

_PASSAGES_MAX = 6
_ENDING_CHARS = 3000
_GAP = r"(?:[\s$]|\\[()\[\], ]|\\q?quad)*+"
_WORDING = Wording(
    labels=ANY_LANGUAGE.labels,
    another_box=re.compile(
        rf"\}}{_GAP}(?=[,;ao\\])[,;]?{_GAP}(?:(?:\\text\{{ ?)?(?:and|or(?: maybe| perhaps)?) ?\}}?)?"
        rf"{_GAP}(?:[a-z](?:_\S{{1,3}})? ?= ?)?{_GAP}"
    ),
)
_DISPLAY = re.compile(r"(?<!\\)\\\[((?:(?!\\\[).){1,600}?)\\\]|\$\$([^$]{1,600})\$\$", re.DOTALL)
_SPAN = re.compile(r"\\\(((?:(?!\\\().){1,600}?)\\\)|(?<!\\)\$((?:\\.|[^$\\]){1,600}+)\$(?!\d)")
_AND = re.compile(r"[ *]*+(?:,|,? ?(?:and|or))[ *]*+")
_CLAIM = re.compile(
    r"(?:\b(?:is|are|be|equals?|(?:equal|simplifies|reduces|evaluates|comes) to|get|have|obtain|find|gives)|[:=])[ *]*$"
)
_NOT_PROSE = re.compile(
    r"\\(?:text\w*|mathrm|mbox|begin|end|operatorname) ?\{[^{}]*\}|\\[a-zA-Z]+"
    r"|(?<![a-z])(?:sqrt|(?:arc)?(?:sin|cos|tan)|log|exp|infinity|and)(?![a-z])"
)
_WORD = re.compile(r"[^\W\d_π]{3}|\b(?:is|it|so|we|of|in|to|no)\b|[\u3040-\ud7af]", re.IGNORECASE)
_SYMBOLIC = re.compile(r"[\\^√π=+/(]|sqrt|\dpi\b|\d[a-z]\b")
_REMARK = re.compile(r",? (?:because|since|which|as|where|when|so|i\.e\.)\b| \((?=[a-z]{3}[ a-z])")
_THEN_WORKING = re.compile(r"[-\d./*]+(?=(?:[,:;]| —) \(?[\d.]+ [-+*/×÷] \d[^=,]{0,40}=)")
_LEAD = re.compile(r"(?:[\s:\"]|therefore|thus|simply|just|exactly|indeed|equal to|approximately|about)*+")
_UNIT = re.compile(r"(?<=[\dπ})])(?: (?!\w*illion|thousand)[a-z]{3,}){1,2}$")
_EXCLAIMS = re.compile(r"(?<![a-z!])!++(?=[*\s]*+$)")
_QUALIFIES = re.compile(r"where |for (?:all|any|some|every) ")
_OPENS_WORKING = re.compile(r"\W*(?:since|first|let|given|substituting|using)\b", re.IGNORECASE)
_NAME = re.compile(r"[^\W\d_]{1,30}(?: [^\W\d_]{1,30})?")
_VERB = re.compile(r"\b(?:is|are|equals|get)\b:? ")


def read_formula(said: str, question: Callable[[], str], cut_off: bool) -> Reading:
    if said.isdecimal() and not cut_off and len(said) <= PASSAGE_CHARS_MAX:
        return Reading("the whole reply", said)
    if "\\[" in said or "$$" in said:
        said = _DISPLAY.sub(lambda shown: rf"\({' '.join((shown[1] or shown[2]).split())}\)", said)
    name = None
    for statement in islice(statements(said, _WORDING), _PASSAGES_MAX):
        if statement.text is None:
            return Reading("the last box is not closed")
        tail_at = max(statement.at, len(said) - PASSAGE_CHARS_MAX)
        if retraction := RETRACTS.search(lowered(said[tail_at:])):
            corrected = _read_ending(said[tail_at + retraction.end() :].lstrip(",.: "), question, cut_off)
            if corrected.text:
                return corrected
        why = f"the last {statement.kind} answer"
        if statement.kind == "boxed":
            return Reading(why, statement.text.strip())
        if GIVES_UP.search(statement.text.lower()):
            return Reading("the reply declines to answer")
        if _OPENS_WORKING.match(statement.text) and "=" in said[statement.at + len(statement.text) :]:
            continue
        if found := _formula(statement.text, stated=True):
            return Reading(why, found)
        if number := read(f"The answer is {statement.text}", question, False).text:
            return Reading(why, number)
        if not name and _NAME.fullmatch(_bare(statement.text)):
            name = Reading(why, _bare(statement.text))  # Such as "Evelyn", unless a formula came before.
    if name:
        return name
    if not cut_off and _NAME.fullmatch(said.removesuffix(".")) and " " not in said:
        return Reading("the whole reply", _bare(said))
    return _read_ending(said, question, cut_off)


def _read_ending(said: str, question: Callable[[], str], cut_off: bool) -> Reading:
    if cut_off:
        return Reading("the reply stops before it gives an answer")
    if opening := read_opening(said.lower(), question):
        return opening
    main, _ = without_asides(last_sentences(said, _ENDING_CHARS))
    for sentence in reversed(main[-_PASSAGES_MAX:]):
        if GIVES_UP.search(sentence.lower()):
            break
        if _QUALIFIES.match(sentence):
            continue
        if found := _formula(sentence[-PASSAGE_CHARS_MAX:], stated=False):
            return Reading("the concluding sentence", found)
        if any(map(str.isdecimal, sentence)):
            break
    return read(said, question, cut_off)


def _formula(sentence: str, *, stated: bool) -> str | None:
    """The mathematics in a sentence. None leaves it to be read for a plain number."""
    runs: list[tuple[int, int, list[str]]] = []  # Spans joined by "and" are one answer.
    for span in _SPAN.finditer(sentence):
        if not _is_formula(text := _bare(span[1] or span[2])):
            continue
        if runs and _AND.fullmatch(sentence, runs[-1][1], span.start()):
            runs[-1] = runs[-1][0], span.end(), [*runs[-1][2], text]
        else:
            runs.append((span.start(), span.end(), [text]))
    # Outside LaTeX, the mark in "It is 42!" is no factorial.
    sentence = _EXCLAIMS.sub("", sentence)
    if stated and "=" in sentence and (number := _THEN_WORKING.match(sentence)):
        return _bare(number[0])
    opening = _bare(_REMARK.split(sentence, maxsplit=1)[0])
    if _SYMBOLIC.search(opening):
        opening = _UNIT.sub("", opening)
    if stated and _is_formula(opening) and not _SPAN.search(opening):
        return opening
    if runs:
        if stated and not _bare(sentence[: runs[0][0]]):
            return ", ".join(runs[0][2])
        if claimed := [run for run in runs if _CLAIM.search(sentence, max(0, run[0] - 12), run[0])]:
            remark = _REMARK.search(sentence, claimed[0][1])
            end = remark.start() if remark and not remark[0].endswith("so") else len(sentence)
            return ", ".join([run for run in claimed if run[0] < end][-1][2])
        rivals = _SPAN.sub("", sentence) + "".join(run[2][0] for run in runs[:-1] if run[2][0].isdecimal())
        if not any(map(str.isdecimal, rivals)):
            return ", ".join(runs[-1][2])
    ending = _bare(_VERB.split(opening)[-1])
    whole = ending == _bare(sentence)
    return ending if (whole or _SYMBOLIC.search(ending)) and _is_formula(ending) else None


def _bare(text: str) -> str:
    text = re.sub(r"(?<=[\w)])\*\*(?=[\w(])", "^", text).replace("**", "").replace("`", "")
    lead = _LEAD.match(text)
    text = text[lead.end() if lead else 0 :].rstrip(" \r\n.,;。")
    text = text.partition('"')[0]
    return text.removesuffix(r"\]").removesuffix("$$").strip()


def _is_formula(text: str) -> bool:
    finished = not text.endswith(("=", "+", "-", "(", "{", "\\")) and text.count("{") == text.count("}")
    return (
        finished
        and "boxed" not in text
        and any(c.isalnum() or c == "∞" for c in text)
        and not _WORD.search(_NOT_PROSE.sub(" ", text))
    )
