"""The HTTP server that the examples share."""

import os
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

# Each example has its bug unless this variable is set.
IS_FIXED = bool(os.environ.get("FIXED"))


def serve(handle: Callable[[str], None]) -> None:
    """Gives the body of each POST to `handle`, and answers 200 unless that raises an exception."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            status = 200
            try:
                handle(self.rfile.read(int(self.headers["Content-Length"])).decode())
            except Exception as error:  # noqa: BLE001
                self.log_error("%r", error)
                status = 500
            self.send_response(status)
            self.end_headers()

        def log_request(self, code: int | str = "-", size: int | str = "-") -> None:
            pass

    host, port = os.environ["LISTEN"].split(":")
    ThreadingHTTPServer((host, int(port)), Handler).serve_forever()
