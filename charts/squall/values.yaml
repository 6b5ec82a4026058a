image:
  # Required. Build the repository's Dockerfile, and push it where your cluster can pull it.
  repository: ""
  # Default: the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# Each file's name, which ends in .yaml, and its content as text or as a map.
scenarios: {}
# Documents as a list, as chaos_zookoo's chart takes them.
configs: []

# What the scenarios may do. Nothing is allowed until it is named here.
grants:
  # --allow-namespace. Each also gets a Role.
  namespaces: []
  # --allow-node, as globs. With any, the daemon may read nodes.
  nodes: []
  # --allow-target
  targets: []
  # --yes: what is irreversible, large or long. Killing a pod is.
  consent: false

# What the service account may do in those namespaces, besides reading pods and workloads.
rbac:
  create: true
  # k8s.pod-kill and k8s.node-drain with `strategy: evict`.
  evictPods: true
  # The strategies `delete` and `force-delete`, which pass over disruption budgets.
  deletePods: false
  # k8s.rollout and k8s.scale.
  changeWorkloads: false
  # `in: {pods: …}` and k8s.container-kill. It amounts to running anything in those pods.
  insidePods: false
  # HTTP probes with `via: cluster`.
  proxyServices: false
  # A `load` with `via: cluster`, which runs in a pod of its own. It amounts to running anything in those namespaces.
  loadPods: false
  # k8s.node-drain with `cordon`. Kubernetes grants this for every node.
  cordonNodes: false
  # k8s.node-drain without a `namespace`. This reaches the pods of every namespace.
  drainAllNamespaces: false

serviceAccount:
  create: true
  # Default: the Deployment's name.
  name: ""
  annotations: {}

# Keeps the journal on a volume, so that the next pod undoes what a killed one left.
persistence:
  enabled: false
  existingClaim: ""
  storageClass: ""
  size: 1Gi

metrics:
  port: 9090
  serviceAnnotations: {}

# The time to roll back, after which Kubernetes kills the daemon.
terminationGracePeriodSeconds: 120

extraArgs: []
extraEnv: []
extraEnvFrom: []
extraVolumes: []
extraVolumeMounts: []

resources:
  requests: {cpu: 50m, memory: 64Mi}
  limits: {memory: 256Mi}
podAnnotations: {}
nodeSelector: {}
tolerations: []
affinity: {}
