apiVersion: squall/v1
metadata: {name: what-takes-the-shop-down}
# There are no faults, so `squall explore` makes its own for each proxy.
proxies:
  - {name: payments, listen: "127.0.0.1:18081", upstream: "127.0.0.1:18082"}
  - {name: cache, listen: "127.0.0.1:18083", upstream: "127.0.0.1:18082"}
  - {name: database, listen: "127.0.0.1:18084", upstream: "127.0.0.1:18082"}
  - {name: mail, listen: "127.0.0.1:18085", upstream: "127.0.0.1:18082"}
services:
  - name: backends
    command: exec "$SQUALL_BIN" demo payments --listen 127.0.0.1:18082
    ready: http://127.0.0.1:18082/healthz
  - name: shop
    command: >-
      exec "$SQUALL_BIN" demo shop --listen 127.0.0.1:18080 --payments 127.0.0.1:18081 --build impatient
      --prices 127.0.0.1:18083,127.0.0.1:18084
    ready: http://127.0.0.1:18080/healthz
baseline: 200ms
probes:
  - {name: checkout, url: "http://127.0.0.1:18080/checkout", interval: 40ms}
hypotheses:
  - error_rate < 20%
