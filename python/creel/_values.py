"""Results, on their way from a sandbox to the caller.

A sandbox is not trusted, and loading a pickle runs whatever code it names. So a result travels as
JSON, in which each object is `{TAG: PARTS}`, and decoding can only make the types that are listed
here. Of the caller's own classes it makes dataclasses, named tuples, enums and exceptions, and it
calls none of their constructors.
"""

import base64
import builtins
import collections
import dataclasses
import datetime
import decimal
import enum
import fractions
import json
import pathlib
import sys
import uuid
import zoneinfo
from collections.abc import Callable, Mapping
from typing import Any, cast

from . import _arrays, _frames
from ._errors import TaskError
from ._modules import is_users_own

_AS_THEY_ARE = {type(None), bool, float, str}
# Python refuses to turn very long integers into decimal text.
_LARGEST_DECIMAL = 1 << 64


def _pairs(mapping: Mapping[Any, Any]) -> list[Any]:
    return [it for pair in mapping.items() for it in pair]


def _paired(parts: tuple[Any, ...]) -> dict[Any, Any]:
    return dict(zip(parts[::2], parts[1::2], strict=True))


def _base64(data: bytes) -> list[str]:
    return [base64.b64encode(data).decode()]


def _factory_name(factory: Any) -> str:
    if factory and factory not in _FACTORIES.values():
        raise TypeError(
            "a `defaultdict` with its own factory cannot be returned\nhelp: return a `dict`"
        )
    return factory.__name__ if factory else ""


def _set_data(made: object, attributes: list[Any]) -> None:
    """Sets plain attributes, none of which may stand in for a method."""
    for name, value in _paired(tuple(attributes)).items():
        if name == "__notes__" or not (
            name.startswith("__") or callable(getattr(type(made), name, None))
        ):
            vars(made)[name] = value


def _time_parts(it: Any) -> list[Any]:
    return [it.hour, it.minute, it.second, it.microsecond, it.tzinfo, it.fold]


# The factories that a `defaultdict` keeps.
_FACTORIES: dict[str, Any] = {
    kind.__name__: kind for kind in (int, float, str, list, set, dict, collections.Counter)
}
# For each type, how a value is taken apart, and how it is made from those parts.
_TYPES: dict[type, tuple[Callable[[Any], Any], Callable[..., Any]]] = {
    int: (lambda it: [hex(it)], lambda text: int(text, 16)),
    complex: (lambda it: [it.real, it.imag], complex),
    bytes: (_base64, lambda text: base64.b64decode(text)),
    bytearray: (_base64, lambda text: bytearray(base64.b64decode(text))),
    tuple: (list, lambda *parts: parts),
    set: (list, lambda *parts: set(parts)),
    frozenset: (list, lambda *parts: frozenset(parts)),
    range: (lambda it: [it.start, it.stop, it.step], range),
    dict: (_pairs, lambda *parts: _paired(parts)),
    collections.Counter: (_pairs, lambda *parts: collections.Counter(_paired(parts))),
    collections.OrderedDict: (_pairs, lambda *parts: collections.OrderedDict(_paired(parts))),
    collections.defaultdict: (
        lambda it: [_factory_name(it.default_factory), *_pairs(it)],
        lambda factory, *parts: collections.defaultdict(_FACTORIES.get(factory), _paired(parts)),
    ),
    collections.deque: (
        lambda it: [it.maxlen, *it],
        lambda most, *parts: collections.deque(parts, most),
    ),
    decimal.Decimal: (lambda it: [str(it)], decimal.Decimal),
    fractions.Fraction: (
        lambda it: [it.numerator, it.denominator],
        lambda a, b: fractions.Fraction(int(a), int(b)),
    ),
    datetime.date: (lambda it: [it.year, it.month, it.day], lambda y, m, d: datetime.date(y, m, d)),
    datetime.time: (
        _time_parts,
        lambda h, m, s, us, tz, fold: datetime.time(h, m, s, us, tz, fold=fold),
    ),
    datetime.datetime: (lambda it: [it.date(), it.timetz()], datetime.datetime.combine),
    datetime.timedelta: (lambda it: [it.days, it.seconds, it.microseconds], datetime.timedelta),
    datetime.timezone: (lambda it: [it.utcoffset(None)], datetime.timezone),
    zoneinfo.ZoneInfo: (lambda it: [it.key], zoneinfo.ZoneInfo),
    pathlib.PosixPath: (lambda it: [str(it)], pathlib.Path),
    pathlib.PurePosixPath: (lambda it: [str(it)], pathlib.PurePosixPath),
    uuid.UUID: (lambda it: [it.hex], lambda text: uuid.UUID(text)),
}
_MAKERS = {kind.__name__: make for kind, (_, make) in _TYPES.items()}
_MAKERS |= {"array": _arrays.make, "pandas": _frames.make}


def class_name(kind: type) -> str:
    """What caller and sandbox both call a class."""
    return vars(kind).get("__creel_name__") or f"{kind.__module__}:{kind.__qualname__}"


