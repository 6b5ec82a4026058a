"""The driver of bench/intercept. It is also the client and the service that Squall intercepts."""

import http.server
import os
import re
import socket
import statistics
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

HOST = "127.0.0.77"
WEB, OTHER_WEB, REDIS, SHOP, PROXY = range(18701, 18706)
SELF = [sys.executable, os.path.abspath(__file__)]
ROUNDS = 5


@contextmanager
def running(*words: str) -> Iterator[subprocess.Popen[str]]:
    with subprocess.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as process:
        try:
            yield process
        finally:
            process.terminate()


def await_port(port: int) -> None:
    for _ in range(1000):
        with socket.socket() as probe:
            if probe.connect_ex((HOST, port)) == 0:
                return
        time.sleep(0.01)
    sys.exit(f"nothing listens on port {port}")


def show(what: str, values: list[float]) -> None:
    print(f"{what}: {statistics.median(values):.2f} ({min(values):.2f} to {max(values):.2f})", flush=True)


def time_connects() -> None:
    """Prints the median microseconds from making a socket until it is connected, and until its first answer."""
    connected, answered = [], []
    for _ in range(2000):
        began = time.perf_counter()
        with socket.socket() as client:
            client.connect((HOST, REDIS))
            connected.append(time.perf_counter() - began)
            client.sendall(b"PING\r\n")
            client.recv(16)
            answered.append(time.perf_counter() - began)
    print("times", statistics.median(connected) * 1e6, statistics.median(answered) * 1e6)


def serve_shop() -> None:
    """Serves a page that needs all three dependencies."""

    class Shop(http.server.BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            with socket.create_connection((HOST, REDIS)) as cache:
                cache.sendall(b"PING\r\n")
                cache.recv(16)
            for port in WEB, OTHER_WEB:
                urllib.request.urlopen(f"http://{HOST}:{port}/").close()
            self.send_response(200)
            self.end_headers()

    http.server.ThreadingHTTPServer((HOST, SHOP), Shop).serve_forever()


def measure_connects(squall: str) -> None:
    def times(*prefix: str) -> list[float]:
        output = subprocess.run([*prefix, *SELF, "connects"], capture_output=True, text=True, check=True).stdout
        return [float(word) for word in output.split()[1:3]]

    pairs = [(times(), times(squall, "map", "--")) for _ in range(ROUNDS)]
    for index, what in enumerate(["a connect", "a connect and its first answer"]):
        show(f"{what}, alone, in us", [alone[index] for alone, _ in pairs])
        show(f"{what}, more under Squall, in us", [trapped[index] - alone[index] for alone, trapped in pairs])


def cpu_of(pid: int) -> int:
    return sum(int(path.read_text().split()[0]) for path in Path(f"/proc/{pid}/task").glob("*/schedstat"))


def wrk(port: int) -> str:
    return f"taskset -c 1 wrk -t1 -c64 -d3s http://{HOST}:{port}/"


def cpu_per_request(process: subprocess.Popen[str], pid: int, before: int) -> float:
    assert process.stdout
    requests = next(found for line in process.stdout if (found := re.match(r" *(\d+) requests in", line)))
    return (cpu_of(pid) - before) / int(requests[1])


def measure_open_connections(squall: str) -> None:
    """Runs an intercepting Squall beside one with a TCP proxy that listens, both on the same core."""
    fault = "faults: [{name: idle, kind: tcp.refuse, params: {proxy: web, percent: 0}}]"
    head = f"apiVersion: squall/v1\nmetadata: {{name: bench}}\n{fault}\nproxies: [{{name: web, upstream: '{HOST}:{WEB}'"
    Path("trap.yaml").write_text(head + "}]\n")
    Path("listen.yaml").write_text(head + f", protocol: tcp, listen: '{HOST}:{PROXY}'}}]\n")

    def ratio(*mode: str) -> float:
        with ExitStack() as stack:
            both = []
            for words, port in (mode, WEB), (("run", "listen.yaml"), PROXY):
                script = f"echo ready; until [ -e go ]; do sleep 0.01; done; {wrk(port)}; sleep 60"
                both.append(stack.enter_context(running("taskset", "-c", "0", squall, *words, "--", "sh", "-c", script)))
            for each in both:
                assert each.stdout and "ready\n" in each.stdout
            before = [cpu_of(each.pid) for each in both]
            Path("go").touch()
            trapped, listening = (cpu_per_request(each, each.pid, cpu) for each, cpu in zip(both, before, strict=True))
            Path("go").unlink()
            return trapped / listening

    show("CPU per request, intercepted / TCP proxy", [ratio("run", "trap.yaml") for _ in range(ROUNDS)])
    show("CPU per request, mapped with its routes / TCP proxy", [ratio("map") for _ in range(ROUNDS)])


def measure_first_finding(squall: str) -> None:
    def seconds() -> float:
        began = time.monotonic()
        with running(squall, "explore", "--url", f"http://{HOST}:{SHOP}/", "--", *SELF, "shop") as search:
            assert search.stdout and any("again: broke" in line for line in search.stdout)
            return time.monotonic() - began

    show("from the command to the first confirmed finding, in s", [seconds() for _ in range(ROUNDS)])


def main(squall: str) -> None:
    with ExitStack() as stack:
        os.chdir(stack.enter_context(tempfile.TemporaryDirectory()))
        os.environ["SQUALL_HOME"] = os.path.abspath("home")
        folders = "".join(f"{each}_temp_path .;" for each in ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"])
        Path("nginx.conf").write_text(
            "daemon off; master_process off; pid nginx.pid; error_log stderr; events {}"
            f"http {{ access_log off; keepalive_requests 100000000; {folders}"
            f"server {{ listen {HOST}:{WEB}; listen {HOST}:{OTHER_WEB}; return 200 {'x' * 64}; }} }}"
        )
        stack.enter_context(running("taskset", "-c", "1", "nginx", "-p", ".", "-c", "nginx.conf"))
        stack.enter_context(running("redis-server", "--bind", HOST, "--port", str(REDIS), "--save", ""))
        await_port(WEB)
        await_port(REDIS)
        measure_connects(squall)
        measure_open_connections(squall)
        measure_first_finding(squall)


if __name__ == "__main__":
    {"connects": time_connects, "shop": serve_shop}.get(sys.argv[1], lambda: main(sys.argv[1]))()
