apiVersion: squall/v1
metadata: {name: how-slow-may-payments-be}
proxies:
  - {name: payments, listen: "127.0.0.1:18081", upstream: "127.0.0.1:18082"}
services:
  - name: payments
    command: exec "$SQUALL_BIN" demo payments --listen 127.0.0.1:18082
    ready: http://127.0.0.1:18082/healthz
  - name: shop
    command: exec "$SQUALL_BIN" demo shop --listen 127.0.0.1:18080 --payments 127.0.0.1:18081 --build impatient
    ready: http://127.0.0.1:18080/healthz
baseline: 200ms
faults:
  - {name: slow, kind: http.latency, duration: 1s, params: {proxy: payments, delay: 100ms}}
probes:
  - {name: checkout, url: "http://127.0.0.1:18080/checkout", interval: 40ms}
hypotheses:
  - error_rate < 20%
