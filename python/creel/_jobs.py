"""`run` and `submit`, which start programs and scripts as the commands of those names do."""

import os
import weakref
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from ._errors import Error, TaskError
from ._server import Server, frame


@dataclass(frozen=True)
class Result:
    """How a task ended. Its declared outputs have been written by the time that you have this."""

    returncode: int
    stdout: bytes
    stderr: bytes
    cause: str | None
    """Why it failed, such as "exit" or "timeout", or None if it succeeded."""
    message: str | None = None
    fuel: int = 0
    seconds: float = 0
    peak_memory: int = 0
    step: str = ""
    index: int = 1
    item: str = ""
    values: dict[str, str] = field(default_factory=dict)
    """The columns of its row and its parameters, by name."""
    cached: bool = False
    """Whether it is an earlier run's result, which `cache=True` has reused."""
    tasks: "list[Result]" = field(default_factory=list, repr=False)
    """From `run`, the results of an array's, a workflow's or a master's tasks, in order."""

    def check(self) -> "Result":
        """Raises `TaskError` if it failed."""
        if self.cause:
            printed = self.stderr[-2000:].decode(errors="replace")
            raise TaskError(f"{self.message}\n{printed}".strip(), self.cause)
        return self


def result_of(header: dict[str, Any], body: bytes) -> Result:
    cut = header["stdout_bytes"]
    task = {**header["task"], "values": dict(header["task"]["values"])}
    return Result(stdout=body[:cut], stderr=body[cut:], **task)


class Job:
    """An application that `submit` has started."""

    def __init__(self, server: Server) -> None:
        self._server = server
        self._close = weakref.finalize(self, server.close)
        self._ending: dict[str, Any] | None = None
        self._own: Result | None = None
        self.id = server.id

    def results(self) -> Iterator[Result]:
        """Yields each task's result once, as it finishes. Ctrl-C meanwhile kills the job."""
        for _, result in self._numbered_results():
            yield result

    def _numbered_results(self) -> Iterator[tuple[int, Result]]:
        while self._ending is None:
            try:
                header, body = self._server.receive()
            except KeyboardInterrupt:
                self.kill()
                self._close()
                raise
            if header["kind"] == "ended":
                self._ending = header
                self._close()
                if header["problem"]:
                    raise Error(header["problem"])
                return
            result = result_of(header, body)
            if header["producer"] != "task":
                self._own = result
            if header["producer"] != "master":
                yield header["id"], result

    def wait(self) -> int:
        """Waits for the end, and returns the code with which `creel wait` would exit."""
        for _ in self.results():
            pass
        assert self._ending
        return int(self._ending["exit_code"])

    def kill(self) -> None:
        if self._close.alive:
            self._server.send(frame({"kind": "kill"}))


def _start(
    mode: str,
    program: str | os.PathLike[str],
    args: Iterable[object],
    stdin: bytes | str | os.PathLike[str] | None,
    options: dict[str, object],
) -> Job:
    if isinstance(args, str | bytes):
        raise TypeError(f"`args` is a list of arguments, such as [{args!r}]")
    options = {**options, "program": program, "args": [str(it) for it in args]}
    if isinstance(stdin, str | os.PathLike):
        return Job(Server(mode, {**options, "stdin": stdin}, None))
    return Job(Server(mode, options, stdin))


def submit(
    program: str | os.PathLike[str],
    args: Iterable[object] = (),
    *,
    stdin: bytes | str | os.PathLike[str] | None = None,
    **options: object,
) -> Job:
    """Starts a program, a script or a job file. On a cluster, the job outlives this process.

    `stdin` is the bytes themselves, or the path of a file.
    """
    return _start("submit", program, args, stdin, options)


def run(
    program: str | os.PathLike[str],
    args: Iterable[object] = (),
    *,
    stdin: bytes | str | os.PathLike[str] | None = None,
    **options: object,
) -> Result:
    """Like `submit`, but waits. An array's result has its tasks' streams joined in item order."""
    job = _start("run", program, args, stdin, options)
    tasks = [result for _, result in sorted(job._numbered_results(), key=lambda pair: pair[0])]
    assert job._ending
    if job._own and tasks == [job._own]:
        return job._own
    code, printing = job._ending["exit_code"], [job._own] if job._own else tasks
    cause = next((it.cause for it in [*printing, *tasks] if it.cause), "error")
    return Result(
        returncode=code,
        stdout=b"".join(it.stdout for it in printing),
        stderr=b"".join(it.stderr for it in printing),
        cause=cause if code else None,
        message=job._ending["message"] or None,
        fuel=sum(it.fuel for it in tasks),
        tasks=tasks,
    )
