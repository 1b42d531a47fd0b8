import os
import signal
import socket
import subprocess
from contextlib import ExitStack

import psycopg
import pytest

from evalfleet.local.binaries import find_postgres
from evalfleet.local.daemon import server_environment
from evalfleet.local.unprivileged import invocation
from tests.support.waiting import wait_until


class Machine:
    """Server processes on loopback ports, all ended with the test."""

    def __init__(self, folder, stack):
        self.folder, self._stack = folder, stack

    def free_ports(self, count):
        """They stay bound, so Linux hands them to nobody else. A server that names one may still listen on it."""
        held = [self._stack.enter_context(socket.socket()) for _ in range(count)]
        for each in held:
            each.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            each.bind(("127.0.0.1", 0))
        return [each.getsockname()[1] for each in held]

    def start(self, command, port, **options):
        process = self._stack.enter_context(subprocess.Popen(command, **options))
        self._stack.callback(process.send_signal, signal.SIGINT if "-D" in command else signal.SIGKILL)

        def listens():
            assert process.poll() is None, f"{command[0]} ended"
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", port)) == 0

        wait_until(listens)
        return process

    def postgres(self, port, *, user, password, database, arguments=()):
        """What the postgres image's entry point does: a cluster that asks for this password over TCP."""
        program, data, env = find_postgres(None), self.folder / "pgdata", server_environment()
        data.mkdir(mode=0o700)
        with invocation(program.with_name("initdb"), data) as run:
            flags = [f"--username={user}", "--auth=scram-sha-256", "--encoding=UTF8", "--no-sync"]
            secret = os.memfd_create("password")
            os.write(secret, password.encode())
            command = [*run.command, *flags, f"--pwfile=/proc/self/fd/{secret}"]
            subprocess.run(command, env=env, pass_fds=[*run.fds, secret], check=True, **run.options)
            os.close(secret)
        place = [f"--port={port}", "--listen_addresses=127.0.0.1", "--unix_socket_directories="]
        with invocation(program, data) as run:
            self.start([*run.command, *arguments, *place], port, env=env, pass_fds=run.fds, **run.options)
        wait_until(lambda: (data / "postmaster.pid").read_text().split()[-1] == "ready")
        login = {"host": "127.0.0.1", "port": port, "user": user, "password": password}
        with psycopg.connect(dbname="postgres", autocommit=True, **login) as connection:
            connection.execute(f"CREATE DATABASE {database}")


@pytest.fixture
def machine(tmp_path):
    with ExitStack() as stack:
        yield Machine(tmp_path, stack)
