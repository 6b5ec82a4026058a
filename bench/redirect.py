"""The measurements of `bench/redirect`. Each runs inside a lab: redirect.py PART SQUALL FOLDER."""

import http.client
import json
import os
import random
import signal
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

PART, SQUALL, FOLDER = sys.argv[1:]
REPOSITORY = Path(__file__).resolve().parent.parent
PODS = 50
IN_CLUSTER = "--context lab --agent-image lab.test/squall:1 --yes"
INTO_WEB = "--into-pods '{namespace: default, deployment: web}' --port 8080"
FAILING = "http status-inject --code 500"


def shell(script: str) -> str:
    return subprocess.run(script, shell=True, check=True, stdout=subprocess.PIPE, text=True, cwd=FOLDER).stdout.strip()


def status(address: str, path: str = "/") -> int:
    """The status of a request on a new connection, or 0 if none comes quickly."""
    connection = http.client.HTTPConnection(address, timeout=0.25)
    try:
        connection.request("GET", path)
        return connection.getresponse().status
    except (OSError, http.client.HTTPException):
        return 0
    finally:
        connection.close()


def wait_until(condition: Callable[[], bool]) -> float:
    """Gives the seconds that it took."""
    began = time.monotonic()
    while not condition():
        if time.monotonic() - began > 300:
            sys.exit("a condition never came true")
        time.sleep(0.01)
    return time.monotonic() - began


def address_of(container: str) -> str:
    return shell(f"docker inspect --format '{{{{range .NetworkSettings.Networks}}}}{{{{.IPAddress}}}}{{{{end}}}}' {container}")


def start_the_shop() -> None:
    compose = REPOSITORY / "target/clients/compose/bin/docker-compose"
    shell(f"rm -rf stack root; cp -r '{REPOSITORY}/crates/squall/tests/programs/stack' .; sh stack/rootfs.sh root")
    shell(f"tar -C root -c . | docker import - lab/debian; cd stack; '{compose}' --progress quiet up --detach")
    wait_until(lambda: status("127.0.0.1:8000", "/order") == 200)


def median_micros(address: str, keeps_alive: bool) -> float:
    connection, times = http.client.HTTPConnection(address), []
    for _ in range(900):
        began = time.perf_counter()
        connection.request("GET", "/health")
        connection.getresponse().read()
        times.append(time.perf_counter() - began)
        if not keeps_alive:
            connection.close()
    connection.close()
    return statistics.median(times) * 1e6


def cost() -> None:
    """Asks nginx for a fixed page, without a redirect and then during the baseline of a run."""
    start_the_shop()
    address = address_of("shop-nginx-1")
    scenario = {
        "apiVersion": "squall/v1",
        "metadata": {"name": "idle"},
        "baseline": "10m",
        "proxies": [{"name": "web", "port": 80, "into": {"composeService": "nginx"}}],
        "faults": [{"name": "never", "kind": "http.reset", "duration": "1s", "params": {"proxy": "web"}}],
        "probes": [{"type": "cmd", "command": "true", "interval": "10s"}],
        "hypotheses": ["error_rate < 1%"],
    }
    Path(FOLDER, "idle.chaos.yaml").write_text(json.dumps(scenario))
    rounds: dict[tuple[bool, bool], list[float]] = {}
    for _ in range(5):
        for keeps_alive in (True, False):
            rounds.setdefault((keeps_alive, False), []).append(median_micros(address, keeps_alive))
        command = [SQUALL, "run", "idle.chaos.yaml", "--allow-container", "shop*"]
        with subprocess.Popen(command, cwd=FOLDER, stderr=subprocess.PIPE, text=True) as run:
            assert run.stderr is not None
            next(line for line in run.stderr if "baseline" in line)
            for keeps_alive in (True, False):
                rounds.setdefault((keeps_alive, True), []).append(median_micros(address, keeps_alive))
            run.terminate()
            run.communicate()
    for keeps_alive, name in [(True, "on an open connection"), (False, "on a new connection")]:
        direct, redirected = (statistics.median(rounds[keeps_alive, is_redirected]) for is_redirected in (False, True))
        print(f"a request {name}: {direct:.0f} µs direct, {redirected:.0f} µs redirected")


