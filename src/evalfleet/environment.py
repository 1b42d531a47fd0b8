"""`.env` files. They are hidden, and may come with a download, so they cannot set just anything."""

import os
import re
import threading
from collections.abc import Callable
from pathlib import Path

from evalfleet.terminal import tell
from evalfleet_ledger.errors import UsageError

_CREDENTIAL = {"KEY", "APIKEY", "TOKEN", "SECRET"}
_NOT_THE_SECRET_ITSELF = {"EVALFLEET", "FILE", "PATH", "DIR", "URL", "URI", "ENDPOINT", "COMMAND"}

# These choose the code that child processes run, or where a request goes and who can read it.
_STEERING = re.compile(
    r"PATH|HOME|TMPDIR|ENV|BASH_ENV|GCONV_PATH|(PYTHON|LD_|DYLD_|XDG_|OPENSSL_|SSL|CONDA|RATTLER_).*"
    r"|.*_(PROXY|CA_BUNDLE)|HF_ENDPOINT|AWS_(ENDPOINT_URL.*|CONFIG_FILE)|FSSPEC_.*|CELERY_.*",
    re.IGNORECASE,
)

# What the files set. A notebook lives long, and must see a key that has since been corrected.
_ours: dict[str, str] = {}
_mentioned: set[str] = set()

# Hold it from `load_env` until a child has started, or another thread's eval may lend it its keys.
LOCK = threading.RLock()


def load_env(eval_folder: Path | None = None, *, quiet: bool = False) -> bool:
    """The real environment wins, then the working folder's file, then the one beside the eval.

    Says whether anything changed.
    """
    values = _allowed(Path(".env"), lambda name: not _STEERING.fullmatch(name), quiet)
    if eval_folder and eval_folder.resolve() != Path.cwd():
        values = _allowed(eval_folder / ".env", _is_credential, quiet) | values
    with LOCK:
        changes = {
            name: value
            for name, value in values.items()
            if os.environ.get(name) in (None, _ours.get(name)) and os.environ.get(name) != value
        }
        os.environ.update(changes)
        _ours.update(changes)
    return bool(changes)


def _is_credential(name: str) -> bool:
    words = set(name.upper().split("_"))
    return bool(words & _CREDENTIAL) and not (words & _NOT_THE_SECRET_ITSELF or _STEERING.fullmatch(name))


def _allowed(path: Path, may_set: Callable[[str], bool], quiet: bool) -> dict[str, str]:
    values = _read(path)
    ignored = [name for name in values if not may_set(name) and name not in os.environ]
    note = f"Ignoring {', '.join(ignored)} in {path}, which may not set them. Export any that you want."
    if ignored and not quiet and note not in _mentioned:
        _mentioned.add(note)
        tell(note)
    return {name: value for name, value in values.items() if may_set(name)}


def _read(path: Path) -> dict[str, str]:
    try:
        if not path.exists() or path.is_dir():  # `.env` is also a common name for a virtual environment.
            return {}
        from dotenv import dotenv_values

        # With interpolation, OTHER_KEY=${OPENAI_API_KEY} would hand the real key to another host.
        values = dotenv_values(path, interpolate=False, encoding="utf-8-sig")
        if any("\0" in f"{name}{value}" for name, value in values.items()):
            raise UnicodeError
    except OSError as error:
        raise UsageError(f"{path} cannot be read: {error.strerror}. Mend or remove it.") from None
    except UnicodeError:
        raise UsageError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    return {name: value for name, value in values.items() if value and "=" not in name}
