"""The `creel internal serve` process, which does all the work of one job or executor.

`host/cli/src/serve/frames.rs` describes what passes over its pipes.
"""

import json
import os
import reprlib
import shutil
import struct
import subprocess
from collections.abc import Mapping
from contextlib import suppress
from datetime import timedelta
from pathlib import Path
from typing import Any

from ._errors import Error

_LENGTHS = struct.Struct(">IQ")
# These take a number of seconds too.
_DURATIONS = ("timeout", "lifetime", "queue_timeout")
# `with` cannot be the name of an argument.
_RENAMED = {"with_": "with", "packages": "with"}


def binary() -> str:
    """The `creel` that pip installed with this package, or else the one on the PATH."""
    prefixes = list(Path(__file__).parents)[:5]
    own = (it / "bin/creel" for it in prefixes if (it / "lib/creel/python.wasm").exists())
    if not (found := next(own, None) or shutil.which("creel")):
        raise Error("there is no `creel` on the PATH\nhelp: install the wheel, which has one")
    return str(found)


def job_keys(options: Mapping[str, Any]) -> dict[str, object]:
    """Turns keywords into the keys and values of a job file."""
    keys = {}
    for name, value in options.items():
        is_seconds = name in _DURATIONS and isinstance(value, int | float)
        if value is not None:
            key = _RENAMED.get(name, name).replace("_", "-")
            keys[key] = _plain(name, timedelta(seconds=value) if is_seconds else value)
    return keys


def _plain(name: str, value: object) -> object:
    if isinstance(value, str | int | float):
        return value
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, timedelta):
        return f"{round(value.total_seconds() * 1000)}ms"
    if isinstance(value, range) and value and name == "param":
        return f"{value[0]}..{value[-1]}:{abs(value.step)}"
    if isinstance(value, range) and value and name != "items":
        return f"{min(value[0], value[-1])}-{max(value[0], value[-1])}:{abs(value.step)}"
    if isinstance(value, Mapping):
        return {key: _plain(name, it) for key, it in value.items()}
    if isinstance(value, list | tuple | set | range):
        return [_plain(name, it) for it in value]
    hint = "\nhelp: give standard input as `stdin`" if isinstance(value, bytes) else ""
    raise Error(f"`{name}` cannot be {reprlib.repr(value)}{hint}")


def frame(header: Mapping[str, object], body: bytes = b"") -> bytes:
    text = json.dumps(header).encode()
    return _LENGTHS.pack(len(text), len(body)) + text + body


class Server:
    def __init__(self, mode: str, options: Mapping[str, object], stdin: bytes | None) -> None:
        """Returns once the job has been accepted."""
        keys, self._owner = job_keys(options), os.getpid()
        profile = ["--profile", str(keys.pop("profile"))] if "profile" in keys else []
        start = {"mode": mode, "job": keys, "has_stdin": stdin is not None, "parent": os.getpid()}
        first = frame(start, stdin or b"")
        # In a session of its own, it hears of Ctrl-C only from this process.
        self._process = subprocess.Popen(
            [binary(), *profile, "internal", "serve"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            start_new_session=True,
        )
        assert self._process.stdin and self._process.stdout
        self._requests, self._replies = self._process.stdin, self._process.stdout
        try:
            self.send(first)
            self.id: str = self.receive()[0]["id"]
        except BaseException:
            self._process.terminate()
            self.close()
            raise

    def is_ours(self) -> bool:
        """False in a process that was forked from the one that started the server."""
        return os.getpid() == self._owner

    def send(self, frames: bytes) -> None:
        try:
            if self.is_ours():
                self._requests.write(frames)
                self._requests.flush()
        except BrokenPipeError:
            pass  # The process has gone, and `receive` says why.
        except BaseException:
            # Nothing can follow half a frame, as Ctrl-C may leave.
            self._process.terminate()
            raise

    def receive(self) -> tuple[dict[str, Any], bytes]:
        text, body = _LENGTHS.unpack(self._read(_LENGTHS.size))
        header: dict[str, Any] = json.loads(self._read(text))
        if header["kind"] == "error":
            raise Error(header["message"])
        return header, self._read(body)

    def _read(self, count: int) -> bytes:
        data = self._replies.read(count)
        if len(data) < count:
            raise Error(f"the `creel` process ended early, with code {self._process.wait()}")
        return data

    def close(self) -> None:
        """Waits for the process, which first ends any job that cannot outlive it."""
        if not self.is_ours():
            return
        self.send(frame({"kind": "leave"}))
        for pipe in (self._requests, self._replies):
            with suppress(BrokenPipeError):
                pipe.close()
        self._process.wait()
