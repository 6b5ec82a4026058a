# What does a slow link to the database cost each page?
#
#   squall run delay.chaos.yaml --allow-container 'shop-*'
apiVersion: squall/v1
metadata:
  name: shop-survives-slow-database

baseline: 3s
recover: 3s

faults:
  - name: delay
    kind: net.delay
    duration: 5s
    in: {container: shop-app-1}
    params: {peers: shop-db-1, delay: 100ms}

probes:
  - name: visit
    url: http://127.0.0.1:18090/cgi-bin/visit
    interval: 200ms
    timeout: 3s
    expect:
      json: {path: $.page, equals: served}

hypotheses:
  - error_rate < 1%
  - visit.p95 < +500ms # a few round trips over the baseline
