# When the cache is down, does the service answer without it?
#
# A cache fails in two ways, and a client that copes with one often hangs on the other. First it goes
# silent, as when its host is lost. Then its connections are reset, as when its process has died.
#
# Start your service with 127.0.0.1:16379 as its cache, or add it under `services`.
apiVersion: squall/v1
metadata:
  name: cache-down

# `upstream` is the real cache: Redis, Valkey or Memcached.
proxies:
  - {name: cache, protocol: tcp, listen: "127.0.0.1:16379", upstream: "127.0.0.1:6379", calledFromOutside: true}

baseline: 5s
recover: 10s

faults:
  - name: silent
    kind: tcp.blackhole
    duration: 10s
    params: {proxy: cache, direction: both}
  # If this one does not land, the service stopped trying the cache. Lengthen it past the client's back-off.
  - name: dead
    kind: tcp.reset
    start: 10s
    duration: 10s
    params: {proxy: cache, direction: upstream}

probes:
  # A page that is usually served from the cache. Add `expect.body` to catch an empty 200.
  - {name: cached, url: "http://127.0.0.1:8080/products", interval: 50ms}

hypotheses:
  - cached.error_rate < 1% # it falls back to the source
  - cached.p95 < +500ms # and does not wait long for the cache first
  - {name: fast again afterwards, probe: cached, metric: p50, operator: "<", value: +20ms, phase: recover}
