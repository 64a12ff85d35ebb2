"""Compiles the packages of a recipe for the sandbox: `cross_build.py RECIPE KIT`.

This runs under a native Python of the runtime's own version, whose headers it borrows. It leaves
the packages in KIT/site-packages. What it has made in KIT is not made again.
"""

import hashlib
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tarfile
import tomllib
from collections.abc import Callable
from functools import partial
from io import BytesIO
from pathlib import Path
from typing import Any, NotRequired, TypedDict
from urllib.parse import urljoin

from pip._internal.commands import create_command

HERE = Path(__file__).resolve().parent
SUFFIX = ".cpython-314-wasm32-wasi.so"
CROSS_FILE = """
[binaries]
c = [{compiler}, 'cc']
cpp = [{compiler}, 'c++']
ar = ['{zig}', 'ar']
python = '{python}'

[properties]
needs_exe_wrapper = true
longdouble_format = 'IEEE_QUAD_LE'

[host_machine]
system = 'wasi'
cpu_family = 'wasm32'
cpu = 'wasm32'
endian = 'little'
"""


class Package(TypedDict):
    version: str
    sha256: str
    meson: NotRequired[str]
    options: list[str]
    patches: list[str]


def once(folder: Path, what: str, make: Callable[[Path], object]) -> None:
    """Has `make` fill a folder, which takes its name only when it is whole."""
    if not folder.exists():
        print(f"== {what}", flush=True)
        draft = folder.with_name(f"{folder.name}.draft")
        shutil.rmtree(draft, ignore_errors=True)
        draft.mkdir(parents=True)
        make(draft)
        draft.rename(folder)


def run(*command: str | Path, cwd: Path | None = None) -> None:
    subprocess.run(command, check=True, cwd=cwd)


def install_tools(folder: Path) -> None:
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--only-binary", ":all:"]
    run(*pip, "--requirement", HERE / "tools.txt", "--target", folder)


def copy_headers(folder: Path) -> None:
    shutil.copytree(sysconfig.get_path("include"), folder, dirs_exist_ok=True)
    shutil.copy(HERE / "pyconfig.h", folder)


def build_support(kit: Path, folder: Path) -> None:
    """Makes what each extension takes its share of: the C++ library and the compiler's built-ins."""
    zig, compiler = kit / "tools/ziglang", (sys.executable, HERE / "compiler.py", kit)
    run(*compiler, "cc", "-O2", "-c", HERE / "exceptions.c", "-o", folder / "exceptions.o")
    # Zig builds the C++ library into its cache when a program first needs it.
    (kit / "empty.cpp").write_text("int main() {}")
    run(*compiler, "c++", "-O2", kit / "empty.cpp", "-o", kit / "empty.wasm")
    for library in "libc++.a", "libc++abi.a":
        shutil.copy(next(kit.glob(f"cache/o/*/{library}")), folder)
    # Zig's built-ins include `exp`, `memcpy` and the like, which would hide the runtime's.
    sources = kit / "builtins"
    shutil.copytree(zig / "lib/compiler_rt", sources / "compiler_rt", dirs_exist_ok=True)
    root = (zig / "lib/compiler_rt.zig").read_text()
    root = root.replace("if (!builtin.is_test) @export", "if (name[0] == '_') @export")
    (sources / "compiler_rt.zig").write_text(root)
    options = ["-target", "wasm32-wasi", "-fPIC", "-OReleaseFast", "-fstrip", "-fno-compiler-rt"]
    options += ["-fno-builtin", f"-femit-bin={folder}/libbuiltins.a"]
    run(zig / "zig", "build-lib", *options, sources / "compiler_rt.zig")


def download(name: str, package: Package) -> bytes:
    """Fetches a source release from pip's index. pip itself would build it for this machine."""
    pip: Any = create_command("download")
    options = pip.parse_args([])[0]
    session, file = pip._build_session(options), f"{name}-{package['version']}.tar.gz"
    page = session.get(f"{options.index_url.rstrip('/')}/{name}/")
    link = re.search(rf'href="([^"#]*{re.escape(file)})', page.text)
    if not link:
        raise SystemExit(f"error: pip's index does not list {file} (HTTP {page.status_code})")
    archive: bytes = session.get(urljoin(page.url, link[1])).content
    if hashlib.sha256(archive).hexdigest() != package["sha256"]:
        raise SystemExit(f"error: {file} does not have the hash that its recipe pins")
    return archive


