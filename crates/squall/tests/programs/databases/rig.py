"""What the checks of each database share. DIRECT is the server, and PROXY a prepared proxy `db` before it."""

import faulthandler
import json
import os
import socket
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path


def address(name):
    host, port = os.environ[name].split(":")
    return {"host": host, "port": int(port)}


DIRECT, PROXY = address("DIRECT"), address("PROXY")


def run(*words, **options):
    # A check that then hangs shows where, before the test that runs it gives up.
    faulthandler.dump_traceback_later(80, exit=True)
    done = subprocess.run([str(word) for word in words], check=False, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def squall(*words):
    return run(os.environ["SQUALL"], *words)


def node(driver, place):
    return run("node", Path(__file__).with_name("clients.cjs"), driver, place["host"], place["port"])


@contextmanager
def fault(verb, proxy="db", **params):
    """Keeps a `db` fault on the proxy. Afterwards, the dictionary that it gives holds the effect."""
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in params.items()]
    made = squall("create", "db", verb, "--proxy", proxy, "--timeout", "60s", *flags).strip()
    effect = {}
    try:
        yield effect
    finally:
        squall("destroy", made)
        effect.update(json.loads(squall("status", made, "--output", "json"))["effect"])


@contextmanager
def free_proxy():
    """Gives the name and the address of another proxy, which has learnt nothing yet."""
    with socket.create_server((PROXY["host"], 0)) as taken:
        place = {**PROXY, "port": taken.getsockname()[1]}
    listen = "{host}:{port}".format(**place)
    squall("prepare", "proxy", "--name", "other", "--listen", listen, "--upstream", os.environ["DIRECT"])
    try:
        yield "other", place
    finally:
        squall("revoke", "other")


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.01)


def raised(action):
    try:
        action()
    except Exception as error:  # noqa: BLE001
        return error
    raise AssertionError("nothing was raised")
