"""The templates, and what they may call. Every value is escaped, and its control characters are spelt out."""

import json
import shlex
import time
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup
from msgspec import to_builtins
from rich.text import Text

from evalfleet.reports import comparison_text, conversation, gaps, layout, report_text, tables
from evalfleet.terminal import harmless
from evalfleet.viewer import plots, transcript
from evalfleet_ledger.outcomes import CASE_FATAL, Finish
from evalfleet_ledger.text import pack

STATIC = Path(__file__).parent / "static"

_TONES = {"green": "good", "yellow": "warn", "red": "bad", "bold": "strong"}
_PREVIEW_CHARS = 200


def url(path: str, **query: object) -> str:
    """Values are packed, so that any case's id has an address."""
    given = {key: pack(str(value)) for key, value in query.items() if value is not None and value != ""}
    return f"{path}?{urlencode(given)}" if given else path


def _shown(value: object) -> object:
    return value if isinstance(value, Markup) else "" if value is None else harmless(str(value))


def _tone(cell: object) -> str:
    """The class for a report's cell."""
    styles = str(cell.style).split() if isinstance(cell, Text) else []
    return " ".join(_TONES[style] for style in styles if style in _TONES)


def _preview(text: str | None, search: str = "") -> tuple[str, str, str]:
    """A line of a text: what comes before the searched words, those, and what follows."""
    text = text or ""
    at = text.lower().find(search.lower()) if search else -1
    if at < 0:
        return text[:_PREVIEW_CHARS] + "…" * (len(text) > _PREVIEW_CHARS), "", ""
    end = at + len(search)
    return "…" * (at > 30) + text[max(at - 30, 0) : at], text[at:end], text[end : end + _PREVIEW_CHARS]


def _score_tone(scores: Iterable[float | None]) -> str:
    known = [score for score in scores if score is not None]
    return "" if not known else "good" if min(known) == 1 else "bad" if min(known) == 0 else "warn"


@cache
def environment() -> Environment:
    env = Environment(
        loader=FileSystemLoader(Path(__file__).parent / "templates"),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=_shown,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    env.filters |= {
        "percent": layout.percent,
        "dollars": layout.dollars,
        "duration": layout.duration,
        "moment": layout.moment,
        "counted": layout.counted,
        "number": "{:,}".format,
        "at": "{:.2f}%".format,
        "age": lambda at_s: plots.span(time.time() - at_s),
        "json": lambda value: json.dumps(to_builtins(value), indent=2, ensure_ascii=False),
        "tone": _tone,
        "score_tone": _score_tone,
        "preview": _preview,
    }
    env.globals |= {
        "url": url,
        "zip": zip,
        "quote": shlex.quote,
        "command": layout.command,
        "tables": tables,
        "plots": plots,
        "transcript": transcript,
        "turns_of": conversation.turns,
        "party_of": conversation.party,
        "report_text": report_text,
        "comparison_text": comparison_text,
        "GAP_STATES": gaps.STATES,
        "CASE_FATAL": CASE_FATAL,
        "FINISHES": tuple(Finish),
    }
    return env


def render(template: str, /, **context: Any) -> str:
    return environment().get_template(template).render(context)
