"""Finds the source of a function or a class, which a sandbox compiles for its own Python."""

import ast
import dis
import linecache
import sys
from collections.abc import Iterator
from functools import lru_cache
from types import CodeType, FunctionType
from typing import NamedTuple

from ._worker import compile_function

Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef
# What the compiler makes of a method call depends on the rest of the file.
_CALL_STEPS = ("LOAD_ATTR", "LOAD_METHOD", "PUSH_NULL", "CALL", "PRECALL", "LOAD_GLOBAL")


class Source(NamedTuple):
    text: str
    file: str
    # The line of `file` that the first line of `text` stands for.
    line: int


@lru_cache(maxsize=64)
def _parse(text: str) -> ast.Module:
    return ast.parse(text)


def _first_line(node: Definition) -> int:
    return min(it.lineno for it in [node, *node.decorator_list])


def _definition(node: Definition, lines: list[str], file: str, scope: str) -> Source:
    """An indented definition is put under the line `scope`, so that its strings stay as they are."""
    first = _first_line(node)
    text = "".join(lines[first - 1 : node.end_lineno])
    return (
        Source(f"{scope}\n{text}", file, first - 1)
        if node.col_offset
        else Source(text, file, first)
    )


def codes_in(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from codes_in(constant)


def _shape(code: CodeType) -> list[object]:
    """Tells apart the lambdas on one line."""
    shape: list[object] = []
    for each in codes_in(code):
        shape += [each.co_varnames, each.co_names]
        for step in dis.get_instructions(each):
            # Distances and addresses differ with the rest of the file too.
            is_vague = step.opcode in dis.hasjrel + dis.hasjabs or isinstance(step.argval, CodeType)
            if step.opname == "MAKE_FUNCTION":
                # Python 3.10 has just loaded the function's qualified name, which differs too.
                shape.pop()
            if not step.opname.startswith(_CALL_STEPS):
                shape.append((step.opname, "" if is_vague else step.argrepr))
            elif step.opname.startswith("LOAD_"):
                shape.append(step.argval)
    return shape


@lru_cache(maxsize=1024)
def of_function(code: CodeType, file: str) -> Source | None:
    lines = linecache.getlines(file)
    text, scope = "".join(lines), f"def _({', '.join(code.co_freevars)}):"
    lambdas = []
    for node in ast.walk(_parse(text)):
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            if (node.name, _first_line(node)) == (code.co_name, code.co_firstlineno):
                return _definition(node, lines, file, scope)
        elif isinstance(node, ast.Lambda) and ("<lambda>", node.lineno) == (
            code.co_name,
            code.co_firstlineno,
        ):
            lambdas.append(
                Source(f"{scope} return ({ast.get_source_segment(text, node)})", file, node.lineno)
            )
    if len(lambdas) > 1:
        lambdas = [it for it in lambdas if _shape(compile_function(it, "<lambda>")) == _shape(code)]
    return lambdas[0] if len({it.text for it in lambdas}) == 1 else None


@lru_cache(maxsize=1024)
def of_class(kind: type) -> tuple[Source, ast.ClassDef] | None:
    """A class records no file. One from a notebook is looked for in the cells, newest first."""
    methods = [it.__code__ for it in vars(kind).values() if isinstance(it, FunctionType)]
    own = getattr(sys.modules.get(kind.__module__), "__file__", None)
    cells = [file for file, entry in linecache.cache.items() if len(entry) > 1 and entry[1] is None]
    for file in (
        [own]
        if own
        else [*(it.co_filename for it in methods if it.co_filename in cells), *reversed(cells)]
    ):
        lines = linecache.getlines(file)
        try:
            nodes = ast.walk(_parse("".join(lines)))
        except SyntaxError:
            continue
        named = [it for it in nodes if isinstance(it, ast.ClassDef) and it.name == kind.__name__]
        marks = [it.co_firstlineno for it in methods if it.co_filename == file]
        marks += [vars(kind)["__firstlineno__"]] if "__firstlineno__" in vars(kind) else []
        if len(named) > 1:
            named = [
                it
                for it in named
                if any(_first_line(it) <= at <= (it.end_lineno or 0) for at in marks)
            ]
        if len(named) == 1:
            return _definition(named[0], lines, file, "if 1:"), named[0]
    return None
