"""A question's options, and which of them one sentence names."""

import re
from functools import cached_property
from unicodedata import normalize

from evalfleet_ledger.plan import Case

_PROMPT_CHARS_MAX = 20_000
_OPTION_CHARS_MAX = 600

_LABEL = re.compile(r"(?<![^\s:：*])(?:[(\[（]([A-Za-z])[)\]）]|([A-Za-z])[.):：、．](?=[\s*]|[^\x00-\x7f]))")
_STRESSED = re.compile(r"(?:\*\*|__|[*`$\"“「{]|\\\() ?([A-Z]) ?(?:\*\*|__|[*`$\"”」}]|\\\))")
_MARKUP = re.compile(
    r"\\(?:text\w*|math\w+|boxed|left|right|displaystyle|q?quad|bf|rm)\b|\\[()\[\],;! ]|[*`${}\"“”「」]"
    r"|(?<![^\W_])_++|_++(?![^\W_])|</?(?:b|i|strong|em|u|p)>"
)
_DOUBLED = re.compile(r"[(\[] ?\(([A-Z])\) ?[)\]]")
_FRACTION = re.compile(r"\\[dt]?frac\{([^{}]*)\}\{([^{}]*)\}")
_BRACKETS = str.maketrans("【】〔〕", "()()")

_KIND = (
    r"(?i:option|choice|letter|alternative|answer|opci[oó]n|op[cç][aã]o|opzione|alternativa|letra|lettre"
    r"|réponse|antwort|pilihan|вариант|选项|選項|選択肢)"
)
# Not part of a word, a formula or a name: O(n), C++, N/A, U.S., x = 2.
_ALONE = r"(?![0-9A-Za-zÀ-ɏ_(+#^]|['’][a-z]{1,2}\b(?<!'dir)|\.[A-Za-z]\.|-\w| ?[=<>^+] ?\w|(?<=N)/A)"
_LETTER = rf"(?:[(\[<'] ?(?P<marked>[A-Za-z]) ?[)\]>']|(?P<closed>[A-Za-z])\)|\(?(?P<bare>[A-Za-z]){_ALONE})"
_FILLER = (
    r"(?:[\s:,>#=~→✅✔-]|(?i:(?:the|therefore|thus|then|so|clearly|most|likely|probably|definitely|indeed|still"
    r"|actually|only|simply|either|both|between|perhaps|maybe|correct|best|final|obviously|la|el|die|de)\b|l['’]"
    rf"|a (?={_KIND}|(?-i:[A-Z])\W*$))|{_KIND}:|(?P<kind>{_KIND})s?(?![a-z]))*+"
)
_LEADING = re.compile(_FILLER + _LETTER)
_JOIN = r"(?i:or|and|and/or|ou|oder|und|et|или)\b|[oye] |[/&或和、]"
_SECOND = re.compile(
    rf" ?(?:,? ?\(?(?:{_JOIN})|,)(?: ?(?:possibly|also|it (?:could|might|may) be))?{_FILLER}{_LETTER}"
)
_OR_LATER = re.compile(rf"[^().;]{{1,80}}?\bor{_FILLER}(?:\((?P<marked>[A-Z])\)|(?P<closed>[A-Z])[).] )")
_NAMED = re.compile(
    rf"(?<![\w)])(?:\((?P<marked>[A-Z])\)|(?<![(|,+-] )(?<![(|,+-])(?P<closed>[A-Z])\))"
    rf"|{_KIND}s? ?\(?(?P<bare>[A-Z]){_ALONE}"
    rf"|(?:\b(?:(?<!so )is|option,|be|it['’]s|its|but|with|to|so)|:|选|選|是|为) ?"
    rf"(?<![A-Za-z])(?P<last>[A-Z])(?=[.,!。]| because| since|$){_ALONE}"
)
_CLAUSE = re.compile(r" (?:is|was|are|would|does|has|cannot|can|being)\b")
_NOT_A_WORD = re.compile(
    r" (?:because|since|as|is|and|or|which|seems|fits|but|not|given|based|for|with|only|here|rather"
    r"|would be (?:the|correct))\b"
)
_DISMISSED_BEFORE = re.compile(
    rf"(?i:\bnot|n['’]t|\bnor|neither|\bthan|instead of|unlike|except|eliminat\w+|rul\w+ out|exclud\w+|\bif"
    rf"|\bconsider\w*|\bcheck\w*|\bat)(?: be| the| choose| pick)? (?:{_KIND} )?$"
)
_DISMISSED_AFTER = re.compile(
    r"\)?[^.,;()]{0,60}?(?:\bnot\b|n['’]t\b|\b(?:incorrect|wrong|false|fails|ruled out|eliminated|tempting)\b)"
)
_WORD_EDGE = re.compile(r"[^\W_][^\W_]|\d[.,]\d|-\d")
_TEXT_END = re.compile(r"$|[.,;!] |[.!]$| (?:\(|because|since|as|which)")


def undecorated(text: str) -> str:
    """Without Markdown and LaTeX. A letter that they stressed is put in brackets."""
    if not text.isascii():
        text = normalize("NFKC", text).translate(_BRACKETS)
    text = _MARKUP.sub("", _STRESSED.sub(r"(\1)", _FRACTION.sub(r"\1/\2", text).replace("\\ ", " ")))
    return _DOUBLED.sub(r"(\1)", " ".join(text.split()))


