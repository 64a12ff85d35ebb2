"""The sandbox's half of a call: it rebuilds a function, runs it, and prints a reply.

Standard input has two pickles: the function, and the arguments of each use of it. The reply is the
last line of standard output.
"""

import builtins
import collections
import functools
import io
import linecache
import pickle
import sys
import traceback
from collections.abc import Callable
from types import CellType, CodeType, FunctionType
from typing import Any

from . import _values

EMPTY_CELL = CellType()
# Source text, its file, and the line there that its first line stands for.
Source = tuple[str, str, int]

_namespaces: dict[str, dict[str, Any]] = {}
_classes: dict[str, type] = {}
_sources: list[Source] = []


def _namespace(module: str) -> dict[str, Any]:
    """The globals that all that was sent from one module shares."""
    return _namespaces.setdefault(module, {"__name__": "__main__", "__builtins__": builtins})


def _compile(source: Source) -> CodeType:
    text, file, line = source
    return compile("\n" * (line - 1) + text, file, "exec", dont_inherit=True)


def compile_function(source: Source, name: str) -> CodeType:
    """Returns a function's code without running its decorators, defaults or annotations."""
    pending = [_compile(source)]
    if source[0].startswith("def _("):
        pending = [it for it in pending[0].co_consts if isinstance(it, CodeType)] + pending
    while True:
        inner = [it for it in pending.pop(0).co_consts if isinstance(it, CodeType)]
        # A lambda among the defaults is compiled before the function that has it.
        if named := [it for it in inner if it.co_name == name]:
            return named[-1]
        pending += inner


def make_function(source: Source, name: str, module: str) -> FunctionType:
    _sources.append(source)
    code = compile_function(source, name)
    return FunctionType(
        code, _namespace(module), name, None, tuple(CellType() for _ in code.co_freevars)
    )


def fill_function(function: FunctionType, state: Any) -> None:
    used, enclosed, attributes, _ = state
    function.__globals__.update(used)
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        if name in enclosed:
            cell.cell_contents = enclosed[name]
    for name, value in attributes.items():
        setattr(function, name, value)


def make_cached(function: Callable[..., Any], parameters: dict[str, Any]) -> object:
    return functools.lru_cache(parameters["maxsize"], parameters["typed"])(function)


def _remember(sent_as: str, kind: type) -> type:
    kind.__creel_name__ = sent_as  # type: ignore[attr-defined]
    return _classes.setdefault(sent_as, kind)


def make_class(sent_as: str, source: Source, name: str, module: str, used: dict[str, Any]) -> type:
    if sent_as in _classes:
        return _classes[sent_as]
    _sources.append(source)
    namespace = _namespace(module)
    namespace.update(used)
    exec(_compile(source), namespace)
    return _remember(sent_as, namespace[name])


def make_named_tuple(
    sent_as: str, name: str, fields: tuple[str, ...], defaults: dict[str, Any]
) -> type:
    return _remember(sent_as, collections.namedtuple(name, fields, defaults=defaults.values()))


def fill_class(kind: type, state: Any) -> None:
    module, used, data, defaults, _ = state
    _namespace(module).update(used)
    for name, value in data.items():
        setattr(kind, name, value)
    for name, value in defaults.items():
        if isinstance(method := vars(kind).get(name), FunctionType):
            method.__defaults__ = value


def _format(error: BaseException) -> str:
    """The traceback, with the lines that were sent and without this module's frames."""
    files: dict[str, dict[int, str]] = {}
    for text, file, line in sorted(_sources, key=lambda it: -it[2]):
        files.setdefault(file, {}).update(enumerate(text.splitlines(keepends=True), line))
    for file, lines in files.items():
        linecache.cache[file] = (
            0,
            None,
            [lines.get(at + 1, "\n") for at in range(max(lines))],
            file,
        )
    frames = error.__traceback__
    while frames and frames.tb_frame.f_globals is globals():
        frames = frames.tb_next
    return "".join(traceback.format_exception(type(error), error, frames))


def reply(explain: Callable[[BaseException], None]) -> str:
    try:
        sent = io.BytesIO(sys.stdin.buffer.read())
        function, chunk = pickle.load(sent), pickle.load(sent)
        return _values.encode_values([function(*args, **kwargs) for args, kwargs in chunk])
    except MemoryError:
        # The task fails, so that the runner says which limit it met.
        raise
    except BaseException as error:
        explain(error)
        return _values.encode_error(error, _format(error))
