"""Logs of the long-lived processes, on stderr, as text or as JSON lines."""

import json
import logging
import os
from datetime import UTC, datetime

from evalfleet.terminal import harmless

_IDS = ("run", "slot_id", "attempt_id")


def _ids(record: logging.LogRecord) -> dict[str, object]:
    return {key: getattr(record, key) for key in _IDS if hasattr(record, key)}


class _Text(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        ids = "".join(f" {key}={value}" for key, value in _ids(record).items())
        return harmless(f"{self.formatTime(record)} {record.levelname} {super().format(record)}{ids}")


class _Json(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        line = {
            "time": time,
            "level": record.levelname,
            "logger": record.name,
            "message": super().format(record),
        }
        return json.dumps(line | _ids(record))


def configure(level: int = logging.INFO, *, as_json: bool = False) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Json() if as_json or os.environ.get("EVALFLEET_LOG_FORMAT") == "json" else _Text())
    logging.basicConfig(level=level, handlers=[handler], force=True)
    # They log each task, and a traceback for each reconnection that they go on to make.
    for name in ("celery", "kombu"):
        logging.getLogger(name).setLevel(logging.CRITICAL)
    logging.getLogger("alembic").setLevel(logging.WARNING)
