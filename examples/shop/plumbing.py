"""What the services of the shop have in common: their ports, a server and a client."""

import socket
from collections.abc import Callable
from http.client import HTTPConnection, HTTPException
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

PORTS = {"web": 8300, "orders": 8301, "catalog": 8302, "payments": 8303, "stock": 8304, "mail": 8305, "redis": 8306}


def serve(service: str, work: Callable[[], bool] = lambda: True) -> None:
    """Answers each request with 200 if `work` succeeds, and with 502 if not."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            self.send_response(200 if work() else 502)
            self.send_header("Content-Length", "0")
            self.end_headers()

        do_POST = do_GET

    ThreadingHTTPServer(("127.0.0.1", PORTS[service]), Handler).serve_forever()


def call(service: str, method: str, path: str, timeout: float | None = 0.3) -> bool:
    connection = HTTPConnection("127.0.0.1", PORTS[service], timeout=timeout)
    try:
        connection.request(method, path)
        return connection.getresponse().status == 200
    except (OSError, HTTPException):
        return False
    finally:
        connection.close()


def ask_redis(key: str) -> bool:
    try:
        with socket.create_connection(("127.0.0.1", PORTS["redis"]), timeout=0.3) as redis:
            redis.sendall(f"*2\r\n$3\r\nGET\r\n${len(key)}\r\n{key}\r\n".encode())
            return redis.recv(1024).startswith(b"$")
    except OSError:
        return False