def search() -> None:
    start_the_shop()
    began = time.monotonic()
    flags = "--url http://127.0.0.1:8000/order --allow-container 'shop*' --yes"
    summary = shell(f"'{SQUALL}' explore --compose {flags} 2>/dev/null | tail -n1")
    print(f"explore --compose: {time.monotonic() - began:.1f} s, {summary}")


def deploy(replicas: int) -> list[str]:
    shell(f"kubectl create deployment web --image lab.test/busybox:1 --replicas {replicas}")
    shell("kubectl rollout status deployment/web --timeout 10m")
    addresses = [f"{ip}:8080" for ip in shell("kubectl get pods -l app=web -o 'jsonpath={.items[*].status.podIP}'").split()]
    wait_until(lambda: all(status(address) == 200 for address in addresses))
    return addresses


def arm() -> None:
    """Times `create`, which returns once the fault is in every pod. The first one also adds the agents."""
    addresses = deploy(PODS)
    for label in ["adding the agents"] + ["with the agents there"] * 3:
        began = time.monotonic()
        fault = shell(f"'{SQUALL}' create {FAILING} {INTO_WEB} {IN_CLUSTER} 2>/dev/null")
        took = time.monotonic() - began
        failing = sum(status(address) == 500 for address in addresses)
        print(f"arming {len(addresses)} pods, {label}: {took:.1f} s, and {failing} then answer with 500")
        shell(f"'{SQUALL}' destroy {fault} 2>/dev/null")


def kill_again_and_again(name: str, times: int, flags: str, address: str, victim: str) -> None:
    """Sends SIGKILL to the process whose command line fits `victim`, a seeded time after it has appeared."""
    draws, waits, while_on = random.Random(name), [], 0
    # The lab has a PID namespace of its own, so only its own processes can be found.
    find = f"pgrep -f '{victim}' || true"
    for _ in range(times):
        fault = draws.choice([FAILING, "http latency --delay 1m", "tcp blackhole", "tcp connect-timeout"])
        command = f"exec '{SQUALL}' create {fault} {flags} --timeout 1m"
        with subprocess.Popen(command, shell=True, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL):
            wait_until(lambda: bool(shell(find)))
            time.sleep(draws.choice([0.1, 1.0]) * draws.random())
            while_on += status(address) != 200
            for pid in shell(find).split():
                os.kill(int(pid), signal.SIGKILL)
            waits.append(wait_until(lambda: all(status(address) == 200 for _ in range(3))))
        wait_until(lambda: not shell("pgrep -f 'squall [h]old|agent [p]roxy' || true"))
        if status(address) != 200:
            sys.exit("a fault came back")
    print(f"{times} kills of {name}, {while_on} with the fault on: traffic was normal after {max(waits):.2f} s at most")


def container_kills() -> None:
    shell("docker run -d --name web lab/busybox")
    address = f"{address_of('web')}:8080"
    wait_until(lambda: status(address) == 200)
    kill_again_and_again("a container's runner", 16, "--into-container web --port 8080", address, "squall [h]old")


def pod_kills() -> None:
    [address] = deploy(1)
    flags = f"{INTO_WEB} {IN_CLUSTER}"
    fault = shell(f"'{SQUALL}' create {FAILING} {flags} 2>/dev/null")
    shell(f"'{SQUALL}' destroy {fault} 2>/dev/null")
    kill_again_and_again("a pod's runner", 17, flags, address, "squall [h]old")
    kill_again_and_again("a pod's agent", 17, flags, address, "agent [p]roxy")


{part.__name__: part for part in (cost, search, arm, container_kills, pod_kills)}[PART]()