def _comparable(text: str) -> str:
    return re.sub(r"\((\w)\)", r"\1", text).casefold().strip(" .")


class Question:
    """The options that end a prompt. It is read only if the reply leaves a doubt."""

    def __init__(self, case: Case) -> None:
        self._case = case

    @cached_property
    def texts(self) -> dict[str, str]:
        prompt = self._case.prompt[-_PROMPT_CHARS_MAX:]
        found: list[re.Match[str]] = []
        run: list[re.Match[str]] = []
        labels = list(_LABEL.finditer(prompt))
        # Where B begins a line, a label in mid-line is part of the question or of an option.
        lined = any(prompt[label.start() - 1] == "\n" for label in labels if label[0].strip("([.):]") in "Bb")
        for label in labels:
            letter = (label[1] or label[2]).upper()
            before = prompt[max(0, label.start() - 4) : label.start()]
            opens_line = not before.rpartition("\n")[2].strip(" *-")
            if letter == "A" and (opens_line or not lined or before.endswith(": ")):
                run = [label]
            elif run and ord(letter) - ord("A") == len(run) and (opens_line or not lined):
                run.append(label)
                found = run
        ends = [*(label.start() for label in found[1:]), len(prompt)]
        return {
            chr(ord("A") + n): _comparable(
                undecorated(prompt[label.end() : end].strip().partition("\n")[0][:_OPTION_CHARS_MAX])
            ).rstrip(",;")
            for n, (label, end) in enumerate(zip(found, ends, strict=False))
        }

    def allows(self, letter: str) -> bool:
        return not self.texts or letter in self.texts

    def opening(self, text: str) -> str | None:
        """The one option whose text this is, perhaps with a remark after it."""
        text = _comparable(text)
        fits = [
            (len(option), letter)
            for letter, option in self.texts.items()
            for form in (text, text.removeprefix("the "))
            if option and form.startswith(option) and _TEXT_END.match(form, len(option))
        ]
        longest = {letter for size, letter in fits if size == max(fits)[0]}
        return longest.pop() if len(longest) == 1 else None

    def within(self, sentence: str) -> list[str]:
        """Options whose text is in the sentence, as whole words and not inside a longer option."""
        text = _comparable(sentence)
        found = []
        for letter, option in sorted(self.texts.items(), key=lambda item: -len(item[1])):
            at = text.rfind(option) if len(option) > 1 or option.isdigit() else -1
            end = at + len(option)
            if at < 0 or any(_WORD_EDGE.match(text, edge) for edge in (at - 1, end - 1) if edge >= 0):
                continue
            in_a_number = at > 1 and text[at - 1] in ".," and option[0].isdigit()
            if not in_a_number and not _dismissed(text, at, end):
                found.append(letter)
            text = text.replace(option, "…")
        return found


def leading(text: str, question: Question) -> list[str]:
    """The letters that open undecorated text: one, or several that are offered together."""
    first = _LEADING.match(text)
    if not first:
        return []
    letter, rest = _letter(first), text[first.end() :]
    if not rest.strip(" .!。") and not (first["bare"] and letter > "J" and not question.allows(letter)):
        return [letter]
    restated = question.opening(rest.lstrip(" .:,-–—(").rstrip(" .)")) == letter
    if first["bare"] and not restated:
        # The text of an option may start with a letter: "B cells", "A and C".
        if (other := question.opening(text[first.start("bare") :])) and len(question.texts[other]) > 1:
            return [other]
        if not _is_label(first, rest) or (letter > "J" and not question.allows(letter)):
            return []
    if not restated:
        own = re.match(rf"[ .:-]*{re.escape(question.texts.get(letter, ''))}", rest, re.IGNORECASE)
        rest = rest[own.end() :] if own and letter in question.texts else rest
        second = _SECOND.match(rest) or _OR_LATER.match(rest)
        after = rest[second.end() :] if second else ""
        explains = _CLAUSE.match(after) and not after.startswith((" are correct", " are both", " is correct"))
        explains = explains or (rest.startswith(",") and bool(_DISMISSED_AFTER.match(after)))
        if second and _is_label(second, after) and not explains and _letter(second) != letter:
            return [letter, _letter(second)]
    return [letter]


def named(sentence: str, question: Question) -> list[str]:
    """The letters that an undecorated sentence points at and does not dismiss."""
    letters = []
    for mention in _NAMED.finditer(sentence):
        start = mention.start(mention.lastgroup or 0)
        start -= sentence[start - 1 : start] == "("
        if question.allows(_letter(mention)) and not _dismissed(sentence, start, mention.end()):
            letters += leading(sentence[start:], question) or [_letter(mention)]
    return list(dict.fromkeys(letters))


def _letter(match: re.Match[str]) -> str:
    return next(text for name, text in match.groupdict().items() if text and name != "kind").upper()


def _is_label(match: re.Match[str], rest: str) -> bool:
    """False of the words in "I think" and "a cat"."""
    bare = match.groupdict().get("bare")
    if not bare or not (rest[:1] == " " and rest[1:2].isalnum() and rest[1].isascii()):
        return True
    return bool(_NOT_A_WORD.match(rest) or (bare.isupper() and (bare not in "AI" or match["kind"])))


def _dismissed(text: str, start: int, end: int) -> bool:
    return bool(
        _DISMISSED_BEFORE.search(text, max(0, start - 30), start) or _DISMISSED_AFTER.match(text, end)
    )
