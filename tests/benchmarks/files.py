"""Time tasks that each turn one of the client's files into another, and print a line for each size.

Creel and Ray put the same files into upper case, in turn. Ray's client sends each file's bytes and
writes what comes back, and syncs nothing. Run it in a network namespace that has only loopback.
"""

import argparse
import json
import os
import shutil
import signal
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import peers

ROOT = Path(__file__).resolve().parents[2]
# How many files there are of each size.
FILES = {10_000: 5000, 100_000: 3000, 1_000_000: 400, 10_000_000: 40}

# Reads the files in one folder, and writes them to another. Both are named from the current one.
Converter = Callable[[str, str], object]


def with_ray(source: str, target: str) -> None:
    import ray

    upper = ray.remote(lambda data: data.upper())
    files = sorted(Path(source).iterdir())
    results = [upper.remote(file.read_bytes()) for file in files]
    Path(target).mkdir()
    for file in files:
        Path(target, file.name).write_bytes(ray.get(results.pop(0)))


def with_creel(creel: list[str | Path], guest: Path) -> Converter:
    def convert(source: str, target: str) -> None:
        options = ["--each-file", f"{source}/*", "--output", f"{target}/{{/}}"]
        subprocess.run([*creel, "run", *options, guest, "upper", "{}", options[-1]], check=True)

    return convert


@contextmanager
def cluster(creel: Path) -> Iterator[list[str | Path]]:
    """Yields the start of a command that speaks to a new cluster."""
    with subprocess.Popen([creel, "up", "--dir", "up"], stdout=subprocess.PIPE) as daemon:
        try:
            if not any(b"ready" in line for line in daemon.stdout or []):
                raise SystemExit("the cluster did not start")
            yield [creel, "--profile", Path("up/admin.toml").resolve()]
        finally:
            daemon.send_signal(signal.SIGINT)
    shutil.rmtree("up")


def rate(convert: Converter, size: int, count: int) -> float:
    """Every round has new files, so that nothing is found in a cache."""
    source, target = Path(tempfile.mkdtemp(dir=".")).name, f"out-{time.time_ns()}"
    text = os.urandom(size // 2).hex().encode()[16:]
    for number in range(count):
        Path(source, str(number)).write_bytes(os.urandom(8).hex().encode() + text)
    os.sync()
    started = time.perf_counter()
    convert(source, target)
    seconds = time.perf_counter() - started
    for file in Path(source).iterdir():
        if Path(target, file.name).read_bytes() != file.read_bytes().upper():
            raise SystemExit(f"{file.name} came back wrong")
        # Emptied and not removed, since ext4 is slow to make files where many were just removed.
        os.truncate(file, 0)
        os.truncate(Path(target, file.name), 0)
    return count / seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--creel", type=Path, default=ROOT / "target/shipped/creel-under-test")
    parser.add_argument("--guests", type=Path, default=ROOT / "target/guests/wasm32-wasip2/guest")
    parser.add_argument("--rounds", type=int, default=peers.ROUNDS)
    args = parser.parse_args()
    creel, guest = args.creel.resolve(), args.guests.resolve() / "guest.wasm"

    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as home:
        os.environ.update(HOME=home, XDG_CACHE_HOME=home, XDG_CONFIG_HOME=home, CREEL_LOG="error")
        os.chdir(home)
        with peers.start_ray(Path(home)):
            for size, count in FILES.items():
                with cluster(creel) as on_cluster:
                    converters = {
                        "ray": with_ray,
                        "embedded": with_creel([creel], guest),
                        "up": with_creel(on_cluster, guest),
                    }
                    rates: dict[str, list[float]] = {name: [] for name in converters}
                    for convert in converters.values():
                        rate(convert, size, 4)
                    for _ in range(args.rounds):
                        for name, convert in converters.items():
                            rates[name].append(rate(convert, size, count))
                medians = {name: round(statistics.median(it), 1) for name, it in rates.items()}
                print(json.dumps({"bytes": size, **medians}), flush=True)


if __name__ == "__main__":
    main()
