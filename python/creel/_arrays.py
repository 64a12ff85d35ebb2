"""NumPy's arrays and scalars as plain data: a description of their type, a shape and bytes.

NumPy is imported only when there is such a value, since neither side need have it. It trusts the
types and shapes that it is given, so those from a sandbox are checked here first.
"""

import base64
import importlib
import math
import re
import sys
from typing import Any

# Numbers, text, bytes and times. This leaves out objects, whose bytes would be taken for pointers,
# and `longdouble`, which has another format in a sandbox.
_PLAIN_TYPE = re.compile(
    r"[<>|]([biuf][1248]|c8|c16|[SUV][1-9][0-9]{0,8}|[Mm]8(\[([1-9][0-9]{0,8})?[A-Za-z]{1,2}\])?)"
)
# An empty array's other dimensions cost its sender nothing, and yet can be iterated over.
_LARGEST_EMPTY = 1 << 16


def is_array(value: object) -> bool:
    numpy = sys.modules.get("numpy")
    return numpy is not None and isinstance(value, numpy.ndarray | numpy.generic)


def check_portable(dtype: Any) -> None:
    """Refuses the one type whose bytes mean another number in a sandbox."""
    for field in (dtype.base.fields or {}).values():
        check_portable(field[0])
    if dtype.base.char in "gG":
        raise TypeError("a `longdouble` has another format in a sandbox\nhelp: use `float64`")


def _is_shape(shape: object, least: int) -> bool:
    return type(shape) is tuple and all(type(it) is int and it >= least for it in shape)


def _is_plain(description: object) -> bool:
    """Whether this is the `.npy` format's description of a type that holds only data."""
    if type(description) is list:
        return bool(description) and all(map(_is_plain_field, description))
    return type(description) is str and bool(_PLAIN_TYPE.fullmatch(description))


def _is_plain_field(field: object) -> bool:
    if type(field) is not tuple:
        return False
    name, description, *shape = field
    return type(name) is str and _is_plain(description) and all(_is_shape(it, 1) for it in shape)


def take_apart(value: Any) -> list[Any]:
    numpy = sys.modules["numpy"]
    array, is_scalar = numpy.asarray(value), isinstance(value, numpy.generic)
    if array.dtype.names:
        # A view of some of a record's fields may have them out of order, which has no description.
        array = array.astype([(name, array.dtype[name]) for name in array.dtype.names])
    description = None if array.dtype.hasobject else numpy.lib.format.dtype_to_descr(array.dtype)
    if not (_is_plain(description) and (is_scalar or type(value) is numpy.ndarray)):
        raise TypeError(
            f"a `{type(value).__name__}` of `{value.dtype}` cannot be returned from a sandbox\n"
            f"help: return a plain array of numbers, text or times, or call `tolist()`"
        )
    return [description, array.shape, is_scalar, base64.b64encode(array.tobytes()).decode()]


def make(description: object, shape: tuple[int, ...], is_scalar: bool, text: str) -> Any:
    if not _is_plain(description):
        raise TypeError("an array's type is not one of plain data")
    data = bytearray(base64.b64decode(text))
    if not _is_shape(shape, 0) or math.prod(filter(None, shape[:65])) > len(data) + _LARGEST_EMPTY:
        raise TypeError("an array's shape does not match its data")
    numpy = importlib.import_module("numpy")
    array = numpy.frombuffer(data, numpy.lib.format.descr_to_dtype(description)).reshape(shape)
    return array[()] if is_scalar else array
