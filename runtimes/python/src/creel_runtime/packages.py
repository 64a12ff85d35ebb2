"""The packages that a runtime's recipe builds in. The plain runtime has no recipe, and so none."""

import importlib
import pkgutil
from collections.abc import Callable
from pathlib import Path

_BUILD_FOLDER = Path(__file__).parents[1]
_preloaded: list[str] = []
_reseed_names: list[str] = []
_reseeds: list[Callable[[], object]] = []


def read_recipes() -> list[Path]:
    """Returns the packages' top folders and modules."""
    for recipe in _BUILD_FOLDER.glob("*.recipe"):
        import tomllib

        for package in tomllib.loads(recipe.read_text())["packages"].values():
            _preloaded.extend(package["preload"])
            _reseed_names.extend(package.get("reseed", []))
    return list(_BUILD_FOLDER.glob("packages/*"))


def preload() -> None:
    for module in _preloaded:
        importlib.import_module(module)
    _reseeds.extend(map(pkgutil.resolve_name, _reseed_names))


def refresh() -> None:
    """Seeds afresh the generators that the snapshot has from the build."""
    for reseed in _reseeds:
        reseed()
