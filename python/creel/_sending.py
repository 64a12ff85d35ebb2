"""Pickles a function or its arguments for a sandbox.

Compiled code differs between versions of Python, so whatever cannot be imported there is sent as its
source, with the values of the globals that it names. The user's own modules are sent as files.
"""

import ast
import dis
import enum
import functools
import importlib
import io
import pickle
import sys
from collections.abc import Iterable
from types import CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

from . import _arrays, _source, _worker
from ._modules import own_module
from ._values import class_name

_PLAIN_DATA = (bool, int, float, str, bytes, list, tuple, dict, set, type(None))
_CACHED_FUNCTION = type(functools.cache(len))


class Packed(NamedTuple):
    data: bytes
    # The user's modules that it needs, each with the folder from which it was imported.
    modules: set[tuple[str, str]]


def pack(value: object, classes: dict[str, type]) -> Packed:
    """Raises `TypeError` for what cannot be sent. Classes that go as source are added to `classes`."""
    pickler = _Pickler(classes)
    try:
        pickler.dump(value)
    except (TypeError, pickle.PicklingError, AttributeError) as error:
        raise TypeError(f"{pickler.culprit()} cannot be sent to a sandbox: {error}") from None
    return Packed(pickler.buffer.getvalue(), pickler.modules)


@functools.lru_cache(maxsize=1024)
def _global_names(code: CodeType) -> set[str]:
    steps = (it for each in _source.codes_in(code) for it in dis.get_instructions(each))
    return {it.argval for it in steps if it.opname in ("LOAD_GLOBAL", "LOAD_NAME", "DELETE_GLOBAL")}


def _is_importable(thing: Any) -> bool:
    found: Any = sys.modules.get(thing.__module__)
    for part in thing.__qualname__.split("."):
        found = getattr(found, part, None)
    return found is thing and thing.__module__ != "__main__"


def _no_source(name: str) -> pickle.PicklingError:
    return pickle.PicklingError(
        f"the source of `{name}` is not to be found\nhelp: define it in a file or a notebook cell"
    )


