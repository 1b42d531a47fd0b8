import json
import os
import pwd
import shutil
import signal
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import psutil
import psycopg
import pytest
import redis

from evalfleet.local import Servers, binaries, down, open_servers, up
from evalfleet_ledger.errors import UsageError
from tests.support.waiting import wait_until

as_root = pytest.mark.skipif(os.geteuid() != 0, reason="needs root")

# Imports come first, because the user that it becomes may be unable to read this Python.
COMMAND = """
import json, os, sys, psutil
from evalfleet.local import open_servers
if sys.argv[1:]:
    os.setgroups([]), os.setgid(int(sys.argv[2])), os.setuid(int(sys.argv[1]))
with open_servers() as servers:
    print(json.dumps([servers.database_url, servers.broker_url]), flush=True)
    sys.stdin.read()
"""

NEVER_FINISH_CREATING = """
import sys, time
sys.addaudithook(lambda event, args: event == "os.rename" and "postgres.new" in str(args[0]) and time.sleep(600))
"""


class Command:
    """Another process that holds the servers open until `finish`."""

    def __init__(self, *arguments, prefix=(), setup=""):
        self.process = subprocess.Popen(
            [*prefix, sys.executable, "-c", setup + COMMAND, *map(str, arguments)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            start_new_session=True,
        )

    def servers(self):
        return Servers(*json.loads(self.process.stdout.readline()))

    def finish(self):
        self.process.communicate(timeout=60)
        return self.process.returncode


def sql(servers, statement):
    with psycopg.connect(servers.database_url, autocommit=True) as connection:
        cursor = connection.execute(statement)
        return cursor.fetchone()[0] if cursor.description else None


def broker(servers):
    return redis.Redis(unix_socket_path=servers.broker_url.removeprefix("redis+socket://"))


def processes(servers):
    """The postmaster and Redis."""
    with psycopg.connect(servers.database_url) as connection, broker(servers) as client:
        postmaster = psutil.Process(connection.info.backend_pid).parent()
        return [postmaster, psutil.Process(client.info()["process_id"])]


def wait_until_dead(victims):
    def alive(process):
        with suppress(psutil.NoSuchProcess):
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE

    assert wait_until(lambda: not any(map(alive, victims)), timeout_s=10)


@pytest.fixture
def home(tmp_path, monkeypatch):
    path = tmp_path / "home"
    monkeypatch.setenv("EVALFLEET_HOME", str(path))
    yield path
    down()
    shutil.rmtree(path, ignore_errors=True)


def test_servers_are_durable_and_private(home, monkeypatch):
    monkeypatch.setenv("SOME_API_KEY", "secret")
    monkeypatch.setenv("PGPORT", "1")
    with open_servers() as servers:
        names = ["fsync", "synchronous_commit", "server_encoding", "listen_addresses", "shared_buffers"]
        assert [sql(servers, f"SHOW {name}") for name in names] == ["on", "on", "UTF8", "", "256MB"]
        with broker(servers) as client:
            assert client.config_get("port", "save", "appendonly") == {
                "port": "0",
                "save": "",
                "appendonly": "no",
            }
        running = processes(servers)
        assert running[0].uids().effective != 0
        for child in running[0].children():
            with suppress(psutil.NoSuchProcess):  # The backend of a connection that has just closed.
                assert "SOME_API_KEY" not in child.environ()
    wait_until_dead(running)
    assert (home / ".gitignore").read_text() == "*\n"
    assert [path.stat().st_mode & 0o777 for path in (home, home / "servers")] == [0o700, 0o700]


def test_awkward_path_keeps_its_data_and_urls(tmp_path, monkeypatch):
    path = tmp_path / ("évaluations, 100% 'mine' " * 6) / '評価 "$HOME"?#'
    monkeypatch.setenv("EVALFLEET_HOME", str(path))
    with open_servers() as first:
        sql(first, "CREATE TABLE kept AS SELECT 'é' AS letter")
        assert broker(first).ping()
    with open_servers(broker=False, create=False) as second:
        assert second == Servers(first.database_url, "")
        assert sql(second, "SELECT letter FROM kept") == "é"
        assert not (path / "servers/redis.sock").exists()


def test_existing_folder_is_left_as_it_was(home):
    home.mkdir()
    home.chmod(0o755)
    (home / "eval.yaml").touch()
    with open_servers(broker=False):
        assert sorted(path.name for path in home.iterdir()) == ["eval.yaml", "servers"]
        assert home.stat().st_mode & 0o777 == 0o755


def test_commands_started_together_share_servers_and_the_last_stops_them(home):
    *others, last = commands = [Command() for _ in range(3)]
    [servers] = {command.servers() for command in commands}
    running = processes(servers)
    assert [command.finish() for command in others] == [0, 0]
    assert processes(servers) == running
    assert last.finish() == 0
    wait_until_dead(running)


def test_orphans_of_a_killed_command_are_reused_then_stopped(home):
    command = Command()
    running = processes(command.servers())
    os.killpg(command.process.pid, signal.SIGKILL)  # The whole group, as a terminal's signals go.
    command.finish()
    with open_servers() as servers:
        assert processes(servers) == running
    wait_until_dead(running)
    assert "database system is shut down" in (home / "servers/postgres.log").read_text()


def test_command_killed_while_creating_the_ledger(home):
    command = Command(setup=NEVER_FINISH_CREATING)
    wait_until((home / "servers/postgres.new/PG_VERSION").exists)
    command.process.kill()
    command.finish()
    with open_servers() as servers:
        assert sql(servers, "SELECT 1") == 1


def test_killed_servers_are_revived_despite_a_busy_backend_and_a_reused_pid(home):
    with open_servers() as servers, subprocess.Popen(["cat"], stdin=subprocess.PIPE) as bystander:
        sql(servers, "CREATE TABLE kept AS SELECT 7 AS n")
        busy = psycopg.connect(servers.database_url)
        backend = psutil.Process(busy.info.backend_pid)
        busy.pgconn.send_query(b"DO $$ BEGIN LOOP END LOOP; END $$")
        wait_until(
            lambda: sql(servers, f"SELECT state = 'active' FROM pg_stat_activity WHERE pid = {backend.pid}")
        )
        victims = processes(servers)
        for victim in victims:
            victim.kill()
        wait_until_dead(victims)
        pid_file = home / "servers/postgres/postmaster.pid"
        pid_file.write_text(pid_file.read_text().replace(str(victims[0].pid), str(bystander.pid), 1))

        servers.revive()

        assert sql(servers, "SELECT n FROM kept") == 7
        assert broker(servers).ping()
        assert bystander.poll() is None
        wait_until_dead([backend])
        busy.close()
    servers.revive()
    assert not pid_file.exists()


def test_up_keeps_servers_and_down_waits_for_their_users(home, capsys):
    running = processes(up())
    with open_servers():
        pass
    with open_servers() as servers:
        assert not down()
        assert "the last to end will stop them" in capsys.readouterr().err
        assert processes(servers) == running
    wait_until_dead(running)
    running = processes(up())
    assert down()
    wait_until_dead(running)


def test_deleting_the_home_leaves_no_servers_behind(home):
    with open_servers() as servers:
        running = processes(servers)
        shutil.rmtree(home)
    wait_until_dead(running)


def test_failed_start_quotes_the_log(home):
    with open_servers(broker=False):
        pass
    with (home / "servers/postgres/postgresql.conf").open("a") as conf:
        conf.write("no_such_setting = 1\n")
    with pytest.raises(UsageError, match=r"(?s)postgres\.log.*no_such_setting"), open_servers():
        pass


def test_home_that_is_a_file_is_refused(home):
    home.touch()
    with pytest.raises(UsageError, match="Set EVALFLEET_HOME"), open_servers():
        pass


@as_root
@pytest.mark.parametrize("withheld", ["-sys_admin", "-sys_admin,-sys_ptrace,-dac_read_search"])
def test_root_with_programs_in_a_closed_folder(home, tmp_path, monkeypatch, withheld):
    real = binaries.find_postgres(None).parent
    closed = tmp_path / "closed"
    closed.mkdir(mode=0o700)
    (closed / "bin").mkdir()
    for name in ("postgres", "initdb"):
        shutil.copy(real / name, closed / "bin")
    for name in ("lib", "share"):
        (closed / name).symlink_to(real.parent / name)
    monkeypatch.setenv("PATH", str(closed / "bin"), prepend=os.pathsep)
    monkeypatch.delenv("EVALFLEET_IGNORE_INSTALLED", raising=False)
    command = Command(prefix=["setpriv", f"--bounding-set={withheld}"])
    running = processes(command.servers())
    assert running[0].cmdline()[0] == str(closed / "bin/postgres")
    assert running[0].uids().effective != 0
    assert command.finish() == 0
    wait_until_dead(running)
    assert closed.stat().st_mode & 0o777 == 0o700


@as_root
def test_root_gives_postgres_no_capability_if_it_can_reach_the_programs(session_servers):
    postmaster = processes(session_servers)[0]
    if not all(folder.stat().st_mode & 1 for folder in Path(postmaster.cmdline()[0]).parents):
        pytest.skip("Postgres is installed in a closed folder")
    assert "CapEff:\t0000000000000000" in Path(f"/proc/{postmaster.pid}/status").read_text()


@as_root
def test_ordinary_user(monkeypatch):
    user = pwd.getpwnam("nobody")
    for program in (binaries.find_postgres(None), binaries.find_redis()):
        if not all(folder.stat().st_mode & 1 for folder in program.parents):
            pytest.skip(f"other users cannot reach {program}")
        monkeypatch.setenv("PATH", str(program.parent), prepend=os.pathsep)
    monkeypatch.delenv("EVALFLEET_IGNORE_INSTALLED", raising=False)
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        os.chown(folder, user.pw_uid, user.pw_gid)
        monkeypatch.setenv("EVALFLEET_HOME", f"{folder}/{'long é ' * 20}")
        command = Command(user.pw_uid, user.pw_gid)
        running = processes(command.servers())
        assert [process.uids().real for process in running] == [user.pw_uid] * 2
        with pytest.raises(UsageError, match="belongs to another user"), open_servers():
            pass
        assert command.finish() == 0
        wait_until_dead(running)


@pytest.mark.parametrize("turn", [1, 2])
def test_fixture_is_empty_for_each_test(servers, turn):
    sql(servers, "CREATE TABLE only_once ()")
    assert broker(servers).incr("only_once") == 1


def test_other_work_overlaps_a_start_only(home):
    calls = []
    with (
        open_servers(meanwhile=lambda: calls.append(1)),
        open_servers(meanwhile=lambda: calls.append(2)) as servers,
    ):
        assert broker(servers).ping()
    assert calls == [1]
