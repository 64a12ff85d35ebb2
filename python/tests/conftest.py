"""Every test uses the installed wheel, as a user would, in a folder of its own."""

import json
import os
import signal
import socket
import subprocess
import textwrap
import time
from pathlib import Path

import pytest

DEADLINE = 180
EXAMPLES = Path(__file__).parents[1] / "examples/python"


def write(name, text):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(textwrap.dedent(text).lstrip("\n"))


def cli(*args, code=0, stdin=b"", command="creel", timeout=DEADLINE):
    ran = subprocess.run(
        [command, *map(str, args)], input=stdin, capture_output=True, check=False, timeout=timeout
    )
    ran.out, ran.err = ran.stdout.decode(errors="replace"), ran.stderr.decode(errors="replace")
    assert ran.returncode == code, ran.out + ran.err
    return ran


def status(app):
    return json.loads(cli("status", "--json", app).out)


def wait_until(condition):
    deadline = time.monotonic() + DEADLINE
    while not condition():
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.02)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / ".config"))
    monkeypatch.delenv("CREEL_PROFILE", raising=False)


class Cluster:
    """A manager and a node, as two processes."""

    def __init__(self, root):
        self.root, self.daemons = root, {}
        root.mkdir()
        (root / "creel.toml").write_text("[queues.default]\nallow-net = ['*']\n")
        self.start("manager", "--config", root / "creel.toml")
        self.profile = root / "manager/admin.toml"
        ticket = cli("--profile", self.profile, "admin", "invite", "node").out.strip()
        code = Path(os.environ["XDG_CACHE_HOME"], "creel/code")
        self.start("node", "--join", ticket, "--cpu", "2", "--code-cache", code)

    def start(self, role, *options):
        command = ["creel", role, "--dir", self.root / role, *options]
        with open(self.root / f"{role}.log", "ab") as log:
            self.daemons[role] = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log)
        assert b"ready" in self.daemons[role].stdout.readline()

    def stop(self, role, how=signal.SIGINT):
        with self.daemons.pop(role) as daemon:
            daemon.send_signal(how)

    def kill_runner(self):
        lock = (self.root / "node/runners/admin.lock").read_text()
        os.kill(int(lock.split()[0]), signal.SIGKILL)


@pytest.fixture
def cluster(tmp_path, monkeypatch):
    started = Cluster(tmp_path / ".cluster")
    monkeypatch.setenv("CREEL_PROFILE", str(started.profile))
    yield started
    for role in ("node", "manager"):
        started.stop(role)


@pytest.fixture(params=["embedded", "cluster"])
def anywhere(request):
    if request.param == "cluster":
        request.getfixturevalue("cluster")


@pytest.fixture
def gate():
    """A server at which tasks wait until their connection is closed."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.settimeout(DEADLINE)
        yield server


def address(server):
    return "{}:{}".format(*server.getsockname())