def unpack(name: str, package: Package, recipe: Path, folder: Path) -> None:
    def without_top_folder(member: tarfile.TarInfo, path: str) -> tarfile.TarInfo | None:
        return tarfile.data_filter(member.replace(name=member.name.partition("/")[2]), path)

    with tarfile.open(fileobj=BytesIO(download(name, package))) as archive:
        archive.extractall(folder, filter=without_top_folder)
    for patch in package["patches"]:
        run("patch", "--quiet", "--strip=1", "--input", recipe.with_name(patch), cwd=folder)


def build(name: str, package: Package, kit: Path) -> None:
    source, objects = kit / f"{name}-source", kit / f"{name}-objects"
    meson = sys.executable, source / package.get("meson", kit / "tools/bin/meson")
    if not (objects / "build.ninja").exists():
        print(f"== configuring {name}", flush=True)
        options = ["--cross-file", str(kit / "cross.ini"), "--buildtype=release", "-Db_ndebug=true"]
        options += ["--prefix=/", "-Dpython.bytecompile=-1", *package["options"]]
        options += [f"-Dpython.{it}libdir=/" for it in ("plat", "pure")]
        shutil.rmtree(objects, ignore_errors=True)
        run(*meson, "setup", *options, objects, source)
    print(f"== compiling {name}", flush=True)
    run("ninja", "-C", objects, f"-j{os.process_cpu_count()}")
    run(
        *meson,
        "install",
        "--quiet",
        "--no-rebuild",
        "-C",
        objects,
        "--destdir",
        kit / "site-packages",
    )
    for module in (kit / "site-packages").rglob(f"*{sysconfig.get_config_var('EXT_SUFFIX')}"):
        module.rename(module.with_name(module.name.partition(".")[0] + SUFFIX))


def add_metadata(name: str, package: Package, kit: Path) -> None:
    """Adds what a wheel would have: its description, and the notices that must go wherever it goes."""
    source = kit / f"{name}-source"
    folder = kit / f"site-packages/{name}-{package['version']}.dist-info"
    folder.mkdir(exist_ok=True)
    shutil.copy(source / "PKG-INFO", folder / "METADATA")
    files = re.findall(r"^License-File: (.*)", (source / "PKG-INFO").read_text(), re.MULTILINE)
    notices = [f"==== {name}: {it}\n\n".encode() + (source / it).read_bytes() for it in files]
    (folder / "LICENSE").write_bytes(b"\n".join(notices))


def main() -> None:
    recipe, kit = map(Path, sys.argv[1:])
    os.environ |= {"ZIG_GLOBAL_CACHE_DIR": f"{kit}/cache", "ZIG_LOCAL_CACHE_DIR": f"{kit}/cache"}
    os.environ |= {"PYTHONPATH": f"{kit}/tools", "PATH": f"{kit}/tools/bin:{os.environ['PATH']}"}
    once(kit / "tools", "installing the compilers", install_tools)
    once(kit / "include", "copying CPython's headers", copy_headers)
    once(kit / "support", "building the C++ library", lambda folder: build_support(kit, folder))
    compiler = f"'{sys.executable}', '-S', '{HERE}/compiler.py', '{kit}'"
    zig, python = kit / "tools/ziglang/zig", sys.executable
    # Meson would configure again if the file were newer.
    if not (cross := kit / "cross.ini").exists():
        cross.write_text(CROSS_FILE.format(compiler=compiler, zig=zig, python=python))
    packages: dict[str, Package] = tomllib.loads(recipe.read_text())["packages"]
    for name, package in packages.items():
        fetch = partial(unpack, name, package, recipe)
        once(kit / f"{name}-source", f"fetching {name} {package['version']}", fetch)
        build(name, package, kit)
        add_metadata(name, package, kit)


if __name__ == "__main__":
    try:
        main()
    except subprocess.CalledProcessError as failed:
        raise SystemExit(failed.returncode) from None
