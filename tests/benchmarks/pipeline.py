"""Time a pipeline of 1,000 one-line files, with a task for each and a merge, beside Snakemake.

It prints the seconds of a first run, of one with nothing changed, and of one with one file changed.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import peers
from files import ROOT, cluster

NAMES = [f"{number:04}.txt" for number in range(1000)]

SNAKEFILE = f"""
rule merge:
    input: expand("out/{{name}}", name={NAMES})
    output: "total.txt"
    shell: "cat {{input}} > {{output}}"

rule upper:
    input: "in/{{name}}"
    output: "out/{{name}}"
    shell: "tr a-z A-Z < {{input}} > {{output}}"
"""

JOB_FILE = f"""
cache = true
program = "guest.wasm"

[steps.upper]
each-file = "in/*.txt"
args = ["upper", "{{}}", "out/{{/}}"]
output = "out/{{/}}"

[steps.merge]
after = "upper"
args = {["cat", *(f"out/{name}" for name in NAMES)]}
stdout = "total.txt"
"""


def three_runs(command: list[str | Path], guest: Path) -> list[float]:
    """Every call has a new folder and new lines, so that its first run finds nothing stored."""
    folder = Path(tempfile.mkdtemp(dir=".")).resolve()
    (folder / "Snakefile").write_text(SNAKEFILE)
    (folder / "flow.toml").write_text(JOB_FILE)
    (folder / "guest.wasm").write_bytes(guest.read_bytes())
    (folder / "in").mkdir()
    seconds = []
    for changed in NAMES, [], NAMES[500:501]:
        for name in changed:
            (folder / "in" / name).write_text(os.urandom(16).hex() + "\n")
        os.sync()
        started = time.perf_counter()
        subprocess.run(command, cwd=folder, check=True, capture_output=True)
        seconds.append(time.perf_counter() - started)
        lines = "".join((folder / "in" / name).read_text() for name in NAMES)
        if (folder / "total.txt").read_text() != lines.upper():
            raise SystemExit(f"{command[0]} merged the wrong lines")
    return seconds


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
        with cluster(creel) as on_cluster:
            commands: dict[str, list[str | Path]] = {
                "snakemake": [sys.executable, "-m", "snakemake", "--cores", "2", "--quiet", "all"],
                "embedded": [creel, "run", "flow.toml"],
                "up": [*on_cluster, "run", "flow.toml"],
            }
            # The guest is compiled before the clock starts, as Snakemake's programs are.
            for start in [creel], on_cluster:
                subprocess.run([*start, "run", "--array", "1", guest, "true"], check=True)
            for name, command in commands.items():
                rounds = [three_runs(command, guest) for _ in range(args.rounds)]
                medians = [round(statistics.median(it), 3) for it in zip(*rounds, strict=True)]
                figures = dict(zip(["first", "unchanged", "one_changed"], medians, strict=True))
                print(json.dumps({"runner": name, **figures}), flush=True)


if __name__ == "__main__":
    main()
