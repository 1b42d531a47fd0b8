"""Numbers as people and models write them, read exactly. All text here is lower case."""

import re
from collections.abc import Iterator
from fractions import Fraction
from unicodedata import normalize

from msgspec import Struct

_DIGITS_MAX = 400

_SCALES = {"thousand": 10**3, "million": 10**6, "billion": 10**9, "trillion": 10**12}
_SCALES |= {"万": 10**4, "萬": 10**4, "亿": 10**8, "億": 10**8}
_SHORT_SCALES = {"k": "thousand", "m": "million", "b": "billion", "bn": "billion"}
_SHORT_SUM = re.compile(r"\$(\d[\d.,]{0,20})(k|m|bn?)\b(?![$^])")  # Without the $, k and m may be units.
_UNITS = "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen"
_UNITS += " sixteen seventeen eighteen nineteen"
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
_WORDS = {word: n for n, word in enumerate(_UNITS.split())}
_WORDS |= {word: 10 * n for n, word in enumerate(_TENS.split(), 2)}
_WORD = "|".join(_WORDS)
_LARGE = "|".join(["hundred", *_SCALES])
_COUNTS = r"\b(?<!no )(?<!each )(?<!the )(?<!this )(?<!which )"
_WHOLE = rf"(?:{_WORD})\b(?:[ -](?:{_WORD}|{_LARGE})\b|(?<=[dn]) and (?:{_WORD})\b){{0,20}}"
_SPELLED = re.compile(
    rf"{_COUNTS}{_WHOLE}+(?![ -](?:half|third|quarter|fourth|fifth|sixth|eighth|tenth|and a half|point\b))"
)
_POINTED = re.compile(rf"{_COUNTS}(?P<whole>{_WHOLE}) point(?P<places>(?:[ -](?:{_WORD}|oh)\b){{1,20}})")
_PARTS = {re.sub("y$", "ie", word) + "th": n for word, n in _WORDS.items() if n > 3}
_PARTS |= {"half": 2, "halve": 2, "third": 3, "quarter": 4, "fifth": 5, "eighth": 8, "ninth": 9}
_PARTS |= {"twelfth": 12, "hundredth": 100, "thousandth": 1000}
_TEN = _TENS.replace(" ", "|")
_FRACTION = (
    rf"(?P<over>an?|(?:(?:{_TEN})[ -])?(?:{_WORD}))[ -](?:(?P<tens>{_TEN})-)?(?P<part>{'|'.join(_PARTS)})"
    r"(?P<plural>s)?\b(?!-| (?:pi|times|plus|minus|squared|root|[b-z])\b)"
    r"(?: of a(?= (?:[a-z]+illion|thousand)))?"
)
_MIXED = re.compile(
    rf"{_COUNTS}(?P<whole>(?<![./])\d+|{_WHOLE})(?P<unit> [a-z]+(?= and a half\W*$))?"
    rf"[ -]and[ -]{_FRACTION}(?! of (?!an?\b))"
)
_MAY_MIX = re.compile(rf"and[ -]{_FRACTION}")  # Spares most sentences the slower search.
_PROPER = re.compile(rf"{_COUNTS}(?<!than )(?<!over )(?<!under )(?<!least )(?<!most )(?!an? ){_FRACTION}")
# Elsewhere, "half" and "a third" seldom count anything: "a third box", "cut in half".
_ONE_PART = re.compile(
    rf"(?:^|(?<=\bis ))(?:an? |(?=half))({'|'.join(_PARTS)})(?=\W*$|(?: of)? a (?:[a-z]+illion|thousand))(?: a\b)?"
)
_SHARE = re.compile(r"(?<!\d )\b\d+/\d+")

# Not "1,234" or "1,0", nor one of a row ("3,5,7"), nor in brackets, nor a list by its wording ("are 3,5", "x = 3,5").
_DECIMAL_COMMA = re.compile(
    r"(?P<list>[(\[] ?-?[\d.]+,\d+ ?[)\]]|(?:\b(?:are|were) |\b[a-z] ?= ?)-?\d+,\d+(?!\d| ?[a-z%°]))"
    r"|(?<![\w.,/])(?![1-9]\d{0,2},\d{3}(?!\d)|\d+,0(?!\d))"
    r"(?P<whole>[1-9]\d{0,2}(?:\.\d{3})+(?=,)|[1-9]\d{0,2}(?:\.\d{3}){2,}|\d+(?=,))(?:,(?P<part>\d+))?(?![.,/]?\d)"
)
_MAY_POINT = re.compile(r",\d|\.\d{3}\.")
_PAIR = re.compile(r"-?[1-9]\d*,[1-9]\d*\.?")

