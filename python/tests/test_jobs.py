"""`creel.run` and `creel.submit`."""

from pathlib import Path

import pytest
from conftest import address, cli, write

import creel


def test_run_returns_what_a_program_left(anywhere):
    write(
        "echo.py",
        "import sys\nsys.stdout.buffer.write(sys.stdin.buffer.read())\nsys.exit(sys.argv[1])",
    )
    data = bytes(range(256)) * 1000
    done = creel.run("echo.py", ["why"], stdin=data, timeout=60)
    assert (done.returncode, done.stdout, done.stderr, done.cause) == (1, data, b"why\n", "exit")
    assert done.fuel > 0
    write("spin.py", "while True: pass")
    with pytest.raises(creel.TaskError) as raised:
        creel.run("spin.py", fuel="100M").check()
    assert raised.value.cause == "fuel"


def test_results_come_with_their_files(anywhere):
    write(
        "make.py",
        "import sys\nopen(f'{sys.argv[1]}.txt', 'w').write(sys.argv[1] * 50_000)\nprint(sys.argv[1])",
    )
    job = creel.submit("make.py", array=range(1, 6), output="{}.txt")
    assert sorted(Path(f"{it.item}.txt").read_text()[-1] for it in job.results()) == list("12345")
    assert job.wait() == 0
    assert creel.run("make.py", array="1-3").stdout == b"1\n2\n3\n"


def test_a_sweep_has_its_values_and_is_reused(anywhere, tmp_path):
    # The comment tells this script from that of another run with the same cache folder.
    source = f"import sys; print(int(sys.argv[1]) + int(sys.argv[2]))  # {tmp_path}"
    Path("add.py").write_text(source)
    for cached in False, True:
        param = {"a": range(1, 3), "b": [10, 20]}
        done = creel.run("add.py", ["{a}", "{b}"], param=param, cache=True, report="r.csv")
        assert done.stdout == b"11\n21\n12\n22\n"
        assert done.tasks[1].values == {"a": "1", "b": "20"}
        assert {task.cached for task in done.tasks} == {cached}
        assert len(Path("r.csv").read_text().splitlines()) == 5
    assert creel.run("add.py", ["{}", "1"], items=range(2)).stdout == b"1\n2\n"


def test_a_submitted_job_outlives_its_caller(cluster, gate):
    write("wait.py", f"import socket\nsocket.create_connection({gate.getsockname()}).recv(1)")
    app = creel.submit("wait.py", allow_net=address(gate)).id
    gate.accept()[0].close()
    cli("wait", app)


def test_a_mistake_is_named():
    write("a.py", "")
    with pytest.raises(creel.Error, match="`memory`"):
        creel.run("a.py", memry="1GiB")
    with pytest.raises(creel.Error, match=r"^`cpu = -1`: "):
        creel.run("a.py", cpu=-1)
    with pytest.raises(creel.Error, match="as `stdin`"):
        creel.run("a.py", input=b"text")
    with pytest.raises(creel.Error, match="missing.py"):
        creel.run("missing.py")
