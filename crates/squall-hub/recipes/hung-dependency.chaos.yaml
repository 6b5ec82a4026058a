# When a service that we call stops answering, do we give up in time?
#
# Many HTTP clients wait for ever unless they are given a timeout. Each waiting call holds a thread
# or a connection, until none is left for any page. The report shows how long callers really waited.
#
# Start your service with 127.0.0.1:19001 as its dependency, or add it under `services`.
apiVersion: squall/v1
metadata:
  name: hung-dependency

proxies:
  - {name: dependency, listen: "127.0.0.1:19001", upstream: "127.0.0.1:9000", calledFromOutside: true}

baseline: 3s
recover: 10s

faults:
  - name: hang
    kind: http.timeout
    duration: 15s
    params: {proxy: dependency, hold: 30s}

probes:
  # A page that calls the dependency. A prompt error will do; take out the 5xx if you have a fallback.
  - name: caller
    url: http://127.0.0.1:8080/recommendations
    interval: 50ms
    timeout: 5s
    expect: {status: [2xx, 502, 503, 504]}
  # A page that does not call it.
  - {name: unrelated, url: "http://127.0.0.1:8080/healthz", interval: 100ms}
  # Afterwards the page must really work again.
  - {name: works-again, mode: EOT, url: "http://127.0.0.1:8080/recommendations"}

hypotheses:
  - caller.p99 < 2s # the timeout, with all of its retries
  - caller.error_rate < 1%
  - unrelated.error_rate < 1%
  - unrelated.p95 < +100ms