def _encode(value: Any) -> Any:
    kind = type(value)
    if kind in _AS_THEY_ARE or (kind is int and abs(value) < _LARGEST_DECIMAL):
        return value
    if kind is list:
        return [_encode(it) for it in value]
    if kind in _TYPES:
        tag, parts = kind.__name__, _TYPES[kind][0](value)
    elif _arrays.is_array(value):
        tag, parts = "array", _arrays.take_apart(value)
    elif _frames.is_pandas(value):
        tag, parts = "pandas", _frames.take_apart(value)
    elif isinstance(value, enum.Flag):
        tag, parts = "flag", [class_name(kind), value.value]
    elif isinstance(value, enum.Enum):
        tag, parts = "enum", [class_name(kind), value.name]
    elif isinstance(value, tuple) and hasattr(kind, "_fields"):
        tag, parts = "namedtuple", [class_name(kind), *value]
    elif dataclasses.is_dataclass(kind):
        fields = {it.name: getattr(value, it.name) for it in dataclasses.fields(kind)}
        others = {
            key: it for key, it in getattr(value, "__dict__", {}).items() if key not in fields
        }
        tag, parts = "dataclass", [class_name(kind), _pairs(others), *fields.values()]
    else:
        raise TypeError(
            f"an object of type `{kind.__qualname__}` cannot be returned from a sandbox\n"
            f"help: return plain data, such as a dict, a tuple or a dataclass"
        )
    return {tag: [_encode(it) for it in parts]}


def encode_values(values: list[Any]) -> str:
    try:
        return json.dumps([_encode(values), None])
    except RecursionError:
        raise TypeError(
            "a value that holds itself, or nests this deep, cannot be returned"
        ) from None


def encode_error(error: BaseException, traceback: str) -> str:
    def data_or_text(value: Any) -> Any:
        try:
            return _encode(value)
        except (TypeError, RecursionError):
            return repr(value)

    attributes = {name: getattr(error, name, None) for name in ("filename", "name", *vars(error))}
    attributes = {name: it for name, it in attributes.items() if it is not None}
    names = [class_name(it) for it in type(error).__mro__]
    parts = [
        names,
        [data_or_text(it) for it in error.args],
        [data_or_text(it) for it in _pairs(attributes)],
    ]
    return json.dumps([[], [*parts, traceback]])


class _Decoder:
    def __init__(self, sent: Mapping[str, type]) -> None:
        self.sent = sent

    def find_class(self, name: str) -> type | None:
        """Nothing is imported, and no module's `__getattr__` is called."""
        if name in self.sent:
            return self.sent[name]
        module, _, path = name.partition(":")
        found: Any = sys.modules.get(module)
        for part in path.split("."):
            found = getattr(found, "__dict__", {}).get(part)
        # A finalizer would act on attributes of the sandbox's choosing.
        return found if isinstance(found, type) and not hasattr(found, "__del__") else None

    def make(self, tagged: dict[str, list[Any]]) -> Any:
        [(tag, parts)] = tagged.items()
        # A range in place of a list would take no room in the reply, and any amount here.
        if type(parts) is not list:
            raise TypeError("it is malformed")
        if tag in _MAKERS:
            return _MAKERS[tag](*parts)
        name, *fields = parts
        kind: Any = self.find_class(name)
        if kind and tag == "flag" and issubclass(kind, enum.Flag):
            return kind(int(fields[0]))
        if kind and tag == "enum" and issubclass(kind, enum.Enum):
            return kind.__members__[fields[0]]
        if (
            kind
            and tag == "namedtuple"
            and issubclass(kind, tuple)
            and len(getattr(kind, "_fields", ())) == len(fields)
        ):
            return tuple.__new__(kind, fields)
        is_own = (
            kind
            and not hasattr(kind, "__del__")
            and (name in self.sent or is_users_own(kind.__module__))
        )
        if is_own and tag == "dataclass":
            made = object.__new__(kind)
            _set_data(made, list.copy(fields.pop(0)))
            for field, value in zip(dataclasses.fields(kind), fields, strict=True):
                object.__setattr__(made, field.name, value)
            return made
        raise TypeError(f"the class {name} is not one that a result may have here")

    def make_error(
        self, names: list[str], args: list[Any], attributes: list[Any], traceback: str
    ) -> Exception:
        """Makes the first of an exception's classes that is known here."""
        kinds = (it for it in map(self.find_class, names) if it and not hasattr(it, "__del__"))
        kind = next((it for it in kinds if issubclass(it, Exception)), None)
        if kind is None:
            return TaskError(f"the call raised {names[0].partition(':')[2]}{tuple(args)!r}", "exit")
        base: Any = next(it for it in kind.__mro__ if vars(builtins).get(it.__name__) is it)
        error: Exception = base.__new__(kind, *args)
        base.__init__(error, *args)
        _set_data(error, attributes)
        for name in {"filename", "name"} & vars(error).keys() & set(dir(base)):
            getattr(base, name).__set__(error, vars(error).pop(name))
        try:
            str(error)
        except Exception:
            # Its message rests on something that was not sent, such as a slot.
            return cast(Exception, base(traceback.splitlines()[-1]))
        return error


def decode_reply(
    reply: bytes, count: int, sent: Mapping[str, type]
) -> tuple[list[Any], tuple[Exception, str] | None]:
    """Returns `count` values, or an exception with its traceback. `sent` has the classes sent."""
    decoder = _Decoder(sent)
    try:
        values, raised = json.loads(reply, object_hook=decoder.make)
        if raised:
            names, args, attributes = map(list.copy, raised[:3])
            traceback = str(raised[3])
            return [], (decoder.make_error(names, args, attributes, traceback), traceback)
        if not isinstance(values, list) or len(values) != count:
            raise ValueError("it has too many values, or too few")
        return values, None
    except Exception as error:
        raise TaskError(f"the call's result was refused: {error}") from None
