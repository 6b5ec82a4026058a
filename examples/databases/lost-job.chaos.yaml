# A Celery task that meets a read-only Redis, as during a failover, is lost. With FIXED=1 it is retried, and the run holds.
# It needs Celery, redis-cli and a Redis.
apiVersion: squall/v1
metadata: {name: lost-job}
proxies:
  - {name: redis, upstream: "${env:REDIS:-127.0.0.1:6379}", protocol: redis}
services:
  - name: shop
    command: ${env:PYTHON:-python3} -B jobs.py
    env: {LISTEN: "${env:LISTEN:-127.0.0.1:18080}", REDIS: "${env:REDIS:-127.0.0.1:6379}"}
    ready: ${env:LISTEN:-127.0.0.1:18080}
  - name: worker
    command: ${env:PYTHON:-python3} -B -m celery -A jobs worker --pool solo --loglevel info --without-mingle
    env: {REDIS: "${env:REDIS:-127.0.0.1:6379}"}
    ready: {log: ' ready\.'}
faults:
  - {name: read-only, kind: db.error, duration: 3s, params: {proxy: redis, error: read-only, match: {statement: "RPUSH example:*"}}}
probes:
  - name: order
    url: http://${env:LISTEN:-127.0.0.1:18080}/
    method: POST
    body: ${sample:id}
    interval: 200ms
    timeout: 10s
    readBack:
      command: redis-cli -u redis://${env:REDIS:-127.0.0.1:6379} LRANGE example:shipped 0 -1
      within: 5s
baseline: 2s
recover: 2s
