"""Reserves an item. PostgreSQL ends one side of a deadlock, and expects it to try again."""

import psycopg
from web import IS_FIXED, serve


def reserve(item: str) -> None:
    for attempts_left in reversed(range(10 if IS_FIXED else 1)):
        try:
            with psycopg.connect() as connection:
                connection.execute("UPDATE example_stock SET reserved = reserved + 1 WHERE item = %s", [item])
            return
        except psycopg.errors.DeadlockDetected:
            if not attempts_left:
                raise


with psycopg.connect() as setup:
    setup.execute("CREATE TABLE IF NOT EXISTS example_stock AS SELECT 'book' AS item, 0 AS reserved")
serve(reserve)
