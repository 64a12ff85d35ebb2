"""A load balancer in front of several managers."""

import socket
import ssl
from contextlib import suppress
from http.client import HTTPSConnection
from socketserver import BaseRequestHandler, ThreadingTCPServer
from threading import Thread


def relay(source: socket.socket, sink: socket.socket) -> None:
    with suppress(OSError):
        while data := source.recv(1 << 16):
            sink.sendall(data)
    with suppress(OSError):
        sink.shutdown(socket.SHUT_RDWR)


def is_ready(port: int) -> bool:
    self_signed = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    self_signed.check_hostname = False
    self_signed.verify_mode = ssl.CERT_NONE
    manager = HTTPSConnection("127.0.0.1", port, context=self_signed)
    try:
        manager.request("GET", "/readyz")
        return manager.getresponse().status == 200
    except OSError:
        return False
    finally:
        manager.close()


class Proxy(ThreadingTCPServer):
    """Passes each connection to the one of `ports` on loopback whose `/readyz` passes."""

    daemon_threads = True

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), BaseRequestHandler)
        self.ports: list[int] = []
        Thread(target=self.serve_forever, daemon=True).start()

    def finish_request(self, request: object, client_address: object) -> None:
        assert isinstance(request, socket.socket)
        for port in filter(is_ready, self.ports):
            with suppress(OSError), socket.create_connection(("127.0.0.1", port)) as manager:
                Thread(target=relay, args=(request, manager), daemon=True).start()
                return relay(manager, request)
