"""MariaDB through the proxy, compared with the server itself."""

import socket
import ssl
import struct
import threading
import unittest
from pathlib import Path

import pymysql
from pymysql.constants import CLIENT, COMMAND
from rig import DIRECT, PROXY, fault, node, raised, run, wait_until

ANY_CERTIFICATE = ssl.create_default_context()
ANY_CERTIFICATE.check_hostname, ANY_CERTIFICATE.verify_mode = False, ssl.CERT_NONE
INSERT, UPDATE = "insert into t values (3, 0)", "update t set n = n + 1 where id = 1"


def connect(place, user="test", **options):
    flags = CLIENT.MULTI_STATEMENTS
    return pymysql.connect(
        **place, user=user, password="secret", database="test", autocommit=True, client_flag=flags, **options
    )


def ask(session, sql):
    with session.cursor() as cursor:
        cursor.execute(sql)
        results = [cursor.fetchall()]
        while cursor.nextset():
            results.append(cursor.fetchall())
    return results


def aftermath(session, sql):
    """The error that `sql` raises, and what is then left of the transaction, which is rolled back."""
    error = raised(lambda: ask(session, sql))
    return [type(error), error.args, ask(session, "select @@in_transaction, count(*) from t; rollback")]


def with_pymysql(place, **options):
    Path("rows.txt").write_text(f"7\t{'x' * 1000}\n" * 6000)
    with connect(place, local_infile=True, **options) as session:
        seen = ask(session, "select 1, null; do 1; select seq from seq_1_to_600")
        seen += ask(session, "create or replace procedure two() begin select 1; select 2; end") + ask(
            session, "call two()"
        )
        ask(
            session,
            "create temporary table own (n int) engine myisam; load data local infile 'rows.txt' into table own",
        )
        for size in 0xFFFFFF - 10, 0xFFFFFF - 4, 20_000_000:
            seen.append(len(ask(session, f"select '{'x' * size}'")[0][0][0]))
        session.ping(reconnect=False)
        return seen + ask(session, "select count(*) from own") + aftermath(session, "select * from nowhere")


def with_own_client(place, *flags):
    sql = "select seq from seq_1_to_50; show warnings"
    return run(
        "mariadb",
        "--no-defaults",
        "-h",
        place["host"],
        "-P",
        place["port"],
        "-utest",
        "-psecret",
        *flags,
        "test",
        "-e",
        sql,
    )


class Case(unittest.TestCase):
    def setUp(self):
        self.admin = self.open(DIRECT, user="admin")
        ask(self.admin, "create or replace table t (id int, n int, key (id)); insert into t values (1, 0), (2, 0)")

    def open(self, place, *statements, **options):
        session = connect(place, **options)
        self.addCleanup(lambda: session.open and session.close())
        for statement in statements:
            ask(session, statement)
        return session

    def value(self, sql):
        return ask(self.admin, sql)[0][0][0]

    def rows(self):
        return self.value("select count(*) from t")

    def assert_true(self, error, real):
        for options in {}, {"ssl": ANY_CERTIFICATE}:
            session = self.open(PROXY, "begin", INSERT, **options)
            with fault("error", error=error, match_statement="update*") as effect:
                self.assertEqual(aftermath(session, UPDATE), real)
            self.assertEqual(effect["touched"], 1)


