"""The connection to a ledger. The other modules of this package are functions of it."""

import re
import threading
from collections import namedtuple
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import cached_property, lru_cache, partial
from itertools import count
from typing import Any, NamedTuple, Self
from urllib.parse import unquote

import psycopg
from psycopg.adapt import Dumper
from psycopg.conninfo import conninfo_to_dict
from psycopg.pq import Format, TransactionStatus

from evalfleet_ledger.errors import LedgerUnavailable, UsageError

Connection = psycopg.Connection[Any]

# The timeouts turn a partition into an error in seconds.
_CONNECT = {
    "connect_timeout": "5",
    "keepalives_idle": "5",
    "keepalives_interval": "2",
    "keepalives_count": "3",
    "tcp_user_timeout": "12000",
    "application_name": "evalfleet",
    "client_encoding": "utf8",
}
_POOL_WAIT_S = 60
# Frees the locks of a client that freezes in mid-transaction.
IDLE_TIMEOUT = "SET LOCAL idle_in_transaction_session_timeout = '60s'"
# Hosting services hand out postgres://, and SQLAlchemy users add a driver.
# libpq would end a password at a slash, and quote the rest of it in an error.
_URL = re.compile(r"postgres(?:ql)?(?:\+\w+)?://(?:(?P<user>[^:/]*)(?::(?P<password>[^@]*))?@)?(?P<rest>.*)")
# Literals and comments are matched so that they are passed over.
_PARAMETER = re.compile(r"'[^']*'|--.*|(?<![:\w]):([A-Za-z_]\w*)")


class Binary(NamedTuple):
    """A parameter in Postgres's binary format, of the type that its statement casts it to."""

    data: bytes


class _BinaryDumper(Dumper):
    format = Format.BINARY

    def dump(self, value: Binary) -> bytes:
        return value.data


psycopg.adapters.register_dumper(Binary, _BinaryDumper)


def _settings(url: str) -> dict[str, Any]:
    parts, settings = _URL.fullmatch(url), None
    if parts:
        place, _, query = parts["rest"].partition("?")
        # People write options=-csearch_path=x, whose second = libpq refuses.
        query = re.sub(r"=([^&]*)", lambda value: "=" + value[1].replace("=", "%3D"), query)
        if "@" in place:
            raise UsageError("EVALFLEET_DATABASE_URL has an @ in its password. Write that character as %40.")
        with suppress(psycopg.ProgrammingError, ValueError):  # Their messages may quote the password.
            settings = conninfo_to_dict(f"postgresql://{place}?{query}")
    if not parts or settings is None or not re.fullmatch(r"[\d,]*", str(settings.get("port", ""))):
        raise UsageError(
            "EVALFLEET_DATABASE_URL is not a PostgreSQL URL. "
            "Write it as postgresql://USER:PASSWORD@HOST:5432/DATABASE."
        )
    return _CONNECT | {key: unquote(parts[key]) for key in ("user", "password") if parts[key]} | settings


@lru_cache(maxsize=1024)
def _numbered(sql: str) -> tuple[bytes, tuple[str, ...]]:
    """The statement with `$1` for `:name`, and the names in that order."""
    numbers: dict[str, int] = {}

    def number(found: re.Match[str]) -> str:
        return f"${numbers.setdefault(found[1], len(numbers) + 1)}" if found[1] else found[0]

    return _PARAMETER.sub(number, sql).encode(), tuple(numbers)


@lru_cache(maxsize=1024)
def _row_maker(columns: tuple[bytes | None, ...]) -> Callable[[Sequence[Any]], Any]:
    row = namedtuple("Row", [(name or b"").decode() for name in columns], rename=True)  # type: ignore[misc]
    return partial(tuple.__new__, row)


def _rows(connection: Connection, sql: str, params: dict[str, Any]) -> list[Any]:
    statement, names = _numbered(sql)
    cursor = psycopg.RawCursor(connection).execute(statement, [params[name] for name in names])
    result = cursor.pgresult
    if not (result and result.ntuples):
        return []
    return list(map(_row_maker(tuple(map(result.fname, range(result.nfields)))), cursor.fetchall()))


class Statements:
    """Statements take parameters as `:name`, and may leave some unused. Rows are named tuples."""

    def rows(self, sql: str, /, **params: Any) -> list[Any]:
        raise NotImplementedError

    def column(self, sql: str, /, **params: Any) -> list[Any]:
        return [row[0] for row in self.rows(sql, **params)]

    def value(self, sql: str, /, **params: Any) -> Any:
        return next(iter(self.column(sql, **params)), None)


