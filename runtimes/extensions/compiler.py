"""The C or C++ compiler that Meson calls: `compiler.py KIT cc|c++ ARGUMENT...`.

It is Zig's Clang, but for extension modules. Zig would link a C library into each of those, and they
must share the runtime's, so their undefined symbols are left for componentize-py to resolve.
"""

import os
import sys
import sysconfig
from pathlib import Path

FLAGS = [
    *("-target", "wasm32-wasi", "-mcpu=lime1+simd128+bulk_memory", "-fPIC", "-g0", "-w"),
    # The runtime has these parts of wasi-libc too.
    *(f"-D_WASI_EMULATED_{part}" for part in ("SIGNAL", "PROCESS_CLOCKS", "GETPID")),
]
LINKER_FLAGS = ["--shared", "--experimental-pic", "--unresolved-symbols=import-dynamic", "-s"]


def main() -> None:
    kit, language, *arguments = sys.argv[1:]
    zig = f"{kit}/tools/ziglang/zig"
    if "-shared" in arguments:
        inputs = [it for it in arguments if it.endswith((".o", ".a"))]
        support = sorted(map(str, Path(kit, "support").iterdir()))
        output = arguments[arguments.index("-o") + 1]
        os.execv(zig, [zig, "wasm-ld", *LINKER_FLAGS, *inputs, *support, "-o", output])
    # An extension must find the target's `pyconfig.h`, and not that of the Python which builds it.
    arguments = [it.replace(sysconfig.get_path("include"), f"{kit}/include") for it in arguments]
    os.execv(zig, [zig, language, *FLAGS, *arguments])


main()
