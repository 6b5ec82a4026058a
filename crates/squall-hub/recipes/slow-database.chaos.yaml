# When the database is slow, do only the pages that need it get slower?
#
# Every answer from the database arrives 200ms late. That exposes pages that make many queries in a
# row, and a connection or thread pool that fills up and takes unrelated pages down with it.
#
# Start your service with 127.0.0.1:15432 as its database, or add it under `services`.
apiVersion: squall/v1
metadata:
  name: slow-database

# `upstream` is the real database. The proxy reads no protocol, so MySQL or MongoDB works as well.
proxies:
  - {name: database, protocol: tcp, listen: "127.0.0.1:15432", upstream: "127.0.0.1:5432", calledFromOutside: true}

baseline: 5s
recover: 10s

faults:
  - name: slow
    kind: tcp.latency
    duration: 20s
    params: {proxy: database, delay: 200ms}

probes:
  # A page that queries the database. Ask as often as your users do, or no pool will fill.
  - {name: query, url: "http://127.0.0.1:8080/orders", interval: 50ms, timeout: 5s}
  # A page that does not.
  - {name: unrelated, url: "http://127.0.0.1:8080/healthz", interval: 100ms}

hypotheses:
  - query.error_rate < 1%
  - query.p95 < +700ms # three round trips; more means queries in a loop, or a wait for a connection
  - unrelated.error_rate < 1%
  - unrelated.p95 < +100ms # the slowness does not spread
  - {name: no backlog afterwards, probe: query, metric: p95, operator: "<", value: +200ms, phase: recover}

abort:
  - error_rate > 50%
