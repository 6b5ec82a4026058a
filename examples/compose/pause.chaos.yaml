# Does the shop still serve pages while its database is frozen?
#
#   squall run pause.chaos.yaml --allow-container 'shop-*'
apiVersion: squall/v1
metadata:
  name: shop-survives-frozen-database

baseline: 3s
recover: 3s

faults:
  - name: pause
    kind: docker.pause
    duration: 5s
    params: {composeService: shop/db}

probes:
  - name: visit
    url: http://127.0.0.1:18090/cgi-bin/visit
    interval: 200ms
    timeout: 3s
    expect:
      json: {path: $.page, equals: served}

hypotheses:
  - error_rate < 1%
  - visit.p95 < 2500ms # it gives up on the database
