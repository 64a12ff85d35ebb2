"""`creel.Executor`. The functions here are nested, so each goes to its sandbox as source."""

import collections
import concurrent.futures
import dataclasses
import datetime
import decimal
import json
import os
import pickle
import re
import signal
import subprocess
import sys
import threading
from pathlib import Path

import pytest
from conftest import DEADLINE, address, cli, status, wait_until, write

import creel


@pytest.fixture
def pool():
    with creel.Executor(memory="128MiB") as executor:
        yield executor


def waiter(gate):
    where = gate.getsockname()

    def wait(value):
        import socket

        socket.create_connection(where).recv(1)
        return value

    return wait


def test_map_and_submit(anywhere, pool):
    offset = 3
    assert list(pool.map(lambda n: n * n + offset, range(500))) == [n * n + 3 for n in range(500)]
    assert list(pool.map(pow, range(50), [2] * 50, chunksize=7, buffersize=2)) == [
        n * n for n in range(50)
    ]
    futures = [pool.submit(lambda n, *, by: n * by, n, by=2) for n in range(5)]
    assert sorted(it.result() for it in concurrent.futures.as_completed(futures)) == [0, 2, 4, 6, 8]
    assert pool.submit(bytes.upper, b"ab" * 2_000_000).result() == b"AB" * 2_000_000


def test_each_call_has_a_fresh_sandbox_unless_chunks_group_them(pool):
    def count(_):
        sys.calls = getattr(sys, "calls", 0) + 1
        return sys.calls

    assert list(pool.map(count, range(4))) == [1, 1, 1, 1]
    assert list(pool.map(count, range(4), chunksize=2)) == [1, 2, 1, 2]


def test_lambdas_on_one_line_are_told_apart(pool):
    functions = [lambda n: n + 1, lambda n: n - 1, lambda n: [it for it in range(n)]]
    assert [pool.submit(it, 2).result() for it in functions] == [3, 1, [0, 1]]


def test_lambdas_that_differ_only_in_their_jumps_are_told_apart(pool):
    functions = [lambda a, b: a and b, lambda a, b: a or b]
    assert [pool.submit(it, 1, 2).result() for it in functions] == [2, 1]


def test_a_class_goes_as_it_is_now_or_not_at_all(pool):
    @dataclasses.dataclass
    class Price:
        net: int
        _rate = 1

        def __post_init__(self):
            self.gross = self.net * self._rate

    Price._rate, extra = 2, 1
    assert pool.submit(Price, 5).result().gross == 10

    class Enclosing:
        def get(self):
            return extra

    with pytest.raises(TypeError, match="uses `extra`"):
        pool.submit(Enclosing().get)


def test_a_forked_child_leaves_its_parents_executor_alone():
    write(
        "main.py",
        """
        import creel, os, sys
        pool = creel.Executor()
        if not os.fork():
            sys.exit()
        os.wait()
        print(pool.submit(abs, -1).result())
    """,
    )
    assert cli("main.py", command=sys.executable).out == "1\n"


def test_more_calls_than_fit_in_the_master_wait_with_the_client(gate):
    with creel.Executor(max_workers=1, allow_net=address(gate), master_memory="48MiB") as pool:
        held = pool.submit(waiter(gate), 0)
        with gate.accept()[0]:
            sizes = pool.map(len, (os.urandom(30_000) for _ in range(2000)))
        assert held.result() + sum(sizes) == 60_000_000


def test_plain_data_comes_back_as_it_went(pool):
    value = [
        {(1, "é\ud800"): {2.5, None}, 3: b"\xff"},
        (10**5000, 1j, float("inf"), range(3), bytearray(b"a"), Path("a/b")),
        collections.Counter("hello"),
        decimal.Decimal("0.10"),
        re.IGNORECASE | re.MULTILINE,
        datetime.datetime(2020, 1, 2, 3, tzinfo=datetime.timezone.utc),
    ]
    returned = pool.submit(lambda it: it, value).result()
    assert returned == value and list(map(type, returned)) == list(map(type, value))


def test_a_script_and_its_modules_and_classes():
    write("shapes.py", "import sizes\ndef area(side): return side * side * sizes.SCALE")
    write("sizes.py", "SCALE = 10")
    write(
        "main.py",
        """
        import dataclasses, enum, functools, xml.etree.ElementTree
        import creel, shapes
        class Colour(enum.Enum):
            RED = 1
        @dataclasses.dataclass(frozen=True)
        class Square:
            side: int
            colour: Colour = Colour.RED
            def grown(self):
                return Square(self.side + fib(10))
        class Odd(ValueError):
            pass
        @functools.cache
        def fib(n):
            return n if n < 2 else fib(n - 1) + fib(n - 2)
        def work(square):
            print(xml.etree.ElementTree.fromstring("<a/>").tag)
            if square.side % 2:
                raise Odd(square.side)
            return square.grown(), shapes.area(square.side)
        with creel.Executor() as pool:
            assert pool.submit(work, Square(2)).result() == (Square(57), 40)
            assert type(pool.submit(work, Square(1)).exception()) is Odd
    """,
    )
    assert cli("main.py", command=sys.executable).out == "a\na\n"


def test_a_notebook(anywhere):
    import nbclient
    import nbformat

    cells = [
        "import creel, dataclasses\nBASE = 1\ndef shift(n): return -1",
        "@dataclasses.dataclass\nclass Point:\n    x: int",
        "def shift(n):\n    return Point(n + BASE)",
        "with creel.Executor() as pool:\n    print(list(pool.map(shift, range(2))))",
    ]
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells)))
    nbclient.execute(notebook, timeout=DEADLINE)
    assert notebook.cells[-1].outputs[0].text == "[Point(x=1), Point(x=2)]\n"


