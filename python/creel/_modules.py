"""Tells the user's own modules, which are sent with a call, from those that a sandbox must have."""

import json
import sys
from functools import cache
from pathlib import Path

_STANDARD_LIBRARY = Path(json.__file__).parents[1]


def is_users_own(module: str) -> bool:
    return module == "__main__" or own_module(module) is not None


@cache
def own_module(module: str) -> tuple[str, str] | None:
    """The folder from which a module was imported, and its name, if it is a file of the user's."""
    file = getattr(sys.modules.get(module), "__file__", None)
    if not file or not file.endswith(".py") or module.partition(".")[0] in ("__main__", "creel"):
        return None
    path = Path(file).absolute()
    if {"site-packages", "dist-packages"} & set(path.parts) or path.is_relative_to(
        _STANDARD_LIBRARY
    ):
        return None
    module_path = path.parent if path.name == "__init__.py" else path.with_suffix("")
    parts = module.split(".")
    if list(module_path.parts[-len(parts) :]) != parts:
        return None
    return str(module_path.parents[len(parts) - 1]), module
