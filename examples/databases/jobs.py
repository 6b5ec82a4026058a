"""Accepts an order, and has a Celery worker ship it. Celery drops a task that raises, unless it is told to retry."""

import os
from importlib import import_module

import redis
from web import IS_FIXED, serve

URL = f"redis://{os.environ['REDIS']}"
# Celery has no type annotations.
app = import_module("celery").Celery("jobs", broker=URL)
store = redis.Redis.from_url(URL)


def ship(order: str) -> None:
    store.rpush("example:shipped", order)


retry = {"autoretry_for": [redis.ReadOnlyError], "default_retry_delay": 1, "max_retries": 100} if IS_FIXED else {}
task = app.task(name="ship", **retry)(ship)

if __name__ == "__main__":
    serve(task.delay)
