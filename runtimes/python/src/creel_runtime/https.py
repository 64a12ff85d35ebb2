"""HTTPS with no `ssl` module. The runner does the TLS, through `wasi:http`.

`http.client` and urllib3 are given a stand-in for a socket, which takes one HTTP/1.1 request as
they write it, and gives the response back in the same form. Plain HTTP uses real sockets.
"""

import http.client
import io
import sys
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

from componentize_py_types import Err
from wit_world.imports import monotonic_clock, outgoing_handler, poll, streams
from wit_world.imports import wasi_http_types as types

_READ_BYTES = 256 << 10
# The runner writes these itself.
_CONNECTION_HEADERS = {
    "connection", "host", "http2-settings", "keep-alive", "proxy-authenticate",
    "proxy-authorization", "proxy-connection", "te", "transfer-encoding", "upgrade",
}  # fmt: skip


def _failure(code: object, authority: str) -> OSError:
    if isinstance(code, types.ErrorCode_HttpRequestDenied):
        return PermissionError(f"the job's `allow-net` option does not name {authority}")
    if isinstance(code, types.ErrorCode_TlsCertificateError):
        return ConnectionError(f"the node does not trust the certificate of {authority}")
    name = type(code).__name__.removeprefix("ErrorCode_")
    return ConnectionError(f"the request to {authority} failed: {name}")


class HttpsSocket:
    def __init__(self, host: str, port: int, timeout: object) -> None:
        self.authority = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
        self.request = io.BytesIO()
        self.settimeout(timeout)

    def settimeout(self, timeout: object) -> None:
        self.timeout = timeout if isinstance(timeout, int | float) else None

    def sendall(self, data: bytes) -> None:
        self.request.write(data)

    def makefile(self, *_: object) -> io.BufferedReader:
        return io.BufferedReader(_Pieces(self._exchange(io.BytesIO(self.request.getvalue()))))

    def close(self) -> None:
        pass

    def _wait(self, ready: poll.Pollable) -> None:
        with ready:
            if self.timeout is None:
                return ready.block()
            with monotonic_clock.subscribe_duration(int(self.timeout * 1e9)) as late:
                if 0 not in poll.poll([ready, late]):
                    raise TimeoutError(f"{self.authority} timed out")

    def _exchange(self, written: io.BytesIO) -> Iterator[bytes]:
        try:
            with self._send(written) as pending:
                self._wait(pending.subscribe())
                answer: Any = pending.get()
            if isinstance(answer.value, Err):
                raise answer.value
        except Err as error:
            raise _failure(error.value, self.authority) from None
        with answer.value.value as response:
            with response.headers() as fields:
                headers = [it for it in fields.entries() if it[0] not in _CONNECTION_HEADERS]
            reason = http.client.responses.get(response.status(), "")
            yield f"HTTP/1.1 {response.status()} {reason}\r\nConnection: close\r\n".encode()
            yield b"".join(b"%b: %b\r\n" % (name.encode(), it) for name, it in headers) + b"\r\n"
            with response.consume() as body, body.stream() as stream:
                yield from self._read(stream)

    def _send(self, written: io.BytesIO) -> types.FutureIncomingResponse:
        method, target, _ = written.readline().decode("latin-1").split(" ")
        headers = http.client.parse_headers(written)
        fields = [
            (name, it.encode("latin-1"))
            for name, it in headers.items()
            if name.lower() not in _CONNECTION_HEADERS
        ]
        data = _unchunked(written) if headers["transfer-encoding"] else written.read()
        if data and not headers["content-length"]:
            fields.append(("content-length", b"%d" % len(data)))
        request = types.OutgoingRequest(types.Fields.from_list(fields))
        request.set_method(types.Method_Other(method))
        request.set_scheme(types.Scheme_Https())
        request.set_authority(self.authority.removesuffix(":443"))
        request.set_path_with_query(target)
        if not data:
            return outgoing_handler.handle(request, None)
        body = request.body()
        pending = outgoing_handler.handle(request, None)
        try:
            with body.write() as stream:
                self._write(stream, memoryview(data))
            types.OutgoingBody.finish(body, None)
        except Err:
            pass  # The response says why the body was not taken.
        return pending

    def _write(self, stream: streams.OutputStream, data: memoryview) -> None:
        while data:
            self._wait(stream.subscribe())
            if room := stream.check_write():
                stream.write(bytes(data[:room]))
                data = data[room:]

    def _read(self, stream: streams.InputStream) -> Iterator[bytes]:
        try:
            while True:
                self._wait(stream.subscribe())
                yield stream.read(_READ_BYTES)
        except Err as error:
            if not isinstance(error.value, streams.StreamError_Closed):
                raise ConnectionResetError(
                    f"the response from {self.authority} broke off"
                ) from None


def _unchunked(written: io.BytesIO) -> bytes:
    chunks = []
    while size := int(written.readline(), 16):
        chunks.append(written.read(size + 2)[:-2])
    return b"".join(chunks)


class _Pieces(io.RawIOBase):
    def __init__(self, pieces: Iterator[bytes]) -> None:
        self.pieces, self.piece = pieces, memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if not self.piece:
            self.piece = memoryview(next(filter(None, self.pieces), b""))
        count = min(len(buffer), len(self.piece))
        buffer[:count], self.piece = self.piece[:count], self.piece[count:]
        return count

    def close(self) -> None:
        self.pieces = iter(())
        super().close()


class HTTPSConnection(http.client.HTTPConnection):
    """The runner always verifies the certificate, against the node's trusted roots."""

    default_port = http.client.HTTPS_PORT

    def __init__(self, *args: Any, context: object = None, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)

    def connect(self) -> None:
        self.sock = HttpsSocket(self.host, self.port, self.timeout)


class _Urllib3Finder:
    """Adapts urllib3, on which `requests` is built, as soon as it has been imported."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: object = None
    ) -> ModuleSpec | None:
        spec: Any = PathFinder.find_spec(name, path) if name == "urllib3.connection" else None
        if spec:
            spec.loader.exec_module = partial(_load_urllib3, spec.loader.exec_module)
        return spec  # type: ignore[no-any-return]


def _load_urllib3(load: Callable[[ModuleType], None], module: ModuleType) -> None:
    load(module)

    def start(self: Any, host: str, port: int | None = None, **options: Any) -> None:
        module.HTTPConnection.__init__(self, host, port, timeout=options.get("timeout"))

    members = {
        "default_port": 443,
        "is_verified": True,
        "__init__": start,
        "connect": HTTPSConnection.connect,
    }
    vars(module)["HTTPSConnection"] = type("HTTPSConnection", (module.HTTPConnection,), members)


def install() -> None:
    """`urllib.request` must not have been imported yet, since it looks for HTTPS only then."""
    vars(http.client).update(HTTPSConnection=HTTPSConnection, _create_https_context=lambda _: None)
    sys.meta_path.insert(0, _Urllib3Finder())