class Transaction(Statements):
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._cursor_numbers = count()

    def rows(self, sql: str, /, **params: Any) -> list[Any]:
        return _rows(self._connection, sql, params)

    def batches(self, sql: str, size: int, /, **params: Any) -> Iterator[list[Any]]:
        """Through a server-side cursor, so memory stays level. One left unfinished ends with the transaction."""
        cursor = f"batches_{next(self._cursor_numbers)}"
        self.rows(f"DECLARE {cursor} NO SCROLL CURSOR FOR {sql}", **params)
        while len(batch := self.rows(f"FETCH {size} FROM {cursor}")) == size:
            yield batch
        self.rows(f"CLOSE {cursor}")
        if batch:
            yield batch

    @contextmanager
    def copy(self, sql: str) -> Iterator[psycopg.Copy]:
        with self._connection.cursor() as cursor, cursor.copy(sql.encode()) as copy:
            yield copy

    @contextmanager
    def without_nested_loops(self) -> Iterator[None]:
        """For joining new rows. They have no statistics yet, and a loop over a whole run for each would never end."""
        self.rows("SET LOCAL enable_nestloop = off")
        yield
        self.rows("RESET enable_nestloop")  # After an error, the rollback does this.

    def rollback(self) -> None:
        """Undo everything. Run nothing after it."""
        self._connection.rollback()


class Ledger(Statements):
    """A small pool of connections, safe to share between threads. It keeps no session state."""

    def __init__(self, url: str, *, connections: int = 4) -> None:
        self._settings = _settings(url)
        self._idle: list[Connection] = []
        self._free = threading.Semaphore(connections)

    def __str__(self) -> str:
        """Where the ledger is, without credentials."""
        host, port = self._settings.get("host", "localhost"), self._settings.get("port")
        port = f":{port}" if port and not host.startswith("/") else ""
        return f"{host}{port}/{self._settings.get('dbname', '')}"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.disconnect()

    def disconnect(self) -> None:
        """Close the idle connections. The next statement makes a new one."""
        with suppress(IndexError):
            while True:
                self._idle.pop().close()

    @cached_property
    def id(self) -> str:
        return str(self.value("SELECT id FROM ledger"))

    def rows(self, sql: str, /, **params: Any) -> list[Any]:
        """Run one statement as its own transaction."""
        with self._connection() as connection:
            return _rows(connection, sql, params)

    def transaction(self) -> AbstractContextManager[Transaction]:
        return self._transaction(f"BEGIN ISOLATION LEVEL READ COMMITTED; {IDLE_TIMEOUT}")

    def snapshot(self) -> AbstractContextManager[Transaction]:
        """A read-only transaction that sees one moment throughout."""
        return self._transaction(
            "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; SET LOCAL jit = off; SET LOCAL work_mem = '64MB'"
        )

    @contextmanager
    def _transaction(self, begin: str) -> Iterator[Transaction]:
        with self._connection() as connection:
            tx = Transaction(connection)
            try:
                tx.rows(begin)
                yield tx
                connection.commit()
            except BaseException:
                with suppress(psycopg.Error):
                    connection.rollback()
                raise
            finally:
                del tx._connection  # A reader that outlives it must not run in another's transaction.

    def connect(self) -> Connection:
        """A connection outside the pool. Prepared statements would collide behind PgBouncer."""
        return psycopg.connect(autocommit=True, prepare_threshold=None, **self._settings)

    @contextmanager
    def _connection(self) -> Iterator[Connection]:
        if not self._free.acquire(timeout=_POOL_WAIT_S):
            raise LedgerUnavailable(f"Cannot use PostgreSQL at {self}: every connection is busy.")
        connection = None
        try:
            with suppress(IndexError):
                connection = self._idle.pop()
            connection = connection or self.connect()
            yield connection
        except psycopg.Error as error:
            raise self.explained(error) from None
        finally:
            if connection and connection.pgconn.transaction_status == TransactionStatus.IDLE:
                self._idle.append(connection)
            elif connection:
                connection.close()
                self.disconnect()  # Whatever broke it has probably broken the others.
            self._free.release()

    def explained(self, error: psycopg.Error) -> Exception:
        """`LedgerUnavailable` if waiting may help, and otherwise the error itself."""
        # A standby that is read-only after a failover, and a session that timed out, are InternalErrors.
        passing = isinstance(error, psycopg.OperationalError | psycopg.InterfaceError | psycopg.InternalError)
        # Class 54 is past one of Postgres's fixed limits. Waiting for that would hold up every later write.
        if not passing or (error.sqlstate or "").startswith("54"):
            return error
        cause = str(error).strip().partition("\n")[0]
        return LedgerUnavailable(f"Cannot use PostgreSQL at {self}: {cause}")