SUPERSCRIPT = re.compile("[⁺⁻]?[⁰¹²³⁴-⁹]+")
_VULGAR = re.compile("[¼-¾⅐-⅞]")
_THIN_SEPARATOR = re.compile(r"(?<=\d)(?:\{,\}|,\\! ?|\\[, ]|[\u2009\u202f\xa0'’])(?=\d{3}(?!\d))")
_FRAC = re.compile(r"\\[dtc]?frac ?(?:\{ ?(-?[\d.,]+) ?\}|(\d)) ?(?:\{ ?(-?[\d.,]+) ?\}|(\d))")
_OTHER_FRAC = re.compile(r"\\[dtc]?frac ?\{([^{}]*)\} ?\{([^{}]*)\}")
_SET = re.compile(r"(?<![\w}^])\\?\{(-?\d+,\d+)\\?\}")
_DEGREES = re.compile(r"\^ ?\{?\\circ\}?")
_RAISED_ORDINAL = re.compile(r"(?<=\d)\^ ?(?=(?:st|nd|rd|th)\b)")
_COMMAND = re.compile(r"\\(?:[a-z]+|.)")
_SYMBOLS = {
    **dict.fromkeys(["times", "cdot"], "×"),
    **dict.fromkeys(["approx", "simeq"], "≈"),
    **dict.fromkeys(["sqrt", "log", "ln", "sin", "cos", "tan", "binom", "frac", "dfrac", "overline"], "√"),
    **dict.fromkeys([*"$!()[]{}", "left", "right"], ""),
    **dict.fromkeys(["le", "leq", "ge", "geq", "ne", "neq"], "≠"),
    "div": "÷",
    "pi": "π",
    "pm": "±",
    "%": "%",
}
_SIGNS = str.maketrans({"−": "-", "–": "-", "‐": "-", "‑": "-", "⁄": "/", "·": "×", "⋅": "×", "。": ". "})
_DECORATION = re.compile(r"[$€£¥₹₩{}`]|\*\*|__|(?<!\w)_|\b(?:usd|eur|gbp|inr|rs\.?|us\$)(?=\d)")

_PLAIN = r"(?:\d{1,3}(?:(?:,\d\d)*(?:,\d{3})+|(?:[ ]\d{3})+(?!-))(?!\d)|\d+)(?:\.\d+)?|\.\d+"
_NUMERAL = re.compile(
    rf"""
    (?=[-.\dnm])
    (?P<minus>(?<![a-z\d)%])-|\bnegative\ |(?<![\d]\ )\bminus\ )?
    (?<![a-z\d_^])(?<!\^-)(?<![\d.]\.)
    (?:
        10\^\(?(?P<power>[-+]?\d{{1,3}})(?!\d)\)?
      | (?:(?P<whole>\d+)\ +(?:and\ )?(?=\d+/\d))?
        (?P<digits>{_PLAIN})
        (?:
            \ ?/\ ?(?P<under>-?(?:{_PLAIN}))
          | (?:e|\ *[×x*]\ *10\ ?\^\ ?\(?)(?P<exponent>[-+]?\d{{1,3}})(?!\d)\)?
        )?
    )
    (?:\ *(?:(?P<percent>%|per\ ?cent\b)|(?P<scale>{"|".join(_SCALES)})(?![a-z])))?
    """,
    re.VERBOSE,
)


class Numeral(Struct):
    start: int
    end: int
    value: Fraction | int | None  # Of the digits alone. None: too long, or divided by zero.
    percent: bool = False
    scale: str | None = None  # Such as "million".

    @property
    def amount(self) -> Fraction | int | None:
        return self.value * _SCALES[self.scale] if self.scale and self.value else self.value


def plain(text: str, *, one_number: bool = False) -> str:
    """Text without LaTeX, Markdown and currency signs, and with one spelling for each sign.

    A lone "3,5" may be a list, unless it was announced as `one_number`.
    """
    if "\\" in text or "{" in text:
        text = _SET.sub(r"(\1)", text)
        text = _THIN_SEPARATOR.sub(",", text).replace("{,}", ".")
        if "frac" in text:
            text = _OTHER_FRAC.sub(r"(\1)÷(\2)", _FRAC.sub(_fraction, text))
        text = _COMMAND.sub(lambda command: _SYMBOLS.get(command[0][1:], " "), _DEGREES.sub("°", text))
    if "$" in text:
        text = _SHORT_SUM.sub(lambda short: f"{short[1]} {_SHORT_SCALES[short[2]]}", text)
    if not text.isascii() or "'" in text:
        text = _THIN_SEPARATOR.sub(",", text)
        text = SUPERSCRIPT.sub(r"^\g<0>", _VULGAR.sub(r" \g<0>", text))
        text = normalize("NFKC", text).translate(_SIGNS)
    text = " ".join(_DECORATION.sub("", text).replace("...", "... ").split())
    if ("," in text or text.count(".") > 1) and (one_number or not _PAIR.fullmatch(text)):
        text = with_points(text)
    if "and" in text and _MAY_MIX.search(text):
        text = _MIXED.sub(_spelled_fraction, text)
    return _RAISED_ORDINAL.sub("", text) if "^" in text else text


