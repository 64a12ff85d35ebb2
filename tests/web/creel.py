"""Real daemons on loopback, in a temporary folder."""

import json
import os
import re
import signal
import socket
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import requests

REPOSITORY = Path(__file__).parents[2]
# Only a hang should take this long, even on a machine under heavy load.
DEADLINE = int(os.environ.get("CREEL_TEST_DEADLINE", "180"))

_built = [
    json.loads(line) for line in Path(os.environ["CREEL_BUILD_REPORT"]).read_text().splitlines()
]
CREEL: str = next(
    unit["executable"]
    for unit in _built
    if unit.get("executable") and unit["target"]["name"] == "creel"
)
_programs = next(
    Path(unit["out_dir"], "paths.rs")
    for unit in _built
    if "out_dir" in unit and "creel-test-programs" in unit["package_id"]
)
PROGRAMS = dict(re.findall(r'const (\w+): &str = "(.*)"', _programs.read_text()))
GUEST: str = PROGRAMS["GUEST_P2"]


def wait_until(condition: Callable[[], object]) -> None:
    end = time.monotonic() + DEADLINE
    while not condition():
        assert time.monotonic() < end, "gave up waiting"
        time.sleep(0.1)


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as server:
        return int(server.getsockname()[1])


class Token(requests.auth.AuthBase):
    def __init__(self, word: str) -> None:
        self.word = word

    def __call__(self, request: requests.PreparedRequest) -> requests.PreparedRequest:
        request.headers["Authorization"] = f"Bearer {self.word}"
        return request


class Cluster:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.daemons: dict[str, subprocess.Popen[str]] = {}
        self.urls: list[str] = []

    def add_manager(self, *args: str, config: str = "") -> str:
        """Starts a manager, and returns its URL."""
        if self.urls:
            args += ("--join", self.run("admin", "invite", "manager"))
        else:
            (self.root / "creel.toml").write_text(config)
        ready = self._start("manager", f"m{len(self.urls)}", "--config", "creel.toml", *args)
        self.urls.append(re.findall(r"https?://\S+", ready)[0])
        return self.urls[-1]

    def add_node(self, name: str, *args: str, cpu: int = 2) -> str:
        """Starts a node, and returns its `ready` line."""
        offer = f"--cpu {cpu} --memory {cpu}GiB --disk 64GiB --min-free-disk 1MiB --orphan-limit 5s"
        cache = ["--code-cache", str(REPOSITORY / "target/web-code")]
        ticket = self.run("admin", "invite", "node")
        args += ("--name", name, "--join", ticket, *offer.split(), *cache)
        return self._start("node", name, *args)

    def add_user(self, name: str) -> None:
        self.run("login", self.run("admin", "invite", "user", name), user=name)

    def environment(self, user: str = "") -> dict[str, str]:
        """Returns the variables for running `creel` as `user`, or else as the administrator."""
        profile = self.root / (f"{user}.toml" if user else "m0/admin.toml")
        return {**os.environ, "CREEL_PROFILE": str(profile)}

    def run(self, *args: str, user: str = "", check: bool = True) -> str:
        return subprocess.run(
            [CREEL, *args],
            cwd=self.root,
            env=self.environment(user),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            text=True,
            check=check,
            timeout=5 * DEADLINE,
        ).stdout.strip()

    def submit(self, options: str, script: str, user: str = "") -> str:
        """Submits the test guest. Both strings are split at white space."""
        return self.run("submit", *options.split(), GUEST, *script.split(), user=user)

    def submit_file(self, text: str) -> str:
        """Submits a job file whose program is the test guest."""
        (self.root / "job.toml").write_text(f"program = '{GUEST}'\n{text}")
        return self.run("submit", "job.toml")

    def wait(self, app: str) -> str:
        self.run("wait", app, check=False)
        return app

    def state(self, app: str) -> str:
        return str(self.status(app)["state"])

    def token(self, user: str = "") -> Token:
        return Token(self.run("token", "create", user=user))

    def status(self, app: str) -> Any:
        return json.loads(self.run("status", app, "--json"))

    def kill(self, name: str) -> None:
        """Kills a node, or a manager such as `m0`."""
        daemon = self.daemons.pop(name)
        daemon.kill()
        daemon.communicate(timeout=DEADLINE)

    def stop(self) -> None:
        for daemon in reversed(self.daemons.values()):
            daemon.send_signal(signal.SIGCONT)
            daemon.send_signal(signal.SIGINT)
            daemon.communicate(timeout=DEADLINE)
        self.daemons, self.urls = {}, []

    def restart_manager(self) -> None:
        """Starts the first manager again, after it has been killed."""
        self._start("manager", "m0", "--config", "creel.toml")

    def _start(self, command: str, folder: str, *args: str) -> str:
        with (self.root / f"{folder}.log").open("w") as log:
            line = [CREEL, command, "--dir", folder, *args]
            daemon = subprocess.Popen(
                line, cwd=self.root, stdout=subprocess.PIPE, stderr=log, text=True
            )
        self.daemons[folder] = daemon
        assert daemon.stdout
        ready: str = daemon.stdout.readline()
        assert "ready" in ready, (self.root / f"{folder}.log").read_text()
        return ready
