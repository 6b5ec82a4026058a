"""PostgreSQL through the proxy, compared with the server itself."""

import asyncio
import os
import resource
import threading
import time
import unittest

import asyncpg
import psycopg
from rig import DIRECT, PROXY, fault, free_proxy, node, raised, run, wait_until

LOGIN = {"user": "test", "password": "secret"}
os.environ.update(PGUSER="test", PGPASSWORD="secret", PGDATABASE="postgres")


def connect(place, **options):
    return psycopg.connect(**{**place, **LOGIN, "dbname": "postgres", "autocommit": True, **options})


def simple(session, sql):
    return session.execute(sql, prepare=False)


def extended(session, sql):
    return session.execute(sql, prepare=False, binary=True)


def prepared(session, sql):
    return session.execute(sql, prepare=True)


def aftermath(session, action):
    """The error that `action` raises, and all that a client can then see of its session."""
    error = raised(action)
    seen = [type(error), error.diag.severity, error.sqlstate, error.diag.message_primary, session.closed]
    if not session.closed:
        seen.append(session.info.transaction_status)
        try:
            seen.append(session.execute("select 1").fetchall())
        except psycopg.Error as refusal:
            seen.append(refusal.sqlstate)
        seen.append(simple(session, "commit").statusmessage)
    return seen


def with_psycopg(place):
    with connect(place) as session, connect(place) as other:
        seen = [
            session.pgconn.ssl_in_use,
            [each.statusmessage for each in [simple(session, ""), simple(session, "select 1; select 2")]],
        ]
        session.execute("create temp table own (n int primary key, note text)")
        big = "x" * 5_000_000
        seen.append(session.execute("select %s || 'y'", [big]).fetchone()[0] == big + "y")
        seen.append(simple(session, f"select length('{big}')").fetchone())
        with session.cursor().copy("copy own from stdin") as copy:
            for n in range(20_000):
                copy.write_row((n, "row"))
        with session.cursor().copy("copy own to stdout") as copy:
            seen.append(sum(len(block) for block in copy))

        def pipelined():
            with session.pipeline():
                for n in -1, 1, -2:
                    session.execute("insert into own values (%s)", [n])

        seen += [
            raised(pipelined).sqlstate,
            [prepared(session, "select count(*) from own").fetchone() for _ in range(3)],
        ]
        with session.transaction(), session.cursor("named") as cursor:
            seen.append(cursor.execute("select n from own order by n").fetchmany(3))
        session.execute("listen news")
        other.execute("notify news, 'hello'")
        seen.append(next(session.notifies()).payload)

        def cancel():
            wait_until(lambda: other.execute("select 1 from pg_stat_activity where wait_event = 'PgSleep'").fetchone())
            session.cancel()

        threading.Thread(target=cancel).start()
        return seen + aftermath(session, lambda: session.execute("select pg_sleep(600)"))


async def with_asyncpg(place):
    session = await asyncpg.connect(**place, **LOGIN, database="postgres")
    await session.execute("create temp table own (n int primary key)")
    await session.executemany("insert into own values ($1)", [(n,) for n in range(5000)])
    seen = [await session.copy_records_to_table("own", records=[(-n,) for n in range(1, 99)])]
    async with session.transaction():
        seen.append(
            [row[0] async for row in session.cursor("select n from own where n < $1 order by n", 9, prefetch=7)]
        )
    try:
        await session.executemany("insert into own values ($1)", [(9001,), (1,), (9002,)])
    except asyncpg.UniqueViolationError as error:
        seen.append(str(error))
    seen.append(await session.fetchval("select count(*) from own"))
    await session.close()
    return seen


class Case(unittest.TestCase):
    def setUp(self):
        self.admin = self.open(DIRECT)
        self.admin.execute("drop table if exists t; create table t as select 1 as id, 0 as n union select 2, 0")

    def open(self, place, *statements, **options):
        session = connect(place, **options)
        self.addCleanup(session.close)
        for statement in statements:
            simple(session, statement)
        return session

    def rows(self):
        return self.admin.execute("select count(*) from t").fetchone()[0]


