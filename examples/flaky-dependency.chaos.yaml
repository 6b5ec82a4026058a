# Two faults in a row on one proxy: first some errors, then no answer at all.
#
#   squall run examples/flaky-dependency.chaos.yaml --set errors.percent=80
apiVersion: squall/v1
metadata:
  name: checkout-survives-flaky-payments

proxies:
  - {name: payments, listen: "127.0.0.1:18084", upstream: "127.0.0.1:18085"}

services:
  - name: payments
    command: exec "$SQUALL_BIN" demo payments --listen 127.0.0.1:18085
    ready: 127.0.0.1:18085
  - name: shop
    command: exec "$SQUALL_BIN" demo shop --listen 127.0.0.1:18083 --payments 127.0.0.1:18084 --build ${env:SHOP_BUILD:-resilient}
    ready: 127.0.0.1:18083

steadyState:
  - {name: up, url: "http://127.0.0.1:18083/healthz", expect: {status: 2xx}}

baseline: 2s
recover: 2s

faults:
  - name: errors
    kind: http.status-inject
    duration: 3s
    params: {proxy: payments, code: 503, percent: 40}
  - name: silence
    kind: http.timeout
    start: 3s
    duration: 3s
    params: {proxy: payments, hold: 10s}

probes:
  - {name: checkout, url: "http://127.0.0.1:18083/checkout", interval: 50ms, timeout: 1s}
  - {name: port, type: tcp, address: "127.0.0.1:18083"}
  - {name: still-up, mode: EOT, url: "http://127.0.0.1:18083/healthz"}

hypotheses:
  - availability >= 99%
  - checkout.p99 < 800ms
  - recovery < 1s
