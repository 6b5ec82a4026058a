# Does the shop stay quick while something else uses half of its CPU limit?
#
#   squall run cpu-hog.chaos.yaml --allow-container 'shop-*'
apiVersion: squall/v1
metadata:
  name: shop-survives-busy-cpu

baseline: 3s
recover: 3s

faults:
  - name: cpu-hog
    kind: cpu.hog
    duration: 5s
    in: {container: shop-app-1}
    params: {percent: 50}

probes:
  - name: visit
    url: http://127.0.0.1:18090/cgi-bin/visit
    interval: 200ms
    timeout: 3s
    expect:
      json: {path: $.page, equals: served}

hypotheses:
  - error_rate < 1%
  - visit.p95 < +500ms # over the baseline
