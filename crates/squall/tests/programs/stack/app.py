"""A shop that counts visits in Redis, which it can do without, and stores orders in PostgreSQL.

It keeps its connections open, and tries a failed order again, so a lost COMMIT makes it store one twice.
"""

import os
import queue
import socket
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import psycopg
import redis

CACHE = redis.Redis(os.environ.get("CACHE", "redis"), socket_timeout=0.2, socket_connect_timeout=0.2)
DATABASE = f"host={os.environ.get('DATABASE', 'postgres')} user=postgres"
IDLE = queue.LifoQueue()


def execute(statement, *values):
    try:
        connection = IDLE.get_nowait()
    except queue.Empty:
        connection = psycopg.connect(DATABASE)
    try:
        row = connection.execute(statement, values).fetchone()
        connection.commit()
    except psycopg.Error:
        connection.close()
        raise
    IDLE.put(connection)
    return row[0]


def order():
    try:
        CACHE.incr("visits")
    except redis.RedisError:
        pass
    ref = str(uuid.uuid4())
    try:
        return execute("INSERT INTO orders VALUES (%s) RETURNING ref", ref)
    except psycopg.OperationalError:
        return execute("INSERT INTO orders VALUES (%s) RETURNING ref", ref)


def doubles():
    return execute("SELECT count(*) - count(DISTINCT ref) FROM orders")


PAGES = {"/order": order, "/doubles": doubles, "/": socket.gethostname}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        try:
            status, body = 200, str(PAGES[self.path]())
        except psycopg.Error as error:
            status, body = 500, repr(error)
        self.send_response(status)
        self.end_headers()
        self.wfile.write(body.encode())

    def log_request(self, code="-", size="-"):
        pass


ThreadingHTTPServer(("", 8080), Handler).serve_forever()
