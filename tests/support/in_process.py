"""The API and the command, in the test's own process."""

import logging
import os

import pytest

from evalfleet import api, cli, environment
from evalfleet.api.keeper import KEEPER


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """An empty working folder. What `.env` files set is undone afterwards."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(environment, "_ours", {})
    monkeypatch.setattr(environment, "_mentioned", set())
    monkeypatch.setattr(api, "in_command", False)
    monkeypatch.setattr(logging.root, "handlers", [])  # A service would leave one on this test's stderr.
    before = dict(os.environ)
    yield tmp_path
    KEEPER.release()
    os.environ.clear()
    os.environ.update(before)


@pytest.fixture
def here(project, folder):
    """The project, as this process's working folder and servers."""
    os.environ.update(project.servers.env)
    return project


@pytest.fixture
def command(capfd):
    def call(*arguments, code=0):
        with pytest.raises(SystemExit) as ended:
            cli.group(list(arguments), prog_name="evalfleet")
        printed = capfd.readouterr()
        assert ended.value.code == code, printed
        return printed

    return call