class Unarmed(Case):
    def test_each_driver_gets_what_it_gets_alone(self):
        for client in with_psycopg, lambda place: asyncio.run(with_asyncpg(place)), lambda place: node("pg", place):
            alone = client(DIRECT)
            self.assertEqual(client(PROXY), alone)
            # The proxy is still in step with the session after all that if a fault then finds each statement.
            with fault("latency", delay="1ms") as effect:
                self.assertEqual(client(PROXY), alone)
            self.assertTrue(effect["landed"], effect)

    def test_pgbench_leaves_the_same_balances(self):
        def balances(place, mode):
            at = ["-h", place["host"], "-p", place["port"]]
            run("pgbench", *at, "-i", "-q")
            run("pgbench", *at, "-M", mode, "-c", 4, "-t", 50, "--random-seed", 1)
            return self.admin.execute("select count(*), sum(delta * aid) from pgbench_history").fetchone()

        alone = balances(DIRECT, "simple")
        self.assertEqual([balances(PROXY, mode) for mode in ("simple", "extended", "prepared")], [alone] * 3)

    def test_a_session_that_cannot_be_read_is_passed_on_from_its_second_attempt(self):
        self.admin.execute("create user strict password 'secret'")
        verifying = {"sslmode": "verify-ca", "sslrootcert": "pg.crt"}
        for options, reason in (
            (verifying, "refused Squall's certificate"),
            ({"user": "strict", "sslmode": "require"}, "only with TLS"),
        ):
            with free_proxy() as (name, place):
                raised(lambda place=place, options=options: connect(place, **options))
                with fault("latency", proxy=name, delay="1ms") as effect:
                    self.open(place, "select 1", **options)
            self.assertEqual((effect["landed"], reason in effect["detail"]), (False, True), effect)


