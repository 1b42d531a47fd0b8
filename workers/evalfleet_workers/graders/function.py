"""The `python` grader: the user's own function."""

import asyncio
import inspect
import pickle
import threading
from collections.abc import Awaitable, Callable, Sequence
from decimal import Decimal
from functools import cache
from numbers import Real
from reprlib import repr as brief
from typing import Annotated, Any

from msgspec import Meta

from evalfleet_ledger.errors import UsageError
from evalfleet_ledger.outcomes import Answer, Grade
from evalfleet_ledger.plan import Case, Source
from evalfleet_workers import loading
from evalfleet_workers.graders.base import CannotGrade, IsolatedGrader, Timeout, shortened
from evalfleet_workers.graders.pool import try_loading
from evalfleet_workers.sources import split_entry

_TEXT_CHARS_MAX = 8000
_starting_loop = threading.Lock()


class Python(IsolatedGrader):
    needs_target = False
    _function: Callable[..., Any]

    class Options(IsolatedGrader.Options, frozen=True, kw_only=True):
        function: Annotated[str, Meta(description="file.py:name, called with the case and the reply's text.")]
        args: Annotated[dict[str, Any], Meta(description="Keyword arguments for the function.")] = {}  # noqa: RUF012
        timeout_s: Timeout = 30

    def __init__(self, options: Options) -> None:
        super().__init__(options)
        self._entry, self._args = options.function, options.args
        self._path, _ = split_entry(options.function)

    @property
    def files(self) -> tuple[str, ...]:
        return (self._path,)

    def prepare(self, root: str, sources: Sequence[Source]) -> None:
        self._root, self._sources = root, tuple(sources)
        # Not in this process, where the file could print into a command's output, crash it or fill its memory.
        self.overlaps = try_loading(pickle.dumps(self))

    def load(self) -> None:
        function = self._function = loading.load(self._root, self._entry, self._sources)
        self.overlaps = loading.is_async(function)
        try:
            inspect.signature(function, follow_wrapped=False).bind(None, None, **self._args)
        except TypeError as error:
            call = ", ".join(["case", "output", *(f"{name}=..." for name in self._args)])
            raise UsageError(
                f"{self._entry} cannot be called with ({call}): {error}. Mend its parameters, or `args`."
            ) from None

    def grade(self, case: Case, answer: Answer, limit_s: float) -> Grade:
        try:
            result = self._function(case, answer.text, **self._args)
        except BaseException as error:
            raise self._failure(error) from None
        if inspect.isawaitable(result):
            with _starting_loop:
                loop = _loop()
            result = asyncio.run_coroutine_threadsafe(self._awaited(result), loop).result()
        return self._checked(result)

    async def _awaited(self, result: Awaitable[object]) -> object:
        try:
            return await result
        except BaseException as error:  # SystemExit would stop the loop under the other calls.
            raise self._failure(error) from None

    def _failure(self, error: BaseException) -> CannotGrade:
        summary = shortened(f"{type(error).__name__}: {error}".partition("\n")[0], 200)
        return CannotGrade(
            f"{self._entry} raised {summary}\n{loading.user_traceback(error)[-_TEXT_CHARS_MAX:]}"
        )

    def _checked(self, result: Any) -> Grade:
        grade = result if isinstance(result, Grade) else Grade(result)
        score: Any = grade.score
        if getattr(score, "shape", None) == ():  # A NumPy or PyTorch scalar.
            score = score.item()
        if not (isinstance(score, Real | Decimal) and 0 <= float(score) <= 1):
            raise CannotGrade(
                f"{self._entry} gave the score {brief(score)}. Return a bool, a number from 0 to 1, or a Grade."
            )
        if grade.no_answer and score:
            raise CannotGrade(f"{self._entry} gave no_answer with the score {score}. No answer scores 0.")
        why = _text(grade.why) or f"{self._entry} gave {score}"
        return Grade(float(score), _text(grade.extracted), why, bool(grade.no_answer))


def _text(value: object) -> str | None:
    return None if value is None else shortened(str(value), _TEXT_CHARS_MAX)


@cache
def _loop() -> asyncio.AbstractEventLoop:
    """One for the process, so that a client or a semaphore in the user's module works in every call."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, daemon=True).start()
    return loop
