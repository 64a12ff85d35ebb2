#!/usr/bin/env python3
"""Time word count and a total-order sort of ten copies of a text, and print one JSON object.

Each of Creel's runs gets a new one-node cluster, so it uploads all of its input, and is timed from
the start of `creel mapreduce` until its parts are on disk. Only the compiled programs are warm.
The mapper uses only Rust's standard library, and the reducer uses the SDK.
Spark, if asked for, is timed in a session that has already run the same job.
"""

import argparse
import json
import os
import signal
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
COPIES = 10
CORES = 2
RUNS = 3


@contextmanager
def cluster(creel: Path, folder: Path, code: Path) -> Iterator[list[str | Path]]:
    """Yields the start of a command that runs a MapReduce on a new cluster."""
    up: list[str | Path] = [creel, "up", "--dir", folder, "--listen", "127.0.0.1:0"]
    up += ["--cpu", str(CORES), "--code-cache", code]
    quiet = {**os.environ, "CREEL_LOG": "error"}
    with subprocess.Popen(up, stdout=subprocess.PIPE, text=True, env=quiet) as daemon:
        try:
            if not any("ready" in line for line in daemon.stdout or []):
                raise SystemExit("the cluster did not start")
            yield [creel, "--profile", folder / "admin.toml", "mapreduce"]
        finally:
            daemon.send_signal(signal.SIGINT)


def run(command: list[str | Path], text: Path, output: Path) -> float:
    started = time.perf_counter()
    command = [*command, "--reducers", str(CORES), "--input", text, "--output", output]
    ran = subprocess.run(command, capture_output=True, text=True, check=False)
    if ran.returncode != 0:
        raise SystemExit(ran.stderr)
    return time.perf_counter() - started


def time_creel(creel: Path, guests: Path, text: Path, runs: int) -> dict[str, list[float]]:
    jobs: dict[str, list[str | Path]] = {
        "count": ["--mapper", guests / "plain-mapper.wasm", "--reducer", guests / "sum.wasm"],
        "sort": ["--total-order"],
    }
    seconds: dict[str, list[float]] = {name: [] for name in jobs}
    for name in list(jobs) * runs:
        with (
            tempfile.TemporaryDirectory() as scratch,
            cluster(creel, Path(scratch, "state"), text.with_name("code")) as start,
        ):
            run(start + jobs[name], Path(__file__), Path(scratch, "warm-up"))
            os.sync()
            seconds[name].append(round(run(start + jobs[name], text, Path(scratch, "out")), 2))
    return seconds


def time_spark(text: Path, runs: int) -> dict[str, list[float]]:
    """Uses DataFrame operations, which stay inside the JVM."""
    os.environ["SPARK_LOCAL_IP"] = "127.0.0.1"
    from pyspark.sql import SparkSession, functions

    settings = {
        "spark.driver.memory": "4g",
        "spark.sql.shuffle.partitions": str(CORES),
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
    }
    seconds: dict[str, list[float]] = {}
    with (
        SparkSession.builder.master(f"local[{CORES}]")
        .config(map=dict(settings))
        .getOrCreate() as spark
    ):
        lines = spark.read.text(str(text))
        words = lines.select(functions.explode(functions.split("value", " ")).alias("word"))
        counts = words.where("word != ''").groupBy("word").count()
        jobs = {
            "count": counts.select(functions.concat_ws("\t", "word", "count")),
            "sort": lines.orderBy("value"),
        }
        for name in list(jobs) * (1 + runs):
            with tempfile.TemporaryDirectory() as scratch:
                started = time.perf_counter()
                jobs[name].write.text(f"{scratch}/out")
                seconds.setdefault(name, []).append(round(time.perf_counter() - started, 2))
    return {name: times[1:] for name, times in seconds.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--text", type=Path, default=ROOT / "target/data/gcide.txt")
    parser.add_argument("--creel", type=Path, default=ROOT / "target/shipped/creel-under-test")
    parser.add_argument("--guests", type=Path, default=ROOT / "target/guests/wasm32-wasip2/guest")
    parser.add_argument("--runs", type=int, default=RUNS)
    parser.add_argument("--spark", action="store_true", help="needs pyspark and Java")
    args = parser.parse_args()

    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:CORES])
    with tempfile.TemporaryDirectory() as scratch:
        text = Path(scratch, "text")
        report: dict[str, object] = {"bytes": text.write_bytes(args.text.read_bytes() * COPIES)}
        report["creel"] = time_creel(args.creel, args.guests, text, args.runs)
        if args.spark:
            report["spark"] = time_spark(text, args.runs)
    print(json.dumps(report))


if __name__ == "__main__":
    main()
