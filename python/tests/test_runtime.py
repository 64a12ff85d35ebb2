"""Inside a sandbox, Python is as it is elsewhere, or says why not."""

import gzip
import os
import ssl
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
import trustme
from conftest import cli, write


def run(source, *options, code=0):
    write("main.py", source)
    return cli("run", *options, "main.py", code=code)


def test_a_traceback_shows_only_the_users_files_and_lines():
    write("helper.py", "def divide(n):\n    return 1 / n")
    said = run("import helper\n\nhelper.divide(0)", code=1).err
    assert 'main.py", line 3' in said and "return 1 / n" in said and said.count("File ") == 2


@pytest.mark.parametrize(
    ("source", "reason"),
    [
        ("import ctypes", "cannot load native code"),
        ("import numpy", "`with` option"),
        ("open('data.txt')", "`input` option"),
        ("from creel import master; master.Pool('a.py')", "--master"),
        ("import threading; threading.Thread().start()", "has one thread"),
    ],
)
def test_what_is_missing_says_why(source, reason):
    assert reason in run(source, code=1).err


def test_each_task_has_its_own_random_numbers_and_clock():
    source = "import random, time, uuid\nprint(random.random(), uuid.uuid4(), time.process_time())"
    lines = [line.split() for line in run(source, "--array", "1-20").out.splitlines()]
    assert len({line[0] for line in lines}) == len({line[1] for line in lines}) == 20
    assert all(0 <= float(line[2]) < 60 for line in lines)


def test_asyncio_and_time_zones():
    source = """
        import asyncio, datetime, zoneinfo
        async def main():
            return await asyncio.gather(asyncio.sleep(0.01, "a"), asyncio.to_thread(str, 1))
        paris = datetime.datetime(2020, 7, 1, tzinfo=zoneinfo.ZoneInfo("Europe/Paris"))
        print(asyncio.run(main()), paris.utcoffset())
    """
    assert run(source).out == "['a', '1'] 2:00:00\n"


def test_the_end_of_a_script_is_as_under_python():
    source = """
        import atexit, gzip, sys
        out = gzip.open("out.gz", "wt")
        out.write("never closed")
        atexit.register(print, "last", end="")
        sys.exit()
    """
    assert run(source, "--output", "out.gz").out == "last"
    assert gzip.decompress(Path("out.gz").read_bytes()) == b"never closed"
    frozen = (
        "import dataclasses\n@dataclasses.dataclass(frozen=True)\nclass E(Exception): pass\nraise E"
    )
    assert run(frozen, code=1).err.endswith("\nE\n")
    assert run("raise SystemExit('why')", code=1).err == "why\n"
    assert run("print('kept')\nwhile True: pass", "--fuel", "1G", code=152).out == "kept\n"


def test_a_methodcaller_in_a_cycle_is_collected():
    source = """
        import gc, operator
        cycle = []
        cycle.append(operator.methodcaller("count", cycle))
        print(cycle[0]([cycle]))
        del cycle
        gc.collect()
    """
    assert run(source).out == "1\n"


def test_a_module_beside_the_script_hides_the_librarys():
    write("statistics.py", "mean = 'mine'")
    assert run("import statistics; print(statistics.mean)").out == "mine\n"


def test_a_binary_with_no_runtime_builds_one_and_says_so():
    write("main.py", "print('hello')")
    first, second = (
        cli("run", "main.py", command=os.environ["CREEL_CHECKOUT_BINARY"]) for _ in "12"
    )
    assert first.out == second.out == "hello\n"
    assert "building the Python runtime" in first.err and not second.err


class Echo(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"] or 0))
        self.send_response(404 if self.path == "/missing" else 200)
        self.end_headers()
        self.wfile.write(f"{self.path} {self.headers['X-Key']} ".encode() + body)

    do_GET = do_POST  # noqa: N815


@pytest.fixture
def https(monkeypatch):
    """Yields the port of a server for `localhost`, whose authority the node trusts."""
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("localhost").configure_cert(context)
    system = Path(os.environ.get("SSL_CERT_FILE") or ssl.get_default_verify_paths().cafile)
    Path("roots.pem").write_bytes(authority.cert_pem.bytes() + system.read_bytes())
    monkeypatch.setenv("SSL_CERT_FILE", os.path.abspath("roots.pem"))
    with ThreadingHTTPServer(("127.0.0.1", 0), Echo) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever).start()
        yield server.server_port
        server.shutdown()


def test_urllib_and_requests_speak_https(https):
    source = f"""
        import requests, urllib.request
        url = "https://localhost:{https}"
        print(urllib.request.urlopen(url + "/a?b=c").read().decode())
        answer = requests.post(url + "/large", b"x" * 3_000_000, headers={{"X-Key": "k"}})
        print(answer.text[:10], len(answer.content), requests.get(url + "/missing").status_code)
    """
    ran = run(source, "--with", "requests", "--allow-net", f"localhost:{https}")
    assert ran.out == "/a?b=c None \n/large k x 3000009 404\n"


def test_a_request_needs_an_allowed_address_and_a_good_certificate(https):
    source = f"import urllib.request\nurllib.request.urlopen('https://127.0.0.1:{https}')"
    for allowed in [], ["--allow-net", f"localhost:{https}"], ["--allow-net", "127.0.0.1:1"]:
        assert "does not name 127.0.0.1" in run(source, *allowed, code=1).err
    assert "does not trust" in run(source, "--allow-net", f"127.0.0.1:{https}", code=1).err


def test_the_host_keeps_only_so_much_of_a_request():
    source = """
        from wit_world.imports import wasi_http_types as http
        def new():
            return http.OutgoingRequest(http.Fields.from_list([]))
        try:
            new().set_method(http.Method_Other("A" * 20_000))
        except Exception:
            print("refused")
        held = [new() for _ in range(3000)]
    """
    assert run(source, code=134).out == "refused\n"


def test_requests_and_sockets_share_one_limit(gate):
    source = f"""
        import socket
        from wit_world.imports import outgoing_handler, wasi_http_types as http
        def start():
            request = http.OutgoingRequest(http.Fields.from_list([]))
            request.set_authority("127.0.0.1:{gate.getsockname()[1]}")
            request.set_path_with_query("/")
            return outgoing_handler.handle(request, None)
        held = [socket.socket() for _ in range(60)] + [start() for _ in range(4)]
        refused = start()
        refused.subscribe().block()
        print(refused.get().value.value)
        socket.socket()
    """
    ran = run(
        source, "--timeout", "30s", "--allow-net", f"127.0.0.1:{gate.getsockname()[1]}", code=1
    )
    assert "ConnectionLimitReached" in ran.out and "OSError" in ran.err
