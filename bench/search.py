"""The driver of bench/search. It is also the gateway that Squall searches, and its dependencies."""

import http.client
import http.server
import itertools
import json
import os
import shlex
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

HOST = "127.0.0.78"
SELF = [sys.executable, os.path.abspath(__file__)]
CLIENT_TIMEOUT = 0.5
# These are below the ports that the system hands out, so searches that run side by side cannot take each other's.
PORTS = itertools.count(20000)
SIDE_BY_SIDE = 5

# A request needs one answer from each chain, which it asks in order. A chain that ends in "" is optional.
Chains = list[list[str]]
EIGHT: Chains = [["auth"], ["payments"], ["cache", "replica", "primary"], ["cdn", "origin", "archive"]]
THIRTY: Chains = (
    [[f"core{n}"] for n in range(3)]
    + [[f"first{n}", f"second{n}", f"third{n}"] for n in range(4)]
    + [[f"extra{n}", ""] for n in range(15)]
)


def serve(port: int, is_well: Callable[[], bool]) -> None:
    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            status = 200 if is_well() else 503
            with suppress(OSError):
                self.send_response(status)
                self.send_header("Content-Length", "0")
                self.end_headers()

        def log_message(self, *_: Any) -> None:
            pass

    http.server.ThreadingHTTPServer.request_queue_size = 256
    http.server.ThreadingHTTPServer((HOST, port), Handler).serve_forever()


def answers(port: int) -> bool:
    """Port 0 stands for the end of an optional chain."""
    if port == 0:
        return True
    connection = http.client.HTTPConnection(HOST, port, timeout=CLIENT_TIMEOUT)
    try:
        connection.request("GET", "/")
        return connection.getresponse().status == 200
    except (OSError, http.client.HTTPException):
        return False
    finally:
        connection.close()


def answers_in_a_millisecond() -> bool:
    time.sleep(0.001)
    return True


def scenario(chains: Chains, faults: list[dict[str, Any]]) -> str:
    """Everything but the hypothesis is left at its default."""
    names = [name for chain in chains for name in chain if name]
    gateway, backend, *listens = itertools.islice(PORTS, len(names) + 2)
    ports = dict(zip(names, listens))
    calls = json.dumps([[ports.get(name, 0) for name in chain] for chain in chains])
    services = {"backend": (backend, []), "gateway": (gateway, [calls])}
    return json.dumps(
        {
            "apiVersion": "squall/v1",
            "metadata": {"name": "gateway"},
            "proxies": [
                {"name": name, "listen": f"{HOST}:{port}", "upstream": f"{HOST}:{backend}"}
                for name, port in ports.items()
            ],
            "services": [
                {"name": name, "command": "exec " + shlex.join([*SELF, name, str(port), *more]), "ready": f"{HOST}:{port}"}
                for name, (port, more) in services.items()
            ],
            "faults": faults,
            "probes": [{"name": "home", "url": f"http://{HOST}:{gateway}/"}],
            "hypotheses": ["error_rate < 5%"],
        }
    )


def search(squall: str, words: list[str], text: str) -> tuple[dict[str, Any], float]:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "gateway.yaml").write_text(text)
        began = time.monotonic()
        done = subprocess.run(
            [squall, *words, "gateway.yaml", "--output", "json"],
            cwd=folder,
            env={**os.environ, "SQUALL_HOME": f"{folder}/home"},
            capture_output=True,
            check=False,
        )
        return json.loads(done.stdout), time.monotonic() - began


def explore(squall: str, chains: Chains) -> tuple[bool, dict[str, Any], float]:
    result, seconds = search(squall, ["explore"], scenario(chains, []))
    needed = [chain for chain in chains if "" not in chain]
    ids = {"outage/" + "+".join(sorted(chain)) for chain in needed}
    ids |= {f"no-retry/{chain[0]}" for chain in needed if len(chain) == 1}
    grades = {
        name: "fallback" if place else "hard" if len(chain) == 1 else "soft"
        for chain in chains
        for place, name in enumerate(chain)
        if name
    }
    is_right = (
        {finding["id"] for finding in result["findings"] if finding["confirmed"]} == ids
        and len(result["findings"]) == len(ids)
        and {each["proxy"]: each["grade"] for each in result["dependencies"]} == grades
        and not (result.get("stopped") or result.get("gaps") or result["unsettled"])
    )
    return is_right, result, seconds


def find(squall: str) -> tuple[bool, dict[str, Any], float]:
    fault = {"name": "slow", "kind": "http.latency", "duration": "1s", "params": {"proxy": "payments", "delay": "1ms"}}
    result, seconds = search(squall, ["find", "--vary", "slow.delay=10ms..5s"], scenario([["payments"]], [fault]))
    is_right = result["shape"] == "boundary" and (
        450 <= float(result["holdsAt"].removesuffix("ms")) < 500 <= float(result["breaksAt"].removesuffix("ms")) <= 550
    )
    return is_right, result, seconds


def measure(squall: str, repeats: int) -> None:
    searches: dict[str, Callable[[], tuple[bool, dict[str, Any], float]]] = {
        "explore, 8 dependencies": lambda: explore(squall, EIGHT),
        "explore, 30 dependencies": lambda: explore(squall, THIRTY),
        "find, a 500 ms timeout": lambda: find(squall),
    }
    wrong = 0
    with ExitStack() as busy, ThreadPoolExecutor(SIDE_BY_SIDE) as threads:
        for _ in range(2 if repeats > 1 else 0):
            busy.callback(busy.enter_context(subprocess.Popen([sys.executable, "-c", "while True: pass"])).kill)
        for name, run in searches.items():
            for done in [threads.submit(run) for _ in range(repeats)]:
                is_right, result, seconds = done.result()
                wrong += not is_right
                print(f"{name}: {seconds:.1f} s, {len(result['trials'])} trials: {result['summary']}", flush=True)
                if not is_right:
                    print("  WRONG:", json.dumps({key: result[key] for key in result if key != "trials"}), flush=True)
    sys.exit(f"{wrong} wrong answers" if wrong else None)


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["backend", port]:
            serve(int(port), answers_in_a_millisecond)
        case ["gateway", port, calls]:
            ports: list[list[int]] = json.loads(calls)
            serve(int(port), lambda: all(any(answers(each) for each in chain) for chain in ports))
        case [binary, *count]:
            measure(binary, int(count[0]) if count else 1)
