"""The `choice` grader. The options help to decide which one a reply means; the target never does."""

import re
from itertools import islice
from typing import Annotated

from msgspec import Meta

from evalfleet_ledger.outcomes import Answer, Grade
from evalfleet_ledger.plan import Case
from evalfleet_workers.graders.base import Grader, no_answer, verdict
from evalfleet_workers.graders.letters import Question, leading, named, undecorated
from evalfleet_workers.graders.reading import CONCLUDES, GIVES_UP, RETRACTS, without_asides
from evalfleet_workers.graders.reasoning import NOTHING_SAID
from evalfleet_workers.graders.run_on import own_answer
from evalfleet_workers.graders.statements import (
    OTHER_LANGUAGES,
    PASSAGE_CHARS_MAX,
    Statement,
    Wording,
    last_sentences,
    statements,
)

_PASSAGES_MAX = 8
_ENDING_CHARS = 3000
_SENTENCES_MAX = 40

_ONE_LETTER = re.compile(r"\s*+[(\[']{0,2}([A-Za-z])[)\]']{0,2}\.?\s*+")
_MARK_FIRST = re.compile(r"^([✓✔✅✗❌])\ufe0f? (\**\(?[A-Z]\**[.)].*)", re.MULTILINE)
_PLEASANTRY = re.compile(r"(?:(?:sure|certainly|of course|okay|ok|great question)[!.,]\s*)?", re.IGNORECASE)
_PRAISE = "correct|right|best|final|closest|matching|likely|appropriate|accurate|suitable|my|selected"
_PRAISED = "|".join(f"(?<={word} )" for word in _PRAISE.split("|"))
_OTHER_LABELS = {
    "####": r" *(?=\(?[a-z]\)?\s*$)",
    "answer's": " ",
    "\nans": r"[.:] ?",
    "故选": "[:：]?",
    **dict.fromkeys(["correcta", "correta", "corretta"], r"(?: (?:es|é|è)\b|:)"),
}
_WORDING = Wording(
    labels=OTHER_LANGUAGES
    | {
        word: re.compile(
            rf"(?:{_PRAISED}|(?<=answer )|(?<=\")){word}(?: here)?[*\" ]{{0,3}}"
            r"(?::|(?<= )(?:is|would be)\b(?! not))[\s:]{0,9}"
        )
        for word in ("option", "choice", "letter", "statement", "one", "match", "response")
    }
    | {word: re.compile(word + after) for word, after in _OTHER_LABELS.items()},
    may_open_working=False,
)
_DECLINES = re.compile(rf"{GIVES_UP.pattern}|^\W*(?:none|neither) of\b|^\W*not (?:among|listed|one of)")
_SECOND_THOUGHT = re.compile(
    rf"(?:{RETRACTS.pattern}|\b(?:actually|wait|oops|sorry|scratch that|on (?:second thoughts?|reflection))\b"
    r"|, no,)",
    re.IGNORECASE,
)
_CHOOSES = re.compile(
    r"(?:\b(?:i|we)(?:['’](?:d|ll|m)| would| will| should| must| am)? (?:choose|pick|select|say|mean|meant"
    r"|go(?:ing)? (?:with|for)|lean towards?|(?:think|believe|guess)(?: it['’]s| it is)?)"
    r"|(?:^|[,:] |^(?:so|therefore|thus|hence|then|actually|no|wait) )"
    r"(?:it(?:['’]s| is| (?:must|should|has to) be)|that leaves|make that|choose|select)"
    r"|\b(?:corresponds?|corresponding) to(?= option| choice| answer| \()|\bmatch(?:es|ing)(?= option| choice| \()"
    r"|应选|选择|選擇)(?![a-z]):? ?",
    re.IGNORECASE,
)
_APPROVES = re.compile(
    rf"(?:(?:is|are|seems|would be|must be|appears)(?: to be| therefore| clearly| both)?"
    r" (?:the |my |our )?(?:most |only )?"
    rf"(?:(?:{_PRAISE})\b(?: (?:answer|option|choice|one))?|answer)|[-–—:(] ?correct|[✓✔✅])"
    r"(?![^.]{0,20}\b(?:only|if|but|when|incorrect|wrong)\b)(?= ?(?:[.,;:!)(]|$|because|since|as\b|here|for\b))",
    re.IGNORECASE,
)
_SUPPOSES = re.compile(r"\b(?:if|unless|suppose|whether|neither)\b", re.IGNORECASE)
_WEIGHED = re.compile(r"\S+(?: \S+)? (?:is|seems) (?:not|wrong|incorrect|tempting)")  # Named, not chosen.
_EXPLAINS = re.compile(r"^\W*+(?:explanation|why|the other|other|here)", re.IGNORECASE | re.MULTILINE)
_CLAUSE_START = re.compile(
    r"[;,] (?:but|so|and|while|whereas) |; |\b(?:that|think|believe|only) |^(?:between|of|among|out of) .*, ",
    re.IGNORECASE,
)
_LEAD_IN = re.compile(r"(?:(?:so|therefore|thus|hence|no|wait|actually|→|⇒)[,:]? )*+", re.IGNORECASE)
_FITS = re.compile(r"(?:Only )?[A-Z] (?:is the|fits)\b")
_IS_THE_ANSWER = re.compile("answer|best|choice")
_ITEM = re.compile(r"^[ \t*#>-]*+(?:Option )?\(?([A-Z])\**+[.):]", re.MULTILINE)
_OPENS = re.compile(
    r"(?:(?i:option|choice|answer):? )?[(\[]?[A-Za-z](?:[)\]]|[.:,]| [-–—(]| because| since|$)"
)

