# A service that retries after a lost COMMIT charges twice. With FIXED=1 it holds.
# It needs psycopg, psql, and a PostgreSQL that the usual PG* variables lead to.
apiVersion: squall/v1
metadata: {name: double-charge}
proxies:
  - {name: db, upstream: "${env:PGHOST:-127.0.0.1}:${env:PGPORT:-5432}", protocol: postgres}
services:
  - name: shop
    command: ${env:PYTHON:-python3} -B charges.py
    env: {LISTEN: "${env:LISTEN:-127.0.0.1:18080}", PGHOST: "${env:PGHOST:-127.0.0.1}"}
    ready: ${env:LISTEN:-127.0.0.1:18080}
faults:
  - {name: lost-commit, kind: db.lost-response, duration: 3s, params: {proxy: db, match: {statement: COMMIT}, times: 3}}
probes:
  - name: order
    url: http://${env:LISTEN:-127.0.0.1:18080}/
    method: POST
    body: ${sample:id}
    interval: 200ms
    timeout: 10s
    readBack:
      command: psql -h ${env:PGHOST:-127.0.0.1} -XAtc 'TABLE example_charges UNION ALL TABLE example_unique_charges'
      within: 1s
baseline: 1s
recover: 2s
