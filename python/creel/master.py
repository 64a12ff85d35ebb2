"""Write a master: a script that starts tasks of its own. Run it with `creel run --master`.

    from creel import master

    with master.Pool("square.py") as pool:
        for number in range(100):
            pool.submit(str(number))
        print(sum(int(result.check().stdout) for result in pool.results()))

A pool reuses containers, and reruns what is lost or fails. Results are recorded as they come. If the
master itself is lost, its script starts again, and a task that has a result does not run again. So
a script must submit the same tasks in the same order each time.
"""

import os
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cache
from itertools import count

from ._errors import Error, TaskError

_AS_A_MASTER = "help: run this script with `creel run --master`"
try:
    from componentize_py_types import Err
    from wit_world.imports import containers, contents, journal, master, pool
    from wit_world.imports import creel_cluster_types as types
except ImportError:
    raise ImportError(f"`creel.master` works only in a sandbox\n{_AS_A_MASTER}") from None

__all__ = ["File", "Pool", "Result", "TaskError"]

_PACKAGES = ".python-packages"
_READ_BYTES = 4 << 20
_PUSHED_AT_ONCE = 256
_NOTHING = types.Invocation(args=[], env=[], inputs=[], outputs=[], stdin=None, feed=None)


@dataclass(frozen=True)
class File:
    """Bytes in the cluster. One task's file can be another's input without being read here."""

    _content: types.Content

    def read(self) -> bytes:
        if isinstance(self._content, types.Content_Inline):
            return self._content.value
        offsets = range(0, self._content.value.size, _READ_BYTES)
        return b"".join(contents.read(self._content, at, _READ_BYTES) for at in offsets)


# Bytes, a file in the cluster, or the path of one of the master's own files.
Data = bytes | File | str | os.PathLike[str]


class Result:
    """How a task ended, and what it left."""

    def __init__(self, recorded: journal.TaskResult) -> None:
        self._outcome = outcome = recorded.outcome
        # The number that `Pool.submit` returned.
        self.index = recorded.name.index
        self.item = recorded.name.item
        self.returncode = outcome.exit_code
        self.fuel = outcome.fuel
        # Why it failed, such as "exit" or "timeout", or None if it succeeded.
        self.cause = outcome.failure and outcome.failure.cause.name.lower().replace("_", "-")

    @property
    def stdout(self) -> bytes:
        return File(self._outcome.stdout).read()

    @property
    def stderr(self) -> bytes:
        return File(self._outcome.stderr).read()

    @property
    def outputs(self) -> dict[str, File]:
        """The files that it wrote under its declared outputs, by path."""
        return {path: File(it) for file in self._outcome.outputs for path, it in _files_in(file)}

    def check(self) -> "Result":
        """Raises `TaskError` if the task failed."""
        if failure := self._outcome.failure:
            printed = self.stderr[-2000:].decode(errors="replace")
            raise TaskError(
                f"task {self.index} ({self.item}): {failure.message}\n{printed}".strip(),
                str(self.cause),
            )
        return self


