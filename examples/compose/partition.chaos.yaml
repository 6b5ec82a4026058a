# Does the shop still serve pages while it cannot reach its database?
#
#   squall run partition.chaos.yaml --allow-container 'shop-*'
apiVersion: squall/v1
metadata:
  name: shop-survives-partition

baseline: 3s
recover: 3s

faults:
  - name: partition
    kind: net.partition
    duration: 5s
    in: {container: shop-app-1}
    params: {peers: shop-db-1}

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
