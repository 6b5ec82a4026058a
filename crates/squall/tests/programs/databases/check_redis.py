"""Redis through the proxy, compared with the server itself."""

import socket
import threading
import time
import unittest

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry
from rig import DIRECT, PROXY, fault, free_proxy, node, raised, run, wait_until

READS, WRITES = "return redis.call('get', 'a')", "return redis.call('set', 'a', 1)"


def connect(place, protocol=2):
    return redis.Redis(**place, protocol=protocol, retry=Retry(NoBackoff(), 0), socket_timeout=60)


def talk(place, *lines):
    """Sends the commands in one piece, and gives the lines that come back."""
    with socket.create_connection((place["host"], place["port"])) as link:
        encode = lambda words: f"*{len(words)}\r\n" + "".join(f"${len(word)}\r\n{word}\r\n" for word in words)
        link.sendall("".join(encode(line.split("|")) for line in (*lines, "QUIT")).encode())
        return link.makefile().read().splitlines()


def with_redis_py(place, protocol):
    client, big = connect(place, protocol), b"x" * 9_000_000
    seen = [
        client.flushall(),
        client.set("big", big),
        client.get("big") == big,
        client.mset({n: n for n in range(9000)}),
    ]
    many = client.pipeline(transaction=False)
    for n in range(20_000):
        many.get(n)
    seen.append(sum(int(value or 0) for value in many.execute()))
    seen.append(
        client.pipeline().incr("n").hset("h", "k", 1.5).hgetall("h").zadd("z", {"a": 1}).zscore("z", "a").execute()
    )
    seen += [
        client.eval("return {1, {2, false}}", 0),
        str(raised(lambda: client.lpush("n", 1))),
        client.blpop("none", 0.01),
    ]
    listener = client.pubsub()
    listener.subscribe("a", "b")
    listener.psubscribe("c*")
    seen += [listener.get_message(timeout=60) for _ in range(3)]
    seen += [client.publish("a", "one"), client.publish("cat", "two"), listener.ping()]
    listener.unsubscribe()
    return seen + [listener.get_message(timeout=60)["type"] for _ in range(5)]


