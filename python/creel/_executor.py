"""An executor whose calls each run in a sandbox."""

import atexit
import concurrent.futures
import itertools
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import BrokenExecutor, Future, InvalidStateError
from contextlib import suppress
from typing import Any, ParamSpec, TypeVar

from . import _sending, _values
from ._errors import Error, RemoteTraceback, TaskError
from ._jobs import Result, result_of
from ._server import Server, frame

P = ParamSpec("P")
T = TypeVar("T")
# The positional and keyword arguments of each use of a function in one sandbox.
Chunk = list[tuple[tuple[Any, ...], dict[str, Any]]]

# `map` writes its calls to the pipe about this much at a time.
_WRITE_BYTES = 64 << 10


class Executor(concurrent.futures.Executor):
    """One application that takes calls as they come. Keywords are the options of `creel run`.

    A call that has not finished can be cancelled. Leaving a `with` block by Ctrl-C cancels them all.
    """

    def __init__(self, max_workers: int | None = None, **options: object) -> None:
        self._server = Server("executor", {"max_running": max_workers, **options}, None)
        self.id = self._server.id
        # This guards the pipe and the fields below.
        self._lock = threading.RLock()
        self._numbers = itertools.count()
        self._unfinished: dict[int, tuple[Future[Any], int | None]] = {}
        self._is_shut_down = False
        self._broken: Exception | None = None
        self._classes: dict[str, type] = {}
        self._reader = threading.Thread(target=self._read_results, daemon=True)
        self._reader.start()
        atexit.register(self._shut_down_at_exit)

    def submit(self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        return self._submit_all(fn, [[(args, kwargs)]], is_chunked=False)[0]

    def map(
        self,
        fn: Callable[..., T],
        *iterables: Iterable[Any],
        timeout: float | None = None,
        chunksize: int = 1,
        buffersize: int | None = None,
    ) -> Iterator[T]:
        """`chunksize` calls share each sandbox. At most `buffersize` of those are unread at once."""
        if chunksize < 1 or (buffersize is not None and buffersize < 1):
            raise ValueError("chunksize and buffersize must be 1 or more")
        deadline = None if timeout is None else time.monotonic() + timeout
        uses: Iterator[tuple[tuple[Any, ...], dict[str, Any]]]
        uses = ((args, {}) for args in zip(*iterables, strict=False))
        chunks = iter(lambda: list(itertools.islice(uses, chunksize)), [])
        futures = deque(self._submit_all(fn, itertools.islice(chunks, buffersize), is_chunked=True))

        def results() -> Iterator[T]:
            try:
                while futures:
                    yield from futures[0].result(deadline and deadline - time.monotonic())
                    futures.popleft()
                    if buffersize and (chunk := next(chunks, None)):
                        futures.extend(self._submit_all(fn, [chunk], is_chunked=True))
            finally:
                for future in futures:
                    future.cancel()

        return results()

    def _submit_all(
        self, fn: Callable[..., Any], chunks: Iterable[Chunk], is_chunked: bool
    ) -> list[Future[Any]]:
        function = _sending.pack(fn, self._classes)
        name = getattr(fn, "__name__", type(fn).__name__)
        futures: list[Future[Any]] = []
        frames = bytearray()
        try:
            for chunk in chunks:
                arguments = _sending.pack(chunk, self._classes)
                modules = sorted(function.modules | arguments.modules)
                number = next(self._numbers)
                futures.append(self._expect(number, len(chunk) if is_chunked else None))
                header = {"kind": "call", "id": number, "item": name, "modules": modules}
                frames += frame(header, function.data + arguments.data)
                if len(frames) >= _WRITE_BYTES:
                    self._send(bytes(frames))
                    frames.clear()
            self._send(bytes(frames))
        except BaseException:
            for future in futures:
                future.cancel()
            raise
        return futures

    def _expect(self, number: int, count: int | None) -> Future[Any]:
        """Makes the future of a list of `count` values, or with None of one value alone."""

        def on_done(future: Future[Any]) -> None:
            # If the reader has taken the call from the table first, it wakes `wait` instead.
            unfinished = self._unfinished.pop(number, None)
            if unfinished and future.cancelled():
                future.set_running_or_notify_cancel()
                self._send(frame({"kind": "cancel", "id": number}))

        future: Future[Any] = Future()
        future.add_done_callback(on_done)
        with self._lock:
            if self._broken:
                raise BrokenExecutor(str(self._broken))
            if self._is_shut_down:
                raise RuntimeError("cannot schedule new futures after shutdown")
            self._unfinished[number] = future, count
        return future

    def _send(self, frames: bytes) -> None:
        with self._lock:
            if not self._broken:
                self._server.send(frames)

    def _read_results(self) -> None:
        try:
            while (reply := self._server.receive())[0]["kind"] == "result":
                if reply[0]["producer"] == "task":
                    self._settle(reply[0]["id"], result_of(*reply))
            why = Error(f"{self.id} has ended: {reply[0]['message'] or 'it was shut down'}")
        except Error as error:
            why = error
        with self._lock:
            self._broken = why
        while self._unfinished:
            with suppress(KeyError, InvalidStateError):
                self._unfinished.popitem()[1][0].set_exception(BrokenExecutor(str(why)))
        self._server.close()
        atexit.unregister(self._shut_down_at_exit)

    def _settle(self, number: int, result: Result) -> None:
        future, count = self._unfinished.pop(number, (None, None))
        if future is None or not future.set_running_or_notify_cancel():
            return
        try:
            values = self._values_of(result, count or 1)
            value = values if count else values[0]
        except Exception as error:
            future.set_exception(error)
        else:
            future.set_result(value)

    def _values_of(self, result: Result, count: int) -> list[Any]:
        """Passes on what the calls printed, and returns their values or raises their exception."""
        printed, _, reply = result.stdout.rpartition(b"\n")
        for stream, data in (
            (sys.stdout, result.stdout if result.cause else printed),
            (sys.stderr, result.stderr),
        ):
            if data and stream:
                stream.write(data.decode(errors="replace"))
        if result.cause:
            raise TaskError(result.message or "", result.cause)
        values, raised = _values.decode_reply(reply, count, self._classes)
        if raised:
            error, traceback = raised
            raise error from RemoteTraceback(f'\n"""\n{traceback}"""')
        return values

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        if cancel_futures:
            for future, _ in list(self._unfinished.values()):
                future.cancel()
        with self._lock:
            if not self._is_shut_down:
                self._is_shut_down = True
                self._send(frame({"kind": "finish"}))
        if wait and threading.current_thread() is not self._reader:
            try:
                self._reader.join()
            except KeyboardInterrupt:
                self.shutdown(wait=False, cancel_futures=True)
                raise

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self.shutdown(cancel_futures=kind is KeyboardInterrupt)

    def _shut_down_at_exit(self) -> None:
        """Nothing can read a result any more. A forked child inherits this hook, and ignores it."""
        if self._server.is_ours():
            self.shutdown(cancel_futures=True)
