"""Runs the script that `sys.argv[0]` names, from its start to the interpreter's shutdown."""

import _io
import atexit
import builtins
import gc
import os
import sys
from collections.abc import Callable
from functools import partial
from importlib.machinery import SourceFileLoader
from types import ModuleType

from creel import _worker, master

from .explanations import explain

# Where the client puts a job's packages.
PACKAGES = "/.python-packages"
# The program's name in a call from an executor, which has no script.
CALL = "creel-call"
# A native Python has loaded these before it looks beside the script, so nothing there hides them.
ALWAYS_LOADED = {"abc", "codecs", "encodings", "io", "os", "site", "stat"}
ALWAYS_LOADED.update(sys.builtin_module_names)


def run() -> int:
    """Returns the exit code."""
    path = os.path.join("/", sys.argv[0])
    folder = os.path.dirname(path)
    extra = filter(None, os.environ.get("PYTHONPATH", "").split(":"))
    sys.path[:] = [folder, *extra, *sys.path, PACKAGES]
    sys.dont_write_bytecode = True
    _unload_hidden_modules(folder)
    if sys.argv[0] == CALL:
        return _answer_call()
    role = os.environ.pop("CREEL_PYTHON_ROLE", "task")
    if role == "filter":
        # A mapper or a reducer prints too many lines to pass each on by itself.
        sys.stdout.reconfigure(line_buffering=False)  # type: ignore[union-attr]

    loaded = len(sys.modules)
    code = _execute(path)
    atexit._run_exitfuncs()
    code = _shut_down(loaded) or code
    if role == "master":
        master._finish(code)
    return code


def _answer_call() -> int:
    try:
        reply = _worker.reply(explain)
    except MemoryError:
        return 1
    for stream in (sys.stdout, sys.stderr, sys.__stdout__):
        if stream:
            _try(stream.flush)
    with open(1, "wb", closefd=False) as stdout:
        stdout.write(b"\n" + reply.encode())
    return 0


def _unload_hidden_modules(folder: str) -> None:
    """Lets a user's own `random.py`, say, take the place of the preloaded module."""
    for entry in os.listdir(folder):
        name = entry.removesuffix(".py")
        if name not in sys.modules or name in ALWAYS_LOADED or name == "__main__":
            continue
        if name != entry or os.path.exists(f"{folder}/{name}/__init__.py"):
            for module in [it for it in sys.modules if it.partition(".")[0] == name]:
                del sys.modules[module]


def _execute(path: str) -> int:
    main = sys.modules["__main__"] = ModuleType("__main__")
    loader = SourceFileLoader("__main__", path)
    vars(main).update(__file__=path, __loader__=loader, __builtins__=builtins, __cached__=None)
    try:
        exec(compile(loader.get_data(path), path, "exec", dont_inherit=True), vars(main))
    except SystemExit as stop:
        if stop.code is None or isinstance(stop.code, int):
            return (stop.code or 0) & 0xFF
        print(stop.code, file=sys.stderr)
        return 1
    except BaseException as error:
        explain(error)
        # The first frame is this function's.
        error.with_traceback(error.__traceback__ and error.__traceback__.tb_next)
        if not _try(partial(sys.excepthook, type(error), error, error.__traceback__)):
            return 120
        return 130 if isinstance(error, KeyboardInterrupt) else 1
    return 0


def _open_files() -> list[_io._IOBase]:
    """The files that the script has left open. The snapshot's objects are not among those listed."""
    files = [it for it in gc.get_objects() if issubclass(type(it), _io._IOBase)]
    # A wrapper comes before the file that it writes to.
    return sorted(files, key=lambda it: (not isinstance(it, _io._TextIOBase), type(it) in _PLAIN))


_PLAIN = {_io.BufferedRandom, _io.BufferedWriter, _io.FileIO}


def _shut_down(preloaded: int) -> int:
    """Runs finalizers and flushes files, as the end of a native interpreter does."""
    for file in _open_files():
        _try(file.flush)
    del sys.modules["__main__"]
    for name in list(sys.modules)[preloaded - 1 :]:
        if name.partition(".")[0] not in sys.stdlib_module_names:
            del sys.modules[name]
    gc.collect()
    streams = sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__
    flushed = [_try(it.flush) for it in streams if it]
    for file in _open_files():
        _try(file.close)
    return 0 if all(flushed) else 120


def _try(finish: Callable[[], object]) -> bool:
    """Returns false if bytes were lost. A file that is closed or detached has none to lose."""
    try:
        finish()
    except OSError:
        return False
    except Exception:
        return True
    return True
