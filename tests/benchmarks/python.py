"""Time Python tasks beside Ray and native Python, and print one JSON object.

It needs the `creel` package and Ray in one environment. Run it in a network namespace that has only
loopback. Every Creel task has a fresh sandbox, while Ray reuses its workers.
"""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import creel
import peers

SCRIPTS = 1000
# Each prints the seconds that it took.
KERNELS = {
    "loop": "total = 0\nfor n in range(3_000_000): total += n % 7",
    "dict": "counts = {}\nfor n in range(1_000_000): counts[str(n % 5000)] = n",
    "json": "import json\nfor _ in range(30): json.loads(json.dumps(list(range(30_000))))",
    "regex": "import re\nfor _ in range(20): re.findall(r'\\w+', 'some short words ' * 20_000)",
}


def trivial(_: object = None) -> None:
    pass


def calls(run: Callable[[int], object]) -> dict[str, float]:
    run(100)
    return {
        "calls_per_second": peers.TASKS / peers.median_seconds(run, peers.TASKS, peers.ROUNDS),
        "latency_ms": peers.median_seconds(run, 1, peers.SAMPLES) * 1000,
    }


def scripts_per_second(command: Callable[[int], str], count: int) -> float:
    def run(count: int) -> None:
        subprocess.run(command(count), shell=True, check=True, stdout=subprocess.DEVNULL)

    run(2)
    return count / peers.median_seconds(run, count, peers.ROUNDS)


def slowdown(kernel: str) -> float:
    timed = (
        f"import time\nstart = time.perf_counter()\n{kernel}\nprint(time.perf_counter() - start)"
    )
    Path("kernel.py").write_text(timed)
    native = min(float(subprocess.check_output([sys.executable, "kernel.py"])) for _ in range(3))
    return min(float(creel.run("kernel.py").check().stdout) for _ in range(3)) / native


def main(home: Path) -> None:
    report: dict[str, object] = {"python": sys.version.split()[0]}
    with creel.Executor() as pool:
        report["creel"] = calls(lambda count: list(pool.map(trivial, range(count))))
    with peers.start_ray(home):
        import ray

        task = ray.remote(trivial)
        report["ray"] = calls(lambda count: ray.get([task.remote() for _ in range(count)]))
    Path("line.py").write_text("print('hello')")
    ours = scripts_per_second(lambda n: f"creel run --array 1-{n} line.py", 20 * SCRIPTS)
    native = scripts_per_second(lambda n: f"seq {n} | xargs -P2 -n1 python3 line.py", SCRIPTS)
    report["scripts_per_second"] = {"creel": ours, "xargs": native}
    report["slowdown"] = {name: slowdown(kernel) for name, kernel in KERNELS.items()}
    print(json.dumps(report))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        os.environ.update(HOME=scratch, TMPDIR=scratch, XDG_CONFIG_HOME=scratch)
        os.environ["PATH"] = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
        os.chdir(scratch)
        main(Path(scratch))
