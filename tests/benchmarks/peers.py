"""Time one peer scheduler with two slots, and print a JSON object for each kind of task.

Run it in a network namespace that has only loopback, as `./bench` does: HyperQueue listens on
every interface. No peer isolates a task or makes a submission durable.
"""

import importlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any

SLOTS = 2
TASKS = 5000
ROUNDS = 3
SAMPLES = 50
PAUSE = 0.05
PROGRAM = ["/bin/true"]

# By kind of task: a function that submits that many and returns once all have succeeded.
Runners = dict[str, Callable[[int], object]]


def nothing(*_: object) -> None:
    pass


def program(*_: object) -> None:
    subprocess.check_call(PROGRAM)


@contextmanager
def start_ray(home: Path) -> Iterator[Runners]:
    import ray

    # Unless it finds this file, Ray asks a cloud's metadata address what machine it is on.
    (home / "ray_bootstrap_config.yaml").write_text("{}\n")
    os.environ.update(RAY_USAGE_STATS_ENABLED="0", RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0")
    ray.init(
        address="local",
        num_cpus=SLOTS,
        num_gpus=0,
        resources={"TPU": 0},
        include_dashboard=False,
        logging_level="ERROR",
        _node_ip_address="127.0.0.1",
        _temp_dir=str(home),
    )

    def runner(function: Callable[[], None]) -> Callable[[int], object]:
        task = ray.remote(function)
        return lambda count: ray.get([task.remote() for _ in range(count)])

    try:
        yield {"function": runner(nothing), "program": runner(program)}
    finally:
        ray.shutdown()


@contextmanager
def start_dask(home: Path) -> Iterator[Runners]:
    import dask
    import distributed

    # Both settings make Dask faster at trivial tasks.
    fast = {"scheduler": {"work-stealing": False, "worker-saturation": float("inf")}}
    with (
        dask.config.set(distributed=dask.config.merge(dask.config.get("distributed"), fast)),
        distributed.LocalCluster(
            n_workers=1,
            threads_per_worker=SLOTS,
            host="127.0.0.1",
            dashboard_address=None,
            local_directory=str(home),
        ) as cluster,
        distributed.Client(cluster) as client,
    ):

        def runner(function: Callable[[int], None]) -> Callable[[int], object]:
            return lambda count: client.gather(client.map(function, range(count), pure=False))

        yield {"function": runner(nothing), "program": runner(program)}


@contextmanager
def start_hyperqueue(home: Path) -> Iterator[Runners]:
    from hyperqueue import Job, LocalCluster
    from hyperqueue.cluster import WorkerConfig

    def stop_unless_done(jobs: dict[int, dict[str, Any]]) -> None:
        if not all(job["completed"] for job in jobs.values()):
            raise InterruptedError

    def run(count: int) -> None:
        job = Job()
        for _ in range(count):
            job.program(PROGRAM, stdout=None, stderr=None)
        submitted = client.submit(job).id
        # The library's own wait sleeps a second between looks, which its command line does not.
        while True:
            try:
                if client.connection.wait_for_jobs([submitted], stop_unless_done):
                    raise SystemExit("a task failed")
                return
            except InterruptedError:
                time.sleep(0.0001 if count == 1 else 0.01)

    with LocalCluster(str(home), WorkerConfig(cores=SLOTS)) as cluster:
        client = cluster.client()
        yield {"program": run}


PEERS: dict[str, tuple[str, Callable[[Path], AbstractContextManager[Runners]]]] = {
    "Ray": ("ray", start_ray),
    "Dask": ("distributed", start_dask),
    "HyperQueue": ("hyperqueue", start_hyperqueue),
}


def median_seconds(run: Callable[[int], object], count: int, rounds: int) -> float:
    seconds = []
    for _ in range(rounds):
        time.sleep(PAUSE)
        started = time.perf_counter()
        run(count)
        seconds.append(time.perf_counter() - started)
    return statistics.median(seconds)


def main(peer: str, home: Path) -> None:
    module, start = PEERS[peer]
    importlib.import_module(module)  # A cold start is timed without loading the library.
    started = time.perf_counter()
    with start(home) as runners:
        next(iter(runners.values()))(1)
        cold_start = time.perf_counter() - started
        for kind, run in runners.items():
            figures = {
                "name": f"{peer} ({kind})",
                "tasks_per_second": TASKS / median_seconds(run, TASKS, ROUNDS),
                "cold_start_ms": cold_start * 1000,
            }
            if kind == "program":
                figures["latency_ms"] = median_seconds(run, 1, SAMPLES) * 1000
            print(json.dumps(figures), flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        os.environ.update(HOME=scratch, TMPDIR=scratch)
        os.chdir(scratch)
        main(sys.argv[1], Path(scratch))