def with_points(text: str) -> str:
    """Turn "1.234,56" into "1234.56"."""
    return _DECIMAL_COMMA.sub(_pointed, text) if _MAY_POINT.search(text) else text


def _pointed(match: re.Match[str]) -> str:
    if match["list"] or not (match["part"] or "." in match[0]):
        return match[0]
    return match["whole"].replace(".", "") + (f".{match['part']}" if match["part"] else "")


def _fraction(match: re.Match[str]) -> str:
    mixed = match.string[match.start() - 1 : match.start()].isdigit()
    return f"{' ' * mixed}{match[1] or match[2]}/{match[3] or match[4]}"


def with_digits(text: str) -> str:
    """Turn "two hundred and five" into "205", "two point five" into "2.5", and "three quarters" into "3/4"."""
    text = _POINTED.sub(_spelled_decimal, text)
    fractions = _PROPER.sub(_spelled_fraction, _ONE_PART.sub(r"one \1", text))
    text = _SPELLED.sub(_spelled, fractions)
    # In "six are left, one third of the box", the fraction is a remark.
    return text if text == fractions else _SHARE.sub("part", text)


def _spelled_decimal(match: re.Match[str]) -> str:
    places = _SPELLED.sub(_spelled, match["places"].replace("oh", "zero")).replace(", ", "").strip()
    return f"{_SPELLED.sub(_spelled, match['whole'])}.{places}"


def _spelled_fraction(match: re.Match[str]) -> str:
    over = sum(_WORDS.get(word, 1) for word in match["over"].replace("-", " ").split())
    under = _WORDS.get(match["tens"], 0) + _PARTS[match["part"]]
    # "Twenty-fifth" is a place, "four halves" are pieces, and "five quarters" are coins.
    counted = not over % under or (match["part"] == "quarter" and over not in (1, 3))
    if counted or (over > 1 and not match["plural"]):
        return match[0]
    if match.re is _PROPER:
        return f"{over}/{under}"
    return f"{_SPELLED.sub(_spelled, match['whole'])} {over}/{under}{match['unit'] or ''}"


def _spelled(match: re.Match[str]) -> str:
    numbers = []
    total = group = 0
    room = 1000  # A word no smaller than this starts another number: "two three" is not 5.
    for word in match[0].replace("-", " ").split():
        if word in _SCALES:
            total, group, room = total + group * _SCALES[word], 0, 1000
        elif word == "hundred":
            group, room = group * 100, 100
        elif word != "and":
            if _WORDS[word] >= room:
                numbers.append(total + group)
                total = group = 0
            group += _WORDS[word]
            room = 10 if _WORDS[word] >= 20 else 0
    return ", ".join(map(str, [*numbers, total + group]))


def integer(text: str) -> Numeral | None:
    """A short cut for the commonest answer and target: digits alone."""
    return Numeral(0, len(text), int(text)) if text.isdecimal() and len(text) <= _DIGITS_MAX else None


def numerals(text: str) -> Iterator[Numeral]:
    """Each number in text that has been through `plain`."""
    for match in _NUMERAL.finditer(text):
        yield Numeral(match.start(), match.end(), _value(match), bool(match["percent"]), match["scale"])


def _value(match: re.Match[str]) -> Fraction | int | None:
    if len(match[0]) > _DIGITS_MAX:
        return None
    value = _decimal(match["digits"] or "1")
    if match["under"]:
        if not (under := _decimal(match["under"])):
            return None
        value = Fraction(value, under) + int(match["whole"] or 0)
    if exponent := match["exponent"] or match["power"]:
        value *= Fraction(10) ** int(exponent)
    return -value if match["minus"] else value


def _decimal(digits: str) -> Fraction | int:
    whole, _, part = digits.replace(",", "").replace(" ", "").partition(".")
    return Fraction(int(whole + part), 10 ** len(part)) if part else int(whole)