class Checks(Case):
    def test_each_driver_gets_what_it_gets_alone(self):
        secured = lambda place: with_pymysql(place, ssl=ANY_CERTIFICATE)
        for client in with_pymysql, secured, with_own_client, lambda place: node("mysql2", place):
            alone = client(DIRECT)
            self.assertEqual(client(PROXY), alone)
            with fault("latency", delay="1ms") as effect:
                self.assertEqual(client(PROXY), alone)
            self.assertEqual(
                (effect["landed"], effect["detail"].split()[1]), (True, effect["detail"].split()[3]), effect
            )

    def test_a_compressed_session_is_passed_on(self):
        with fault("error", error="deadlock") as effect:
            self.assertEqual(with_own_client(PROXY, "--compress"), with_own_client(DIRECT))
        self.assertIn("because it is compressed", effect["detail"])

    def test_deadlock_rolls_the_transaction_back(self):
        other = self.open(DIRECT, "begin", UPDATE, "insert into t select seq, 0 from seq_100_to_200")
        victim = self.open(DIRECT, "begin", "update t set n = 1 where id = 2")
        waiter = threading.Thread(target=lambda: ask(other, "update t set n = 1 where id = 2; rollback"))
        waiter.start()
        wait_until(lambda: self.value("select count(*) from information_schema.processlist where info like 'update%'"))
        real = aftermath(victim, UPDATE)
        waiter.join()
        self.assert_true("deadlock", real)

    def test_read_only_fails_writes_alone(self):
        replica, proxied = self.open(DIRECT), self.open(PROXY)
        ask(self.admin, "set global read_only = 1")
        real = aftermath(replica, UPDATE)
        ask(self.admin, "set global read_only = 0")
        with fault("error", error="read-only"):
            self.assertEqual(aftermath(proxied, UPDATE), real)

    def test_timeout_keeps_the_transaction(self):
        slow = "set statement max_statement_time = 0.05 for select sum(seq % 7) from seq_1_to_100000000000"
        self.assert_true("timeout", aftermath(self.open(DIRECT, "begin", INSERT), slow))

    def test_out_of_memory(self):
        wide = "select seq from seq_1_to_99 order by repeat(seq, 900), repeat(seq, 901), repeat(seq, 902)"
        self.assert_true(
            "out-of-memory", aftermath(self.open(DIRECT, "set sort_buffer_size = 1024", "begin", INSERT), wide)
        )

    def test_too_many_connections(self):
        session, crowd = self.open(PROXY), []
        real = raised(lambda: [crowd.append(connect(DIRECT)) for _ in range(40)])
        for each in crowd:
            each.close()
        wait_until(lambda: self.value("select count(*) < 10 from information_schema.processlist"))
        with fault("error", error="too-many-connections") as effect:
            self.assertEqual(raised(lambda: connect(PROXY)).args, real.args)
            ask(session, "select 1")
        self.assertEqual(effect["touched"], 1)

    def test_a_failed_commit_commits_nothing(self):
        with fault("error", code=1180, match_statement="commit"):
            for earlier, sql in (("begin", INSERT), "commit"), ((), f"begin; {INSERT}; commit; select 1"):
                _, (code, _), left = aftermath(self.open(PROXY, *earlier), sql)
                self.assertEqual((code, left[0]), (1180, ((0, 2),)))

    def test_nothing_is_rolled_back_if_the_statement_is_never_reached(self):
        session = self.open(PROXY, "begin", INSERT)
        with fault("error", error="deadlock", match_statement="update*"):
            self.assertEqual(raised(lambda: ask(session, f"select * from nowhere; {UPDATE}")).args[0], 1146)
        ask(session, "commit")
        self.assertEqual(self.rows(), 3)

    def test_a_pipelined_commit_does_not_overtake_the_rollback_of_a_deadlock(self):
        session = self.open(PROXY, "begin", INSERT)
        queries = [b"\3" + sql.encode() for sql in (f"do 1; {UPDATE}", f"commit /* {'x' * 100_000} */")]
        with fault("error", error="deadlock", match_statement="update*"):
            session._write_bytes(b"".join(struct.pack("<I", len(query)) + query for query in queries))
            session._sock.shutdown(socket.SHUT_WR)
            session._next_seq_id = 1
            session._read_packet()
            self.assertEqual(raised(session._read_packet).args[0], 1213)
            session._next_seq_id = 1
            session._read_packet()
        self.assertEqual(self.rows(), 2)

    def test_a_prepared_statement_keeps_the_types_that_came_with_a_failed_execution(self):
        session = self.open(PROXY)
        session._execute_command(COMMAND.COM_STMT_PREPARE, "insert into t values (?, 0)")
        statement = session._read_packet().get_all_data()[1:5]
        session._read_packet(), session._read_packet()

        def execute(types, value):
            session._execute_command(
                COMMAND.COM_STMT_EXECUTE, statement + b"\0\1\0\0\0\0" + types + struct.pack("<i", value)
            )
            session._read_packet()

        with fault("error", error="deadlock", match_statement="INSERT INTO t *", times=1):
            self.assertEqual(raised(lambda: execute(b"\1\3\0", 70)).args[0], 1213)
            execute(b"\0", 71)
        self.assertEqual(self.value("select sum(id) from t"), 74)

    def test_a_lost_answer_leaves_the_work_done(self):
        for earlier, sql, added in (("begin", INSERT), "commit", 1), ((), INSERT, 1), (("begin",), INSERT, 0):
            session, before = self.open(PROXY, *earlier), self.rows()
            with fault("lost-response", match_statement=sql):
                error = raised(lambda: ask(session, sql))  # noqa: B023
            self.assertEqual((error.args[0], self.rows()), (2013, before + added))


class TheLast(Case):
    def test_shutdown(self):
        session = self.open(PROXY, "begin", INSERT)
        with fault("error", error="shutdown"):
            injected = raised(lambda: ask(session, UPDATE))
        self.assertIn(raised(lambda: ask(session, "select 1")).args[0], (2006, 2013))
        self.assertEqual(self.rows(), 2)

        def stop():
            wait_until(
                lambda: self.value("select count(*) from information_schema.processlist where info like 'select sum%'")
            )
            ask(self.admin, "shutdown")

        busy = self.open(DIRECT)
        threading.Thread(target=stop).start()
        real = raised(lambda: ask(busy, "select sum(seq % 7) from seq_1_to_100000000000"))
        # A server that is quick to stop closes the connection before it has sent its error.
        self.assertIn(real.args, (injected.args, (2013, "Lost connection to MySQL server during query")))