class Errors(Case):
    UPDATE = "update t set n = n + 1 where id = 1"
    BEGIN = ("begin", "insert into t values (3, 0)")

    def assert_true(self, error, real, sql=UPDATE):
        """Checks that the injected error leaves all as the real one did, in each way of sending a statement."""
        self.assertEqual(self.rows(), 2)
        for send in simple, extended, prepared:
            session = self.open(PROXY, *self.BEGIN)
            with fault("error", error=error, match_statement=sql.split()[0], times=1) as effect:
                self.assertEqual(aftermath(session, lambda: send(session, sql)), real, send)  # noqa: B023
            self.assertEqual((effect["touched"], self.rows()), (1, 2))

    def test_deadlock(self):
        victim = self.open(DIRECT, *self.BEGIN, "update t set n = 1 where id = 2")
        other = self.open(DIRECT, "set deadlock_timeout = '1h'", "begin", self.UPDATE)
        waiter = threading.Thread(target=lambda: simple(other, "update t set n = 1 where id = 2; rollback"))
        waiter.start()
        wait_until(lambda: self.admin.execute("select 1 from pg_locks where not granted").fetchone())
        real = aftermath(victim, lambda: victim.execute(self.UPDATE))
        waiter.join()
        self.assert_true("deadlock", real)

    def test_serialization(self):
        session = self.open(DIRECT, "begin isolation level repeatable read", self.BEGIN[1])
        self.admin.execute(self.UPDATE)
        self.assert_true("serialization", aftermath(session, lambda: session.execute(self.UPDATE)))

    def test_a_failed_commit_commits_nothing(self):
        begin = ("begin isolation level serializable", "select * from t")
        session, other = self.open(DIRECT, *begin, self.BEGIN[1]), self.open(DIRECT, *begin, self.UPDATE)
        other.execute("commit")
        self.assert_true("serialization", aftermath(session, lambda: session.execute("commit")), "commit")

    def test_read_only_fails_writes_alone(self):
        session = self.open(DIRECT, *self.BEGIN, "set transaction read only")
        self.assert_true("read-only", aftermath(session, lambda: session.execute(self.UPDATE)))
        replica, proxied = self.open(DIRECT, "set default_transaction_read_only = on"), self.open(PROXY)
        with fault("error", error="read-only"):
            simple(proxied, "begin; select * from t; commit")
            for sql in "delete from t", "create table u ()", "select * from t for update", "truncate t":
                self.assertEqual(*[aftermath(each, lambda: each.execute(sql)) for each in (proxied, replica)])  # noqa: B023

    def test_timeout(self):
        session = self.open(DIRECT, *self.BEGIN, "set local statement_timeout = 100")
        self.assert_true("timeout", aftermath(session, lambda: session.execute("select pg_sleep(600)")))

    def test_shutdown(self):
        session = self.open(DIRECT, *self.BEGIN)
        self.assert_true(
            "shutdown", aftermath(session, lambda: session.execute("select pg_terminate_backend(pg_backend_pid())"))
        )

    def test_out_of_memory(self):
        session = self.open(DIRECT, *self.BEGIN)
        limit = f"import resource; resource.prlimit({session.info.backend_pid}, {resource.RLIMIT_AS}, (900 << 20,) * 2)"
        run("/usr/bin/python3", "-c", limit, user=os.stat("db").st_uid, group=os.stat("db").st_gid)
        self.assert_true("out-of-memory", aftermath(session, lambda: session.execute("select repeat('x', 1000000000)")))

    def test_too_many_connections(self):
        def refusal(action):
            return str(raised(action)).split("FATAL:")[-1]

        session, crowd = self.open(PROXY), []
        real = refusal(lambda: [crowd.append(connect(DIRECT)) for _ in range(40)])
        for each in crowd:
            each.close()
        wait_until(lambda: self.admin.execute("select count(*) < 15 from pg_stat_activity").fetchone()[0])
        with fault("error", error="too-many-connections"):
            self.assertEqual(refusal(lambda: connect(PROXY)), real)
            session.execute("select 1")

    def test_a_raw_code(self):
        with fault("error", code="23505"):
            self.assertIsInstance(raised(lambda: self.open(PROXY, "select 1")), psycopg.errors.UniqueViolation)

    def test_one_statement_of_several_takes_the_others_with_it(self):
        session = self.open(PROXY)

        def pipelined():
            with session.pipeline():
                for sql in self.BEGIN[1], self.UPDATE, self.BEGIN[1]:
                    session.execute(sql)

        with fault("error", error="deadlock", match_statement="UPDATE t SET*"):
            self.assertEqual(
                raised(lambda: simple(session, f"{self.BEGIN[1]}; {self.UPDATE}; select 1")).sqlstate, "40P01"
            )
            self.assertEqual(raised(pipelined).sqlstate, "40P01")
            simple(session, f"prepare bump as {self.UPDATE}")
            self.assertEqual(raised(lambda: simple(session, "execute bump")).sqlstate, "40P01")
        with fault("error", error="serialization", match_statement="commit"):
            self.assertEqual(raised(lambda: simple(session, f"begin; {self.BEGIN[1]}; end")).sqlstate, "40001")
        self.assertEqual((self.rows(), session.info.transaction_status), (2, 0))

    def test_the_second_call_of_a_statement_that_was_prepared_before_the_fault(self):
        async def outcomes():
            session = await asyncpg.connect(**PROXY, **LOGIN, database="postgres")
            await session.copy_records_to_table("t", records=[(8, 0)])
            insert = await session.prepare("insert into t values ($1, 0) returning id")
            with fault("error", error="deadlock", match_writes=True, skip=1, times=1):
                seen = [(await asyncio.gather(insert.fetchval(n), return_exceptions=True))[0] for n in (5, 6, 7)]
            await session.close()
            return [getattr(each, "sqlstate", each) for each in seen]

        self.assertEqual((asyncio.run(outcomes()), self.rows()), ([5, "40P01", 7], 5))


class Answers(Case):
    def test_a_lost_answer_leaves_the_work_done(self):
        insert = "insert into t values (3, 0)"
        for send in simple, extended, prepared:
            for earlier, sql, added in [(("begin", insert), "commit", 1), ((), insert, 1), (("begin",), insert, 0)]:
                session, before = self.open(PROXY, *earlier), self.rows()
                with fault("lost-response", match_statement=sql):
                    error = raised(lambda: send(session, sql))  # noqa: B023
                self.assertEqual(
                    (type(error), session.closed, self.rows()), (psycopg.OperationalError, True, before + added)
                )

    def test_only_the_matching_answer_waits_and_its_work_is_done_meanwhile(self):
        session = self.open(PROXY)
        with fault("latency", delay="1h", match_writes=True):
            session.execute("select 1")
            waiter = threading.Thread(target=lambda: session.execute("insert into t values (%s, 0)", [3]))
            waiter.start()
            wait_until(lambda: self.rows() == 3)
            self.assertTrue(waiter.is_alive())
        waiter.join()
        began = time.monotonic()
        with fault("latency", delay="300ms") as effect:
            session.execute("select 1")
        self.assertTrue(time.monotonic() - began >= 0.3 and effect["measured"] >= 300, effect)
