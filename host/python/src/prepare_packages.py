"""Compiles the packages in a sandbox, and finds those that cannot do without their native code.

It prints the packages on one line, and then a line for each that cannot run.
"""

import compileall
import contextlib
import csv
import importlib
import io
import warnings
from importlib.metadata import Distribution, distributions
from py_compile import PycInvalidationMode

PACKAGES = "/.python-packages"
# How many of a package's modules are tried.
SAMPLE = 30


def files_of(package: Distribution) -> list[str]:
    return [row[0] for row in csv.reader((package.read_text("RECORD") or "").splitlines()) if row]


def modules_of(package: Distribution) -> list[str]:
    """Its public modules, native or not, with the outermost first."""
    code = [it for it in files_of(package) if it.endswith((".py", ".so")) and ".libs/" not in it]
    names = {it.partition(".")[0].removesuffix("/__init__").replace("/", ".") for it in code}
    public = [it for it in names if not any(is_private(part) for part in it.split("."))]
    return sorted(public, key=lambda name: (name.count("."), name))


def is_private(name: str) -> bool:
    return not name.isidentifier() or name.startswith(("_", "test")) or name.endswith("__mypyc")


def imports(module: str) -> bool:
    try:
        importlib.import_module(module)
    except BaseException:
        return False
    return True


def why_unusable(package: Distribution) -> str | None:
    """Native code is often only for speed, and a few modules that need it may be optional."""
    if not any(file.endswith(".so") for file in files_of(package)):
        return None
    tried = modules_of(package)[:SAMPLE]
    failed = [module for module in tried if not imports(module)]
    if not tried or tried[0] in failed or len(failed) > len(tried) / 2:
        return f"the package {package.name} {package.version} needs native code"
    return None


def main() -> None:
    warnings.simplefilter("ignore")
    packages = sorted(distributions(path=[PACKAGES]), key=lambda it: it.name.lower())
    print(", ".join(f"{it.name} {it.version}" for it in packages) or "nothing")
    with contextlib.redirect_stdout(io.StringIO()):
        problems = list(filter(None, map(why_unusable, packages)))
        if not problems:
            # A task's copy of a file has another time, so the compiled code must not depend on that.
            compileall.compile_dir(PACKAGES, invalidation_mode=PycInvalidationMode.UNCHECKED_HASH)
    print(*problems, sep="\n")


main()