class Pool:
    """Runs one program many times, under the job's limits.

    `program` is a script or a `.wasm` file among the job's inputs. A script's tasks also get the
    job's other Python files and its packages. `inputs` are further files for every task.
    """

    def __init__(
        self,
        program: str,
        *,
        inputs: Iterable[str] | Mapping[str, Data] = (),
        retries: int | None = None,
    ) -> None:
        self._session = session = _session()
        step, shared = session.step, _inputs(inputs)
        own = step.template.program
        if program.endswith(".py"):
            needed = [it for it in session.files if it.endswith(".py") or it == program]
            packages = [it for it in step.template.invocation.inputs if it.path == _PACKAGES]
            shared = [*_inputs(dict.fromkeys([program, *needed]).keys()), *packages, *shared]
        code = own.code if program.endswith(".py") else _content(program)
        env = [it for it in step.template.invocation.env if it[0] != "CREEL_PYTHON_ROLE"]
        invocation = replace(_NOTHING, env=env, inputs=shared)
        plan = pool.Plan(
            template=replace(
                step.template, program=replace(own, name=program, code=code), invocation=invocation
            ),
            need=containers.Need(step.resources, priority=0, locality=None),
            retries=step.retries if retries is None else retries,
            max_fails=None,
            max_running=step.max_running,
            reuse=True,
            speculate=False,
            merge_outputs=[],
        )
        self._id = pool.open(plan)
        self._waiting: deque[types.Task] = deque()
        self._finished: deque[Result] = deque()
        self._unread = 0
        session.pools.append(self)

    def submit(
        self,
        *args: str,
        stdin: Data | None = None,
        env: Mapping[str, str] | None = None,
        inputs: Iterable[str] | Mapping[str, Data] = (),
        outputs: Iterable[str] = (),
    ) -> int:
        """Adds a task, and returns its index. Tasks start while `results` is being read."""
        if not all(isinstance(it, str) for it in args):
            raise TypeError('give each argument as text of its own, as in `submit("-n", "5")`')
        session, number = self._session, next(self._session.ids)
        item = " ".join(args) or (os.fspath(stdin) if isinstance(stdin, str | os.PathLike) else "")
        name = types.TaskName(number, number + 1, item[:200])
        self._unread += 1
        session.total = number + 1
        if earlier := session.recorded.pop(number, None):
            if earlier.name.item != name.item:
                raise TaskError(
                    f"task {name.index} was {earlier.name.item!r} before this master restarted, and "
                    f"is now {name.item!r}\nhelp: submit the same tasks in the same order each time"
                )
            self._finished.append(Result(earlier))
            return name.index
        text = None if stdin is None else _content(stdin)
        own = types.Invocation(
            list(args), list((env or {}).items()), _inputs(inputs), list(outputs), text, None
        )
        self._waiting.append(types.Task(name, own))
        session.owners[number] = self
        return name.index

    def results(self) -> Iterator[Result]:
        """Yields a result for each task as it ends. More tasks may be submitted meanwhile."""
        while self._unread:
            while not self._finished:
                self._session.poll()
            self._unread -= 1
            yield self._finished.popleft()

    def close(self) -> None:
        """Drops the unfinished tasks, and gives the containers back."""
        self._waiting.clear()
        self._unread = 0
        pool.close(self._id)

    def __enter__(self) -> "Pool":  # noqa: PYI034
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _push(self) -> None:
        while self._waiting and pool.status(self._id).has_room:
            size = min(len(self._waiting), _PUSHED_AT_ONCE)
            pool.push(self._id, [self._waiting.popleft() for _ in range(size)], near=[])


class _Session:
    def __init__(self) -> None:
        try:
            registration = master.register()
        except Err as refused:
            raise Error(f"{refused.value.message}\n{_AS_A_MASTER}") from None
        self.step = registration.job.steps[0]
        given = [it for it in self.step.template.invocation.inputs if it.path != _PACKAGES]
        self.files = {path: content for file in given for path, content in _files_in(file)}
        entries = (it for at in range(registration.journal_batches) for it in journal.read(at))
        tasks = (it.value for it in entries if isinstance(it, journal.Entry_Task))
        self.recorded = {task.name.id: task for task in tasks}
        self.ids = count()
        self.total = 0
        self.pools: list[Pool] = []
        self.owners: dict[int, Pool] = {}

    def poll(self) -> None:
        for each in self.pools:
            each._push()
        update = pool.poll(timeout=None)
        journal.append([journal.Entry_Task(result) for result in update.results])
        master.report(master.Progress(self.total, update.running, ""))
        for result in update.results:
            self.owners.pop(result.name.id)._finished.append(Result(result))
        for event in update.events:
            if isinstance(event, master.Event_Call):
                master.answer(event.value.id, b"%d tasks to go\n" % len(self.owners))
        if update.faults:
            raise TaskError(update.faults[0].error.message)


_session = cache(_Session)


def _files_in(file: types.File) -> Iterator[tuple[str, types.Content]]:
    if isinstance(file.source, types.Source_File):
        yield file.path, file.source.value
        return
    for page in file.source.value:
        entries = contents.read_folder(page)
        yield from ((os.path.join(file.path, it.path), it.content) for it in entries if it.content)


def _content(data: Data) -> types.Content:
    if isinstance(data, File):
        return data._content
    if isinstance(data, bytes):
        return contents.write(data)
    if given := _session().files.get(os.path.relpath(data, "/")):
        return given
    with open(data, "rb") as file:
        return contents.write(file.read())


def _inputs(inputs: Iterable[str] | Mapping[str, Data]) -> list[types.File]:
    pairs = inputs.items() if isinstance(inputs, Mapping) else ((it, it) for it in inputs)
    visibility = _session().step.template.program.visibility
    return [types.File(path, types.Source_File(_content(it)), visibility) for path, it in pairs]


def _finish(code: int) -> None:
    """The runtime calls this when a master's script has ended."""
    _session()
    master.finish(code, f"the master exited with code {code}" if code else "")
