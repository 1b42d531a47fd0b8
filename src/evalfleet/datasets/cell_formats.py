"""A workbook's numbers and dates as a spreadsheet shows them. A format not known here gives None."""

import calendar
import datetime
import re
from decimal import ROUND_HALF_UP, Context, Decimal
from fractions import Fraction

# A spreadsheet shows these by its reader's regional settings, whatever the file says.
_REGIONAL = re.compile(r"^(mm-dd-yy|m/d/yy h:mm)$|\[\$-(F[48]00|x-sys)", re.IGNORECASE)
_TOKEN = re.compile(
    r'"[^"]*"|[\\_*].|\[[^]]*]|General|AM/PM|y+|m+|d+|h+|s+|[#0][#0,]*(?:\.[#0]+)?(?:E\+00)?|.', re.IGNORECASE
)
_COLOUR = re.compile(r"\[(black|blue|cyan|green|magenta|red|white|yellow|color ?\d+)]", re.IGNORECASE)
_FRACTION = re.compile(r"(?P<mixed>#\\? )?[?#]+/(?:(?P<places>[?#]{1,3})|(?P<under>[1-9]\d*))")
_EXACT = Context(prec=1000, rounding=ROUND_HALF_UP)


def _sections(code: str) -> list[list[str]]:
    """The tokens for a positive number, then any for a negative one and for zero."""
    sections: list[list[str]] = [[]]
    for token in _TOKEN.findall(code):
        if token == ";":
            sections.append([])
        else:
            sections[-1].append(token)
    return sections


def _literal(token: str) -> str | None:
    if token[0] in '"\\':
        return token[1:].removesuffix('"')
    if token[0] in "_*" or _COLOUR.fullmatch(token):  # Padding and colour.
        return ""
    if token.startswith("[$"):  # A currency and a language.
        return token[2:-1].partition("-")[0]
    return token if token in " $+-/():,.%" or not token.isascii() else None


def _joined(parts: list[str | None]) -> str | None:
    return None if None in parts else "".join(filter(None, parts)).strip()


def _digits(value: Decimal, token: str) -> str | None:
    if token.lower() == "general":
        return f"{value.normalize():f}"
    pattern, scientific, _ = token.upper().partition("E")
    whole, _, places = pattern.partition(".")
    if whole.endswith(",") or (scientific and whole != "0"):
        return None
    if scientific:
        # Rounded first: a float would take a half to the even digit, and a spreadsheet takes it up.
        significant = Context(prec=len(places) + 1, rounding=ROUND_HALF_UP).plus(value)
        return f"{float(significant):.{len(places)}E}"
    rounded = _EXACT.quantize(value, Decimal(1).scaleb(-len(places)))
    before, _, after = f"{rounded:{',' * (',' in whole)}f}".partition(".")
    before = before.lstrip("0").zfill(whole.count("0"))
    after = after.rstrip("0").ljust(places.count("0"), "0")
    return f"{before}.{after}" if places else before


def _fraction(value: float, code: re.Match[str]) -> str:
    whole, part = divmod(abs(Fraction(value)), 1) if code["mixed"] else (0, abs(Fraction(value)))
    if code["under"]:
        under = int(code["under"])
        over = int(part * under + Fraction(1, 2))
    else:
        over, under = part.limit_denominator(10 ** len(code["places"]) - 1).as_integer_ratio()
    if code["mixed"] and over in (0, under):
        text = str(whole + over // under)
    else:
        text = f"{whole or ''} {over}/{under}".lstrip()
    return f"-{text}" if value < 0 and (whole or over) else text


def show_number(value: float, code: str) -> str | None:
    if fraction := _FRACTION.fullmatch(code):
        return _fraction(value, fraction)
    exact = Decimal(value if isinstance(value, int) else f"{value:.15g}")  # A spreadsheet keeps 15 digits.
    sections = _sections("General" if code == "@" else code)
    at = 1 if exact < 0 and len(sections) > 1 else 2 if exact == 0 and len(sections) > 2 else 0
    if sections[at] == ["@"]:  # The section for text.
        at = 0
    tokens = sections[at]
    numeric = [token for token in tokens if token[0] in "#0" or token.lower() == "general"]
    if len(numeric) > 1 or not exact.is_finite():
        return None
    if not numeric:  # The accounting formats pad their dash for zero.
        tokens = [token for token in tokens if token != "?"]
    size = abs(exact).scaleb(2 * tokens.count("%"))
    text = _joined([_digits(size, token) if token in numeric else _literal(token) for token in tokens])
    return f"-{text}" if text and exact < 0 and at == 0 and re.search("[1-9]", text) else text


def is_regional(code: str) -> bool:
    return bool(_REGIONAL.search(code))


def show_moment(value: datetime.date | datetime.time, code: str) -> str | None:
    if is_regional(code):
        return str(value).removesuffix(" 00:00:00")
    tokens = _sections(code)[0]
    kinds = [token[0].lower() if token[0].lower() in "ymdhs" else "" for token in tokens]
    twelve = "AM/PM" in code.upper()
    fields: dict[str, int] = {}
    if isinstance(value, datetime.date):
        fields |= {"y": value.year, "m": value.month, "d": value.day}
    if isinstance(value, datetime.datetime | datetime.time):
        fields |= {
            "h": (value.hour % 12 or 12) if twelve else value.hour,
            "n": value.minute,
            "s": value.second,
        }
    parts: list[str | None] = []
    for at, (token, kind) in enumerate(zip(tokens, kinds, strict=True)):
        after_hours = "".join(kinds[:at]).endswith("h")
        before_seconds = "".join(kinds[at + 1 :]).startswith("s")
        if kind == "m" and len(token) < 3 and (after_hours or before_seconds):
            kind = "n"  # Minutes, which a format spells as it does months.
        if token.upper() == "AM/PM":
            parts.append("PM" if getattr(value, "hour", 0) >= 12 else "AM")
        elif kind not in fields:
            parts.append(_literal(token))
        elif kind == "y":
            parts.append(str(fields[kind])[-2 if len(token) < 3 else 0 :])
        elif len(token) < 3:
            parts.append(str(fields[kind]).zfill(len(token)))
        elif len(token) > 4 or kind not in "md" or re.search(r"\[\$-(?!0?409]|en-)", code):
            return None
        else:
            weekday = calendar.weekday(fields["y"], fields["m"], fields["d"])
            name = calendar.month_name[fields["m"]] if kind == "m" else calendar.day_name[weekday]
            parts.append(name[:3] if len(token) == 3 else name)
    return _joined(parts)
