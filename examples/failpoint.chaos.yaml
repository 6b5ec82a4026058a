# Are orders still accepted when a write fails, the database is slow, or the receipt code panics?
#
#   squall run examples/failpoint.chaos.yaml
#
# The service is crates/squall-failpoint/examples/orders.rs, so this needs a checkout and Cargo.
apiVersion: squall/v1
metadata:
  name: orders-survive-failpoints

services:
  - name: orders
    command: exec cargo run --quiet -p squall-failpoint --example orders -- 127.0.0.1:18090 127.0.0.1:18091
    env:
      SQUALL_FAILPOINT: db-write,db-slow,receipt
      SQUALL_FAILPOINT_TOKEN: ${env:SQUALL_FAILPOINT_TOKEN:-example-token}
    ready: http://127.0.0.1:18090/
    readyTimeout: 5m # the first run compiles it

baseline: 1s
recover: 1s

faults:
  - name: failed-write
    kind: failpoint
    duration: 2s
    params:
      url: http://127.0.0.1:18091/
      name: db-write
      token: ${env:SQUALL_FAILPOINT_TOKEN:-example-token}
  - name: slow-database
    kind: failpoint
    start: 1s
    duration: 2s
    params:
      url: http://127.0.0.1:18091/
      name: db-slow
      token: ${env:SQUALL_FAILPOINT_TOKEN:-example-token}
  - name: receipt-panics
    kind: failpoint
    start: 3s
    duration: 1s
    params:
      url: http://127.0.0.1:18091/
      name: receipt
      token: ${env:SQUALL_FAILPOINT_TOKEN:-example-token}

probes:
  - name: order
    url: http://127.0.0.1:18090/order
    interval: 50ms
    expect:
      json: {path: $.order, equals: accepted} # ask for `$.stored` to equal `database` to see it fail

hypotheses:
  - error_rate < 1%
  - p95 < 1s
