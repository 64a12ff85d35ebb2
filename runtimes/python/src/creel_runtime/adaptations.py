"""Changes to the standard library, for what WASI lacks and for what a snapshot would freeze."""

import _operator
import asyncio
import importlib
import logging
import operator
import random
import sys
import time
from collections.abc import Callable
from typing import Any

_started_ns = 0


def apply() -> None:
    # Lines show at once, and are not lost if the task is stopped.
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    # The loop's pipe to itself lets other threads and signals wake it, and there are neither.
    for method in ("_make_self_pipe", "_close_self_pipe", "_write_to_self"):
        setattr(asyncio.selector_events.BaseSelectorEventLoop, method, lambda _: None)
    vars(time).update(process_time=process_time, process_time_ns=process_time_ns)
    asyncio.BaseEventLoop.run_in_executor = _run_at_once  # type: ignore[method-assign,assignment]
    # In CPython 3.14.0 the collector calls a function of this type by the wrong signature, which in
    # WebAssembly is a trap. Without the C type, `operator` keeps its own.
    del _operator.methodcaller
    importlib.reload(operator)


def refresh() -> None:
    """Gives a task afresh what the snapshot has from the build."""
    global _started_ns
    _started_ns = time.monotonic_ns()
    vars(logging)["_startTime"] = time.time_ns()
    random.seed()


def process_time_ns() -> int:
    """The time since the task started. WASI has no clock of processor time."""
    return time.monotonic_ns() - _started_ns


def process_time() -> float:
    return process_time_ns() / 1e9


def _run_at_once(
    loop: asyncio.AbstractEventLoop, executor: object, function: Callable[..., Any], *args: object
) -> "asyncio.Future[Any]":
    """Stands in for a thread, so that `asyncio.to_thread` and looking up a host work."""
    future = loop.create_future()
    try:
        future.set_result(function(*args))
    except Exception as error:
        future.set_exception(error)
    return future
