"""A visit counter. Usage: python3 app.py LISTEN_HOST:PORT REDIS_HOST:PORT"""

import socket
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def address(text: str) -> tuple[str, int]:
    host, port = text.rsplit(":", 1)
    return host, int(port)


def count_visit() -> str:
    """The page is still worth serving without its counter."""
    try:
        with socket.create_connection(address(sys.argv[2])) as redis:
            redis.sendall(b"INCR visits\r\n")
            with redis.makefile("rb") as reply:
                return str(int(reply.readline().removeprefix(b":")))
    except (OSError, ValueError):
        return "unknown"


class Page(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        body = f"visits: {count_visit()}\n".encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


if __name__ == "__main__":
    ThreadingHTTPServer(address(sys.argv[1]), Page).serve_forever()
