# The scenarios whose runs are in journal.db. To renew it, run this file with an empty SQUALL_HOME, then
# checkpoint the journal and copy it here.
apiVersion: squall/v1
metadata: {name: copes-with-a-delay}
baseline: 1s
recover: 1s
services:
  - {name: payments, command: '"$SQUALL_BIN" demo payments --listen 127.77.0.1:18082', ready: '127.77.0.1:18082'}
proxies:
  - {name: payments, listen: '127.77.0.1:18081', upstream: '127.77.0.1:18082'}
faults:
  - {name: slow, kind: http.latency, duration: 2s, params: {proxy: payments, delay: 100ms}}
probes:
  - {name: api, url: 'http://127.77.0.1:18081/healthz', interval: 100ms}
  - {name: ledger, type: cmd, mode: EOT, command: 'true'}
load: {rate: 10, requests: {url: 'http://127.77.0.1:18081/healthz'}}
hypotheses: [error_rate < 5%, p95 < +1s, load.error_rate < 5%, recovery < 1s]
---
apiVersion: squall/v1
metadata: {name: passes-errors-on}
baseline: 1s
recover: 1s
services:
  - {name: payments, command: '"$SQUALL_BIN" demo payments --listen 127.77.0.1:18082', ready: '127.77.0.1:18082'}
proxies:
  - {name: payments, listen: '127.77.0.1:18081', upstream: '127.77.0.1:18082'}
faults:
  - {name: down, kind: http.status-inject, duration: 2s, params: {proxy: payments, code: 503}}
probes:
  - {name: api, url: 'http://127.77.0.1:18081/healthz', interval: 100ms}
  - {name: ledger, type: cmd, mode: EOT, command: 'false'}
hypotheses: [error_rate < 5%, p95 < +1s]
---
apiVersion: squall/v1
metadata: {name: misses-its-target}
baseline: 1s
recover: 1s
services:
  - {name: payments, command: '"$SQUALL_BIN" demo payments --listen 127.77.0.1:18082', ready: '127.77.0.1:18082'}
proxies:
  - {name: payments, listen: '127.77.0.1:18081', upstream: '127.77.0.1:18082'}
faults:
  - {name: reset, kind: http.reset, duration: 2s, params: {proxy: payments, match: {path: /refund}}}
probes:
  - {name: api, url: 'http://127.77.0.1:18081/healthz', interval: 100ms}
hypotheses: [error_rate < 5%]
