# When the answer to a charge is lost, does the retry charge the customer twice?
#
# The payments service takes the money, and its answer never arrives. The shop cannot tell that from
# a charge that failed, so it tries again. Only an idempotency key makes that safe.
#
# Start your shop with 127.0.0.1:19001 as its payments service, or add it under `services`.
# Every sample places an order, so use a stub or a test account with an empty ledger.
apiVersion: squall/v1
metadata:
  name: double-charge

proxies:
  - {name: payments, listen: "127.0.0.1:19001", upstream: "127.0.0.1:9000", calledFromOutside: true}

baseline: 3s
recover: 3s

faults:
  - name: lost
    kind: http.lost-response
    duration: 10s
    params:
      proxy: payments
      percent: 20
      match: {method: POST, path: /charge*}

probes:
  - name: checkout
    url: http://127.0.0.1:8080/checkout
    method: POST
    headers: {Content-Type: application/json}
    body: '{"sku": 7}'
    interval: 50ms
    timeout: 5s
    expect: {status: 2xx}

  # A double charge looks like success to the shop, so this asks the payments service, once, at the
  # end. If it fails, so does the run. It expects {"orders": [{"id": "17", "charges": 1}, ...]};
  # if your ledger is a table, use a `cmd` probe that queries it.
  - name: each-order-charged-once
    mode: EOT
    url: http://127.0.0.1:9000/ledger
    expect:
      json: {path: "$.orders[*].charges", equals: 1}

hypotheses:
  # A shop that never retries charges once too, but tells a fifth of its paying customers that they failed.
  - checkout.error_rate < 5%
