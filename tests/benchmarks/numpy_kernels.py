"""Time NumPy in a sandbox beside native NumPy, and print one JSON object.

It needs the `creel` package with its NumPy runtime, and native NumPy, in one environment.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import creel

SET_UP = """
import numpy as np, timeit
rng = np.random.default_rng(0)
x, y, m = rng.random(1_000_000), rng.random(1_000_000), rng.random((300, 300))
"""
KERNELS = {
    "arithmetic": "x * y + x",
    "sum": "x.sum()",
    "exp": "np.exp(x)",
    "sort": "np.sort(x)",
    "normal": "rng.normal(size=1_000_000)",
    "fft": "np.fft.rfft(x[: 1 << 19])",
    "matmul": "m @ m",
    "solve": "np.linalg.solve(m, m)",
}
# A task has one thread, so native NumPy is given one too.
NATIVE = {**os.environ, "OPENBLAS_NUM_THREADS": "1"}


def kernel_ms(kernel: str) -> dict[str, float]:
    timed = f"print(1000 * min(timeit.repeat(lambda: {kernel}, number=1, repeat=7)))"
    Path("kernel.py").write_text(SET_UP + timed)
    native = subprocess.check_output([sys.executable, "kernel.py"], env=NATIVE)
    sandboxed = creel.run("kernel.py", packages=["numpy"]).check().stdout
    return {"native": float(native), "creel": float(sandboxed)}


def start_ms(command: str, count: int) -> float:
    """The time for each of `count` starts, one after another, in the best of three rounds."""

    def run() -> float:
        start = time.perf_counter()
        subprocess.run(command.format(count), shell=True, check=True, env=NATIVE)
        return 1000 * (time.perf_counter() - start) / count

    return min(run() for _ in range(3))


def main() -> None:
    Path("start.py").write_text("import numpy\n")
    starts = {
        "native": start_ms(f"seq {{}} | xargs -n1 {sys.executable} -c 'import numpy'", 50),
        "creel": start_ms("creel run --with numpy --max-running 1 --array 1-{} start.py", 2000),
    }
    kernels = {name: kernel_ms(kernel) for name, kernel in KERNELS.items()}
    print(json.dumps({"start": starts, **kernels}))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as home:
        os.chdir(home)
        os.environ["XDG_CONFIG_HOME"] = home
        os.environ["PATH"] = NATIVE["PATH"] = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
        main()