Picked = tuple[list[str], str]  # Letters, and where they were found or why there are none.


class Choice(Grader):
    class Options(Grader.Options, frozen=True, kw_only=True):
        first_of_several: Annotated[
            bool,
            Meta(description="Read an answer that offers several letters as its first, not as no answer."),
        ] = False

    def __init__(self, options: Options) -> None:
        super().__init__(options)
        self._first_of_several = options.first_of_several

    def check_target(self, target: str) -> str | None:
        if _ONE_LETTER.fullmatch(target):
            return None
        if target.strip().isdecimal():
            return (
                f"The target {target[:60]!r} is a number, not a letter. If it counts options from 0, "
                """write target: "{{ 'ABCDEFGHIJ'[answer | int] }}"."""
            )
        return super().check_target(target) or (
            f"The target {target[:60]!r} is not one letter, such as B or (B). Make `target` give the letter alone."
        )

    def grade(self, case: Case, answer: Answer, limit_s: float) -> Grade:
        question = Question(case)
        # Read as if cut off, a reply gives only an answer that it states or opens with.
        said, cut_off = own_answer(case, answer, lambda text: _read(text, question, cut_off=True)[0])
        if not said:
            return no_answer(NOTHING_SAID)
        letters, why = _read(said, question, cut_off)
        if not letters or (len(letters) > 1 and not self._first_of_several):
            return no_answer(f"{why} offers more than one option" if letters else why)
        wanted = (found[1].upper() for found in map(_ONE_LETTER.fullmatch, case.targets) if found)
        return verdict(letters[0] in wanted, letters[0], why)


def _read(said: str, question: Question, cut_off: bool) -> Picked:
    if whole := _ONE_LETTER.fullmatch(said):
        return [whole[1].upper()], "the whole reply"
    # "A:" is short for "Answer:", unless the letter after it is the text of option A.
    if (whole := _ONE_LETTER.fullmatch(said.removeprefix("A:"))) and question.opening(whole[1]) != "A":
        return [whole[1].upper()], "the whole reply"
    if not said.isascii():
        said = _MARK_FIRST.sub(r"\2 \1", said)
    for statement in islice(statements(said, _WORDING), _PASSAGES_MAX):
        if statement.text is None:
            return [], "the last box is not closed"
        if letters := _stated(said, statement, question):
            return _corrected(said, statement.at, question) or (letters, f"the last {statement.kind} answer")
        if _DECLINES.search(statement.text.lower()):
            return _corrected(said, statement.at, question) or ([], "the reply declines to answer")
    if letters := _opening(_PLEASANTRY.sub("", said[:_ENDING_CHARS], count=1), question):
        return _corrected(said, 0, question) or (letters, "the letter that opens the reply")
    return _read_ending(said, question, cut_off)


def _opening(said: str, question: Question) -> list[str]:
    line = undecorated(said[:PASSAGE_CHARS_MAX].partition("\n")[0]).lstrip("# ")
    letters = leading(line, question) if _OPENS.match(line) else []
    if not letters or _WEIGHED.match(line) or (letters == ["A"] and _reviews_options(said)):
        return []
    return letters if question.allows(letters[0]) else []  # Not "I. Introduction".


def _stated(said: str, statement: Statement, question: Question) -> list[str]:
    text = undecorated(statement.text or "")
    after = said[statement.at - 1 : statement.at + _ENDING_CHARS]
    if _ONE_LETTER.fullmatch(text) and (statement.text or "").endswith(" "):  # The full stop of "B. Paris".
        line = after.strip().partition("\n")[0][:PASSAGE_CHARS_MAX]
        if len(letters := leading(undecorated(line), question)) > 1:
            return letters
    if letters := leading(text, question):
        # "Answer:" may head a review of every option.
        on_own_line = statement.kind == "stated" and said[statement.at - 2 : statement.at - 1] == "\n"
        return [] if on_own_line and letters == ["A"] and _reviews_options(after) else letters
    if letter := question.opening(text):
        return [letter]
    return [] if _DECLINES.search(text.lower()) else named(text, question)