class Checks(unittest.TestCase):
    def setUp(self):
        self.admin = connect(DIRECT)
        self.admin.flushall()

    def test_each_driver_gets_what_it_gets_alone(self):
        for client in lambda at: with_redis_py(at, 2), lambda at: with_redis_py(at, 3), lambda at: node("ioredis", at):
            alone = client(DIRECT)
            self.assertEqual(client(PROXY), alone)
            with fault("latency", delay="1ms") as effect:
                self.assertEqual(client(PROXY), alone)
            self.assertTrue(effect["landed"], effect)

    def test_redis_benchmark_leaves_the_same_data(self):
        def data(place):
            self.admin.flushall()
            run("redis-benchmark", "-h", place["host"], "-p", place["port"], "-n", 1600, "-c", 1, "-P", 16, "-q")
            return self.admin.execute_command("debug", "digest"), self.admin.dbsize()

        self.assertEqual(data(PROXY), data(DIRECT))

    SESSION = (
        "GET|a",
        "SET|a|1",
        "DEL|b",
        "MULTI",
        "GET|a",
        "INCR|a",
        "EXEC",
        "GET|a",
        f"EVAL|{READS}|0",
        f"EVAL|{WRITES}|0",
        "GET|a",
    )

    def assert_true(self, error, real, session=SESSION):
        # A real server also says where in a script the error arose.
        cut = lambda lines: [line.split(" script: ")[0] for line in lines]
        with fault("error", error=error):
            self.assertEqual(cut(talk(PROXY, *session)), cut(real))
        self.assertFalse(self.admin.exists("a"))

    def test_read_only(self):
        with socket.socket() as nobody:
            nobody.bind((DIRECT["host"], 0))
            self.admin.replicaof(*nobody.getsockname())
            real = talk(DIRECT, *self.SESSION)
            self.admin.replicaof("no", "one")
        self.assert_true("read-only", real)

    def test_out_of_memory(self):
        self.admin.config_set("maxmemory", 1)
        real = talk(DIRECT, *self.SESSION)
        self.admin.config_set("maxmemory", 0)
        self.assert_true("out-of-memory", real)

    def test_loading(self):
        self.admin.mset({n: "x" * 9 for n in range(20_000)})
        self.admin.config_set("key-load-delay", 5000, "loading-process-events-interval-bytes", 1024)
        reload = threading.Thread(target=lambda: connect(DIRECT).execute_command("debug", "reload"))
        reload.start()
        wait_until(lambda: self.admin.info("persistence")["loading"])
        session = ("PING", "ECHO|a", *self.SESSION)
        real = talk(DIRECT, *session)
        self.admin.config_set("key-load-delay", 0)
        reload.join()
        self.assert_true("loading", real, session)

    def test_too_many_connections(self):
        self.admin.config_set("maxclients", 1)
        with socket.create_connection((DIRECT["host"], DIRECT["port"])) as link:
            real = link.makefile().read().splitlines()
        self.admin.config_set("maxclients", 1000)
        with fault("error", error="too-many-connections"):
            self.assertEqual(talk(PROXY, "PING"), real)
            with socket.create_connection((PROXY["host"], PROXY["port"])) as link:
                link.sendall(b"PING\r\nINCR n\r\n")
                link.shutdown(socket.SHUT_WR)
                link.makefile().read()
        self.assertEqual(talk(PROXY, "GET|n"), ["$-1", "+OK"])

    def test_a_stray_client_does_not_settle_the_protocol(self):
        with free_proxy() as (_, place):
            for _ in range(2):
                with socket.create_connection((place["host"], place["port"])) as link:
                    link.sendall(b"hello\r\n\r\n")
                    link.recv(99)
                self.assertEqual(talk(place, "PING"), ["+PONG", "+OK"])

    def test_shutdown_closes_after_the_earlier_answers(self):
        with fault("error", error="shutdown", match_statement="incr"):
            self.assertEqual(talk(PROXY, "SET|b|1", "INCR|a", "SET|c|1"), ["+OK"])
        self.assertEqual(self.admin.keys(), [b"b"])

    def test_a_failed_exec_carries_out_nothing(self):
        with fault("error", code="BUSY", match_statement="exec"):
            lines = talk(PROXY, "MULTI", "SET|a|1", "EXEC", "GET|a")
        self.assertEqual(lines[2:4], ["-EXECABORT Transaction discarded because of: BUSY squall injected error", "$-1"])

    def test_a_fault_finds_its_command_among_the_messages_of_a_subscriber(self):
        for hello in "HELLO|2", "HELLO|3":
            with fault("error", code="BUSY", match_statement="get Key:*"):
                lines = talk(
                    PROXY, hello, "SUBSCRIBE|a|b", "PING", "UNSUBSCRIBE", "GET|other", "GET|key:1", "ECHO|last"
                )
            self.assertEqual(lines[-4:], ["-BUSY squall injected error", "$4", "last", "+OK"])

    def test_a_lost_answer_leaves_the_work_done(self):
        client = connect(PROXY)
        self.admin.rpush("jobs", "one")
        with fault("lost-response", match_writes=True):
            client.get("a")
            for action in lambda: client.incr("a"), client.pipeline().incr("a").execute, lambda: client.brpop("jobs"):
                self.assertIsInstance(raised(action), redis.ConnectionError)
        self.assertEqual((self.admin.get("a"), self.admin.llen("jobs")), (b"2", 0))

    def test_the_delays_of_a_pipeline_do_not_add_up(self):
        began = time.monotonic()
        with fault("latency", delay="500ms", match_statement="incr") as effect:
            self.assertEqual(talk(PROXY, *["INCR|a"] * 1000)[999], ":1000")
        self.assertEqual((time.monotonic() - began >= 0.5, effect["touched"]), (True, 1000))