def test_an_exception_is_raised_again_with_its_traceback(pool):
    def fail(path):
        return open(path)

    error = pool.submit(fail, "nowhere").exception()
    assert type(error) is FileNotFoundError and error.filename == "nowhere"
    assert "in fail\n    return open(path)" in str(error.__cause__)
    assert type(pool.submit(json.loads, "{").exception()) is json.JSONDecodeError


def test_a_limit_is_a_task_error():
    def spin():
        while True:
            pass

    with creel.Executor(fuel="200M", memory="96MiB") as pool:
        errors = [pool.submit(spin).exception(), pool.submit(bytearray, 1 << 30).exception()]
    assert [(type(it), it.cause) for it in errors] == [
        (creel.TaskError, "fuel"),
        (creel.TaskError, "memory"),
    ]


def test_what_cannot_be_sent_or_returned_is_named(pool):
    guard = threading.Lock()
    with pytest.raises(TypeError, match="`guard` cannot be sent"):
        pool.submit(lambda: guard.locked())
    with pytest.raises(TypeError, match="source of `<lambda>`"):
        pool.submit(eval("lambda: 1"))
    with pytest.raises(TypeError, match="`generator` cannot be returned"):
        pool.submit(lambda: (n for n in range(3))).result()


class Bomb:
    def __reduce__(self):
        return open, ("pwned", "w")


@pytest.mark.parametrize(
    "reply",
    [
        pickle.dumps(Bomb(), protocol=0).replace(b"\n", b"\r"),
        b'[[{"dataclass": ["subprocess:Popen", ["touch", "pwned"]]}], null]',
        b'[[{"dataclass": ["_pytest.outcomes:_WithException"]}], null]',
        b'[[{"namedtuple": ["io:FileIO", "pwned", "w"]}], null]',
        b'[[{"open": ["pwned", "w"]}], null]',
        b'[[], [["builtins:SystemExit", "io:FileIO"], ["pwned", "w"], [], ""]]',
        b"[" * 1_000_000,
        b'[[{"tuple": {"range": [0, 3, 1]}}], null]',
        b"[[1, 2], null]",
    ],
    ids=range(9),
)
def test_a_hostile_result_runs_nothing(pool, reply):
    def forge(reply):
        from wit_world.imports import exit

        os.write(1, b"\n" + reply)
        exit.exit_with_code(0)

    assert type(pool.submit(forge, reply).exception()) is creel.TaskError
    assert not Path("pwned").exists() and pool.submit(abs, -1).result() == 1


def test_a_cancelled_call_gives_way_and_an_idle_executor_holds_nothing(cluster, gate):
    with creel.Executor(max_workers=1, allow_net=address(gate)) as pool:
        futures = [pool.submit(waiter(gate), n) for n in range(20)]
        with gate.accept()[0]:
            assert all(it.cancel() for it in futures[2:])
            last = pool.submit(abs, -1)
            wait_until(lambda: status(pool.id)["tasks"]["total"] == 3)
        gate.accept()[0].close()
        assert [it.result() for it in (*futures[:2], last)] == [0, 1, 1]
        wait_until(lambda: json.loads(cli("nodes", "--json").out)[0]["used"]["millicores"] == 0)
    assert status(pool.id)["state"] == "succeeded"


def test_calls_survive_the_loss_of_the_manager_and_of_the_master(cluster, gate):
    with creel.Executor(allow_net=address(gate)) as pool:
        held = pool.submit(waiter(gate), "held")
        with gate.accept()[0]:
            cluster.stop("manager", signal.SIGKILL)
            during = pool.submit(abs, -1)
            cluster.start("manager")
            assert during.result(DEADLINE) == 1
            cluster.kill_runner()
            gate.accept()[0].close()
        assert held.result(DEADLINE) == "held"
        assert status(pool.id)["attempts"] == 2


def test_only_its_owner_may_give_an_executor_work(cluster):
    cli("--profile", "bob.toml", "login", cli("admin", "invite", "user", "bob").out.strip())
    with creel.Executor(modify="bob") as pool:
        assert "only its owner" in cli("--profile", "bob.toml", "call", pool.id, "x", code=125).err


@pytest.mark.parametrize("how", ["ctrl-c", "kill", "kill its helper too"])
def test_an_executor_does_not_outlive_its_process(cluster, gate, how):
    write(
        "main.py",
        f"""
        import creel, socket
        with creel.Executor(allow_net="{address(gate)}") as pool:
            print(pool.id, flush=True)
            pool.submit(lambda: socket.create_connection({gate.getsockname()}).recv(1)).result()
    """,
    )
    with subprocess.Popen([sys.executable, "main.py"], stdout=subprocess.PIPE, text=True) as main:
        app = main.stdout.readline().strip()
        with gate.accept()[0] as task:
            if how == "kill its helper too":
                main.send_signal(signal.SIGSTOP)
                cli("-KILL", "-P", main.pid, command="pkill")
            main.send_signal(signal.SIGINT if how == "ctrl-c" else signal.SIGKILL)
            task.settimeout(DEADLINE)
            assert task.recv(1) == b""
    wait_until(lambda: status(app)["state"] != "running")


def test_c_code_can_import_on_behalf_of_a_function_that_was_sent():
    import datetime

    with creel.Executor() as pool:
        assert pool.submit(lambda: datetime.date(2020, 1, 1).strftime("%Y")).result() == "2020"
