apiVersion: squall/v1
metadata:
  name: checkout-survives-slow-payments

# The shop calls payments through this proxy, which is where the fault acts.
proxies:
  - {name: payments, listen: "127.0.0.1:18081", upstream: "127.0.0.1:18082"}

services:
  - name: payments
    command: exec "$SQUALL_BIN" demo payments --listen 127.0.0.1:18082
    ready: http://127.0.0.1:18082/healthz
  - name: shop
    command: exec "$SQUALL_BIN" demo shop --listen 127.0.0.1:18080 --payments 127.0.0.1:18081 --build resilient
    ready: http://127.0.0.1:18080/healthz

baseline: 2s
recover: 2s

faults:
  - name: slow
    kind: http.latency
    duration: 4s
    params:
      proxy: payments
      delay: 1s
      jitter: 200ms
      match: {method: POST, path: /charge*}

probes:
  - name: checkout
    url: http://127.0.0.1:18080/checkout
    interval: 50ms
    expect:
      json: {path: $.order, equals: accepted}

hypotheses:
  - error_rate < 5%
  - checkout.p95 < +500ms # over the baseline
  - {name: heals, metric: recovery, operator: "<=", value: 1s}

abort:
  - error_rate > 50%