class _Pickler(pickle.Pickler):
    def __init__(self, classes: dict[str, type]) -> None:
        self.buffer = io.BytesIO()
        super().__init__(self.buffer, protocol=5)
        self.classes = classes
        self.modules: set[tuple[str, str]] = set()
        self.captured: dict[str, object] = {}

    def culprit(self) -> str:
        """Names the innermost captured variable that cannot be pickled."""
        for name, value in reversed(self.captured.items()):
            try:
                _Pickler({}).dump(value)
            except Exception:
                return f"`{name}`"
        return "the call"

    def reducer_override(self, value: Any) -> Any:
        if _arrays.is_array(value):
            _arrays.check_portable(value.dtype)
        if isinstance(value, ModuleType):
            self.need(value.__name__)
            return importlib.import_module, (value.__name__,)
        if (
            not isinstance(value, FunctionType | type | _CACHED_FUNCTION)
            or value.__module__ == "builtins"
        ):
            return NotImplemented
        if _is_importable(value):
            self.need(value.__module__)
            return NotImplemented
        if isinstance(value, _CACHED_FUNCTION):
            return _worker.make_cached, (value.__wrapped__, value.cache_parameters())
        return self.reduce_class(value) if isinstance(value, type) else self.reduce_function(value)

    def need(self, module: str) -> None:
        if own := own_module(module):
            self.modules.add(own)

    def capture(self, names: Iterable[str], scope: dict[str, Any]) -> dict[str, Any]:
        found = {name: scope[name] for name in sorted(names) if name in scope}
        self.captured.update(found)
        return found

    def reduce_function(self, function: FunctionType) -> Any:
        code, scope = function.__code__, function.__globals__
        if not (source := _source.of_function(code, code.co_filename)):
            raise _no_source(function.__qualname__)
        used = self.capture(_global_names(code), scope)
        cells = zip(code.co_freevars, function.__closure__ or (), strict=True)
        enclosed = {name: cell.cell_contents for name, cell in cells if cell != _worker.EMPTY_CELL}
        self.captured.update(enclosed)
        attributes = {
            "__defaults__": function.__defaults__,
            "__kwdefaults__": function.__kwdefaults__,
            "__qualname__": function.__qualname__,
            **vars(function),
        }
        names = {name for each in _source.codes_in(code) for name in each.co_names}
        state = used, enclosed, attributes, _submodules([*used.values(), *enclosed.values()], names)
        made_from = tuple(source), code.co_name, scope.get("__name__", "")
        return _worker.make_function, made_from, state, None, None, _worker.fill_function

    def reduce_class(self, kind: type) -> Any:
        name = f"{class_name(kind)}#{id(kind)}"
        self.classes[name] = kind
        found = _source.of_class(kind)
        if not found and issubclass(kind, tuple) and "_fields" in vars(kind):
            return _worker.make_named_tuple, (
                name,
                kind.__name__,
                vars(kind)["_fields"],
                vars(kind)["_field_defaults"],
            )
        if not found:
            raise _no_source(kind.__qualname__)
        source, node = found
        methods = {key: it for key, it in vars(kind).items() if isinstance(it, FunctionType)}
        written = {key: it for key, it in methods.items() if it.__code__.co_filename == source.file}
        added = {
            key: it
            for key, it in written.items()
            if not it.__qualname__.startswith(f"{kind.__qualname__}.")
        }
        for method in (it for key, it in written.items() if key not in added):
            if enclosed := set(method.__code__.co_freevars) - {"__class__", "__classdict__"}:
                raise pickle.PicklingError(
                    f"`{method.__qualname__}` uses `{min(enclosed)}` of the function around it\n"
                    f"help: define the class at the top level"
                )
        scope = {**vars(sys.modules[kind.__module__]), **{it.__name__: it for it in kind.__bases__}}
        # What the methods use may lead back to the class, so it follows once the class exists.
        bodies = [
            it
            for each in ast.walk(node)
            if isinstance(each, ast.FunctionDef | ast.AsyncFunctionDef)
            for it in each.body
        ]
        late = {id(it) for body in bodies for it in ast.walk(body)}
        names = [it for it in ast.walk(node) if isinstance(it, ast.Name) and it.id != kind.__name__]
        first = self.capture({it.id for it in names if id(it) not in late}, scope)
        later = self.capture({it.id for it in names if id(it) in late}, scope)
        # Running the source again does not give what has been set, or has changed, since it first ran.
        hidden = "_" if issubclass(kind, enum.Enum) else "__"
        plain = {key: it for key, it in vars(kind).items() if type(it) in _PLAIN_DATA}
        data = {key: it for key, it in plain.items() if not key.startswith(hidden)} | added
        defaults = {
            key: it.__defaults__
            for key, it in methods.items()
            if it.__defaults__ and all(type(each) in _PLAIN_DATA for each in it.__defaults__)
        }
        attributes = {it.attr for it in ast.walk(node) if isinstance(it, ast.Attribute)}
        made_from = name, tuple(source), kind.__name__, kind.__module__, first
        state = kind.__module__, later, data, defaults, _submodules(later.values(), attributes)
        return _worker.make_class, made_from, state, None, None, _worker.fill_class


def _submodules(values: Iterable[object], names: set[str]) -> list[ModuleType]:
    """After `import a.b`, code names only `a`, and yet needs `a.b` to have been imported."""
    found = []
    pending = [it for it in values if isinstance(it, ModuleType)]
    while pending:
        package = pending.pop().__name__
        inner = [it for name in sorted(names) if (it := sys.modules.get(f"{package}.{name}"))]
        pending += [it for it in inner if it.__name__.startswith(f"{package}.")]
        found += inner
    return found