def _reviews_options(text: str) -> bool:
    """Whether text that opens with A goes straight on to B."""
    items = list(islice(_ITEM.finditer(text), 2))
    if [item[1] for item in items] != ["A", "B"]:
        return False
    between = text[items[0].end() : items[1].start()]
    return bool(between.strip()) and not _EXPLAINS.search(between)


def _corrected(said: str, at: int, question: Question) -> Picked | None:
    """A change of mind that follows an answer: "Wait, no, it is C"."""
    tail = said[max(at, len(said) - PASSAGE_CHARS_MAX) :]
    if thought := _SECOND_THOUGHT.search(tail):
        for sentence in reversed(_sentences(tail[thought.end() :].lstrip(",.:!—- "))):
            letters = _just_a_letter(sentence) or _chosen(sentence, question) or _approved(sentence, question)
            if letters:
                return letters, "a correction"
    return None


def _just_a_letter(sentence: str) -> list[str]:
    letter = _ONE_LETTER.fullmatch(_LEAD_IN.sub("", sentence, count=1))
    return [letter[1].upper()] if letter else []


def _sentences(text: str) -> list[str]:
    """Undecorated, and with a line such as "B. Paris. This is correct." kept whole."""
    joined: list[str] = []
    for line in text[-_ENDING_CHARS:].splitlines()[-_SENTENCES_MAX:]:
        joined += [line] if _ITEM.match(line) else last_sentences(line, _ENDING_CHARS)
    return [plain for part in joined[-_SENTENCES_MAX:] if (plain := undecorated(part[-PASSAGE_CHARS_MAX:]))]


def _chosen(sentence: str, question: Question) -> list[str]:
    for verb in reversed(list(_CHOOSES.finditer(sentence))):
        rest = sentence[verb.end() :]
        supposed = _SUPPOSES.search(sentence, 0, verb.start())
        if not supposed and (letters := leading(rest, question)) and not _WEIGHED.match(rest):
            return letters
    return []


def _approved(sentence: str, question: Question) -> list[str]:
    if not (praise := _APPROVES.search(sentence)) or _SUPPOSES.match(sentence):
        return []
    subject = sentence[: praise.start()].rstrip()
    clause = _CLAUSE_START.split(subject)[-1]
    return (
        leading(clause, question) or named(clause, question) or leading(subject.rpartition(", ")[2], question)
    )


def _read_ending(said: str, question: Question, cut_off: bool) -> Picked:
    if cut_off:
        return [], "the reply stops before it gives an answer"
    sentences = [sentence for sentence in _sentences(said) if not sentence.endswith("?")]
    approved: list[str] = []
    for sentence in reversed(sentences):
        letters = _approved(sentence, question)
        final = letters and (CONCLUDES.match(sentence.lower()) or _IS_THE_ANSWER.search(sentence))
        if not approved and (chosen := letters if final else _chosen(sentence, question)):
            return chosen, "the concluding sentence"
        if not (approved or letters) and _DECLINES.search(sentence.lower()) and not question.within(sentence):
            return [], "the reply declines to answer"
        approved += letters
    main, _ = without_asides(sentences, bool)
    if not main:
        return [], "the reply names no option"
    concludes = CONCLUDES.match(main[-1].lower())
    if approved and not (concludes and named(main[-1], question)):
        return list(dict.fromkeys(approved)), "what the reply calls correct"
    items = [ord(item[1]) for item in _ITEM.finditer(said[-_ENDING_CHARS:])]
    reviews = len(items) > 1 and items[-1] == items[-2] + 1
    if not (reviews and _ITEM.match(said.rpartition("\n")[2])):
        letters = _alone(main[-1], question) or named(main[-1], question)
        if letters := letters or (question.within(main[-1]) if concludes or len(main) == 1 else []):
            return letters, "the concluding sentence"
    # The answer first and reasons after it: "The capital is (B) Paris. It lies on the Seine."
    opening = _sentences(said[:PASSAGE_CHARS_MAX])[:1]
    letters = [] if not opening or _ITEM.match(said) else _claimed(opening[0], question)
    return letters, "the opening sentence" if letters else "the reply names no option"


def _alone(sentence: str, question: Question) -> list[str]:
    """The options in a sentence that only names them: "B. Paris", "B Paris", "A or B", "Paris"."""
    letters = leading(sentence, question)
    labelled = _OPENS.match(sentence) or _FITS.match(sentence) or len(letters) > 1
    if (
        letters
        and not _WEIGHED.match(sentence)
        and (labelled or question.opening(sentence[2:]) == letters[0])
    ):
        return letters
    return _just_a_letter(sentence) or list(question.opening(sentence) or "")


def _claimed(sentence: str, question: Question) -> list[str]:
    """The option that is the whole sentence, or follows its "is"."""
    subject, verb, claim = sentence.rpartition(" is ")
    if not verb or subject.endswith(" so") or sentence.endswith("?") or _SUPPOSES.search(sentence):
        return list(question.opening(sentence) or "")
    return named(f"is {claim}", question) or list(question.opening(claim) or "")
