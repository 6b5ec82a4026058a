#!/bin/sh
# Starts PostgreSQL with the shop's table, as a user other than root.
set -eu
PATH=$(echo /usr/lib/postgresql/*/bin):$PATH
if [ ! -d /tmp/data ]; then
  initdb --pgdata /tmp/data --username postgres --auth trust --no-sync --locale C >/dev/null
  echo 'host all all all trust' >>/tmp/data/pg_hba.conf
  echo 'CREATE TABLE orders (ref text)' | postgres --single -D /tmp/data postgres >/dev/null
fi
exec postgres -D /tmp/data -h '*' -k /tmp -c fsync=off
