"""The driver of bench/databases. Two proxies share one core at the same time, and all else runs on the other."""

import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

from intercept import HOST, ROUNDS, await_port, cpu_of, running, show

POSTGRES, BOUNCER, REDIS, TO_POSTGRES, TO_REDIS, TCP_TO_REDIS = range(18711, 18717)
# PostgreSQL and PgBouncer refuse to run as root.
AS_USER = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"] if os.geteuid() == 0 else []
ON_OTHER_CORE = ["taskset", "-c", "1"]
COMMANDS = 100_000

# A proxy's process id and its port.
Proxy = tuple[int, int]


def ratio(pair: list[Proxy], client: Callable[[int], list[str]], count: Callable[[str], int]) -> float:
    """The CPU time of the first proxy for each query, divided by that of the second."""
    before = [cpu_of(pid) for pid, _ in pair]
    clients = [subprocess.Popen([*ON_OTHER_CORE, *client(port)], stdout=subprocess.PIPE, text=True) for _, port in pair]
    counts = [count(each.communicate()[0]) for each in clients]
    ours, theirs = ((cpu_of(pid) - cpu) / queries for (pid, _), cpu, queries in zip(pair, before, counts, strict=True))
    return ours / theirs


def pgbench(mode: str) -> Callable[[int], list[str]]:
    return lambda port: f"pgbench -h {HOST} -p {port} -n -S -M {mode} -c 16 -T 3".split()


def redis_benchmark(depth: int) -> Callable[[int], list[str]]:
    return lambda port: (
        f"redis-benchmark -h {HOST} -p {port} -q -t set,get -n {COMMANDS * min(depth, 4)} -P {depth}".split()
    )


def transactions(output: str) -> int:
    return int(re.findall(r"actually processed: (\d+)", output)[0])


def main(squall: str) -> None:
    with ExitStack() as stack:
        os.chdir(stack.enter_context(tempfile.TemporaryDirectory()))
        os.chmod(".", 0o777)
        os.environ.update(
            SQUALL_HOME=os.path.abspath("home"), PGUSER="bench", PGDATABASE="postgres", PGSSLMODE="disable"
        )

        def start(port: int, *words: str) -> Proxy:
            process = stack.enter_context(running(*words))
            await_port(port)
            return process.pid, port

        def start_squall(protocol: str, port: int, upstream: int) -> Proxy:
            Path(f"{port}.yaml").write_text(
                f"apiVersion: squall/v1\nmetadata: {{name: bench}}\n"
                f"proxies: [{{name: db, protocol: {protocol}, listen: '{HOST}:{port}', upstream: '{HOST}:{upstream}'}}]\n"
                "faults: [{name: idle, kind: tcp.refuse, params: {proxy: db, percent: 0}}]\n"
            )
            return start(port, "taskset", "-c", "0", squall, "run", f"{port}.yaml", "--", "sleep", "3600")

        subprocess.run(
            [*AS_USER, "initdb", "-D", "db", "-U", "bench", "-A", "trust", "-N"], check=True, capture_output=True
        )
        Path("db/pg_hba.conf").write_text("host all all all trust\n")
        start(
            POSTGRES, *ON_OTHER_CORE, *AS_USER, "postgres", "-D", "db", "-h", HOST, "-p", str(POSTGRES), "-k", "", "-F"
        )
        Path("users").write_text('"bench" ""\n')
        Path("bouncer.ini").write_text(
            f"[databases]\n* = host={HOST} port={POSTGRES}\n[pgbouncer]\nlisten_addr = {HOST}\nlisten_port = {BOUNCER}\n"
            "unix_socket_dir =\nauth_type = trust\nauth_file = users\npool_mode = session\n"
        )
        bouncer = start(BOUNCER, "taskset", "-c", "0", *AS_USER, "pgbouncer", "-q", "bouncer.ini")
        subprocess.run(["pgbench", "-h", HOST, "-p", str(BOUNCER), "-i"], check=True, capture_output=True)
        pair = [start_squall("postgres", TO_POSTGRES, POSTGRES), bouncer]
        for mode in "simple", "extended", "prepared":
            ratios = [ratio(pair, pgbench(mode), transactions) for _ in range(ROUNDS)]
            show(f"PostgreSQL, {mode} queries, CPU per query / PgBouncer's", ratios)

        start(REDIS, *ON_OTHER_CORE, "redis-server", "--bind", HOST, "--port", str(REDIS), "--save", "")
        pair = [start_squall("redis", TO_REDIS, REDIS), start_squall("tcp", TCP_TO_REDIS, REDIS)]
        for depth in 1, 16:
            ratios = [ratio(pair, redis_benchmark(depth), lambda _: 1) for _ in range(ROUNDS)]
            show(f"Redis, {depth} at a time, CPU per command / TCP proxy's", ratios)


if __name__ == "__main__":
    main(sys.argv[1])
