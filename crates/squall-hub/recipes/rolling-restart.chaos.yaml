# Does a rolling restart drop requests?
#
# Every deploy is one. Requests are lost when a pod gets traffic before it can answer (no readiness
# probe), or exits while traffic still comes to it (no preStop pause, or no draining on SIGTERM).
#
# Put in your own namespace, Deployment and URL.
apiVersion: squall/v1
metadata:
  name: rolling-restart

baseline: 5s
recover: 10s

faults:
  - name: restart
    kind: k8s.rollout
    duration: 60s # how long to watch; make it longer than a whole rollout takes
    params: {namespace: shop, deployment: web}

# Use the way in that your users take: the ingress or the load balancer. `kubectl port-forward` and
# `via: cluster` pick a pod themselves, and so skip the routing that loses requests.
# The load repeats no request, so it hides none that was dropped.
load:
  rate: 100
  requests:
    - {url: "https://shop.example.com/"}

probes:
  - {name: all-pods-back, type: k8s, mode: EOT, pods: {namespace: shop, deployment: web}}

hypotheses:
  - load.error_rate <= 0% # not one
  - load.p99 < +500ms # and none waits for a pod that has gone

abort:
  - load.error_rate > 50%
