apiVersion: squall/v1
metadata:
  name: each-order-is-charged-once

# The shop calls payments through this proxy, which is where the fault acts.
proxies:
  - {name: payments, listen: "127.0.0.1:18081", upstream: "127.0.0.1:18082"}

services:
  - name: payments
    command: exec "$SQUALL_BIN" demo payments --listen 127.0.0.1:18082
    ready: http://127.0.0.1:18082/healthz
  - name: shop
    command: exec "$SQUALL_BIN" demo shop --listen 127.0.0.1:18080 --payments 127.0.0.1:18081 --build idempotent
    ready: http://127.0.0.1:18080/healthz

baseline: 1s
recover: 1s

# Payments takes the money, and its answer never reaches the shop.
faults:
  - name: lost-answer
    kind: http.lost-response
    duration: 3s
    params:
      proxy: payments
      percent: 40
      match: {method: POST, path: /charge*}

# Each sample places an order with an id of its own. After recovery, Squall looks for each id among the charges.
probes:
  - name: checkout
    url: http://127.0.0.1:18080/checkout?order=${sample:id}
    method: POST
    interval: 50ms
    readBack:
      url: http://127.0.0.1:18082/charges
      json: $[*].order
      within: 1s

hypotheses:
  - checkout.lost < 1
  - checkout.duplicated < 1
