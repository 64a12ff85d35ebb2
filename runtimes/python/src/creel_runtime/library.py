"""The standard library and built-in packages, kept in the snapshot: a task has no such files."""

import importlib
import io
import marshal
import os
import sys
import zipfile
import zlib
from collections.abc import Iterator
from importlib.abc import InspectLoader
from importlib.machinery import ExtensionFileLoader, ModuleSpec
from pathlib import Path
from types import CodeType, ModuleType
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from importlib.metadata import Distribution, DistributionFinder

# The entry of `sys.path` that stands for the embedded modules. No such folder exists.
FOLDER = "/python"
# These need a display, other processes or files that are not here.
LEFT_OUT = {"ensurepip", "idlelib", "test", "tkinter", "turtle", "turtledemo", "venv"}
# Packages have such files for compilers and type checkers.
NOT_DATA = {".a", ".c", ".h", ".in", ".pxd", ".pyc", ".pyi", ".pyx"}
# A task pays nothing to import these, or what they import.
PRELOADED = """
    argparse asyncio base64 bisect collections contextlib copy csv dataclasses datetime decimal
    encodings.idna encodings.utf_8_sig fractions functools glob gzip hashlib heapq itertools json
    logging math operator pathlib pickle pprint random re shutil statistics string struct tempfile
    textwrap time traceback typing unicodedata urllib.request uuid
""".split()  # noqa: SIM905

# Compressed code, by the path below FOLDER that its source would have.
_code: dict[str, bytes] = {}
# For each extension module, the path under which it was linked, which is all that `dlopen` needs.
_extensions: dict[str, str] = {}
_data = zipfile.ZipFile(io.BytesIO(), "w", zipfile.ZIP_DEFLATED)
_data.filename = FOLDER


class EmbeddedFolder(InspectLoader):
    """The finder and the loader for one folder of embedded modules."""

    def __init__(self, path: str) -> None:
        if not f"{path}/".startswith(f"{FOLDER}/"):
            raise ImportError
        self.prefix = f"{path}/".removeprefix(f"{FOLDER}/")

    def _file_of(self, module: str) -> str | None:
        stem = self.prefix + module.rpartition(".")[2]
        return next((it for it in (f"{stem}/__init__.py", f"{stem}.py") if it in _code), None)

    def find_spec(self, module: str, target: ModuleType | None = None) -> ModuleSpec | None:
        if linked := _extensions.get(module):
            spec = ModuleSpec(module, ExtensionFileLoader(module, linked), origin=linked)
            spec.has_location = True
            return spec
        if not (file := self._file_of(module)):
            return None
        spec = ModuleSpec(module, self, origin=f"{FOLDER}/{file}")
        spec.has_location = True
        if file.endswith("/__init__.py"):
            spec.submodule_search_locations = [f"{FOLDER}/{os.path.dirname(file)}"]
        return spec

    def iter_modules(self, prefix: str) -> Iterator[tuple[str, bool]]:
        for file in _code:
            name = file.removeprefix(self.prefix).removesuffix(".py").removesuffix("/__init__")
            if file.startswith(self.prefix) and "/" not in name and name != "__init__":
                yield prefix + name, file.endswith("/__init__.py")

    def get_source(self, module: str) -> None:
        return None

    def get_code(self, module: str) -> CodeType:
        code: CodeType = marshal.loads(zlib.decompress(_code[self._file_of(module) or module]))
        return code

    def get_data(self, path: str) -> bytes:
        return zipfile.Path(_data, path.removeprefix(f"{FOLDER}/")).read_bytes()

    def get_resource_reader(self, package: str) -> "Resources":
        return Resources(package)


class Resources:
    """A package's data files, for `importlib.resources`."""

    def __init__(self, package: str) -> None:
        self.package = package

    def files(self) -> zipfile.Path:
        return zipfile.Path(_data, self.package.replace(".", "/") + "/")


class EmbeddedMetadata:
    """Tells `importlib.metadata` of the built-in packages."""

    def find_spec(self, *_: object) -> None:
        return None

    def find_distributions(self, context: "DistributionFinder.Context") -> "Iterator[Distribution]":
        from importlib.metadata import PathDistribution

        for top in zipfile.Path(_data).iterdir() if FOLDER in context.path else ():
            if top.suffix == ".dist-info":
                found = PathDistribution(top)
                if context.name is None or _normal(context.name) == _normal(found.name):
                    yield found


def _normal(package: str) -> str:
    return package.lower().replace("_", "-")


def embed(packages: list[Path]) -> None:
    """Compiles every module that the build can see, and makes that the only library."""
    import tzdata

    import creel

    standard = Path(zipfile.__file__).parents[1]
    tops = [it for it in standard.iterdir() if it.stem not in LEFT_OUT]
    with_data = [Path(tzdata.__path__[0]), *packages]
    for top in [*tops, Path(creel.__path__[0]), *with_data]:
        for file in sorted(top.rglob("*")) if top.is_dir() else [top]:
            name = str(file.relative_to(top.parent))
            if top in packages and "tests" in file.parts:
                continue
            if file.suffix == ".so":
                _extensions[name.partition(".")[0].replace("/", ".")] = str(file)
            elif file.suffix == ".py":
                code = compile(file.read_bytes(), f"{FOLDER}/{name}", "exec", dont_inherit=True)
                _code[name] = zlib.compress(marshal.dumps(code))
            elif top in with_data and file.is_file() and file.suffix not in NOT_DATA:
                _data.writestr(name, file.read_bytes())

    del sys.modules["tzdata"]
    creel.__path__[:] = [f"{FOLDER}/creel"]
    sys.path[:] = [FOLDER]
    sys.path_hooks.insert(0, EmbeddedFolder)
    sys.path_importer_cache.clear()
    sys.meta_path.append(EmbeddedMetadata())


def preload() -> None:
    for module in PRELOADED:
        importlib.import_module(module)
