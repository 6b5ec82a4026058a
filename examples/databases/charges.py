"""Stores a charge, and tries again if the connection breaks. A lost COMMIT makes it charge twice."""

import psycopg
from web import IS_FIXED, serve

TABLE = "example_unique_charges" if IS_FIXED else "example_charges"


def charge(order: str) -> None:
    # The fix is a key that makes the second attempt do nothing.
    insert = f"INSERT INTO {TABLE} VALUES (%s)" + (" ON CONFLICT DO NOTHING" if IS_FIXED else "")
    for attempts_left in reversed(range(10)):
        try:
            with psycopg.connect() as connection:
                connection.execute(insert, [order])
            return
        except psycopg.OperationalError:
            if not attempts_left:
                raise


with psycopg.connect() as setup:
    setup.execute("CREATE TABLE IF NOT EXISTS example_charges (ref text)")
    setup.execute("CREATE TABLE IF NOT EXISTS example_unique_charges (ref text PRIMARY KEY)")
serve(charge)
