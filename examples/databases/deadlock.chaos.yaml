# A service that does not retry after a deadlock fails its request. With FIXED=1 it holds.
# It needs psycopg, and a PostgreSQL that the usual PG* variables lead to.
apiVersion: squall/v1
metadata: {name: deadlock}
proxies:
  - {name: db, upstream: "${env:PGHOST:-127.0.0.1}:${env:PGPORT:-5432}", protocol: postgres}
services:
  - name: stock
    command: ${env:PYTHON:-python3} -B stock.py
    env: {LISTEN: "${env:LISTEN:-127.0.0.1:18080}", PGHOST: "${env:PGHOST:-127.0.0.1}"}
    ready: ${env:LISTEN:-127.0.0.1:18080}
faults:
  - {name: deadlock, kind: db.error, duration: 3s, params: {proxy: db, error: deadlock, match: {writes: true}, times: 3}}
probes:
  - name: reserve
    url: http://${env:LISTEN:-127.0.0.1:18080}/
    method: POST
    body: book
    interval: 200ms
    timeout: 10s
hypotheses: [reserve.error_rate <= 0%]
baseline: 1s
recover: 2s
