# schedule: Stowage places the pods that name this scheduler.
# observe: the stock profile places them, and Stowage only watches. A trial, and the way back.
mode: schedule

# What pods put in spec.schedulerName. It also names the lease.
schedulerName: stowage

image:
  # Required. No image is published: build the Dockerfile and push it to a registry of yours.
  repository: ""
  # Default: the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# Stowage's settings file, such as {load: {source: kubelet}}. A change rolls the pods.
settings: {}
# The text of a Slurm topology.conf or topology.yaml: --set-file slurmTopology=/etc/slurm/topology.conf
slurmTopology: ""
# The files that it includes, by path relative to /etc/slurm: --set-file 'slurmIncludes.racks\.conf=racks.conf'
slurmIncludes: {}
# A Secret to mount at /etc/stowage-secret, for the tokenFile and caFile settings.
secretName: ""

extender:
  # No limits: memory grows with the cluster, and throttling would slow every placement.
  resources:
    requests: {cpu: 250m, memory: 256Mi}
  env: []

scheduler:
  image:
    repository: registry.k8s.io/kube-scheduler
    # Default: the cluster's version. Set it wherever the chart is rendered without the cluster.
    tag: ""
  resources:
    requests: {cpu: 100m, memory: 128Mi}
  # Requests a second. At kube-scheduler's default of 50, bindings fall seconds behind.
  qps: 1000
  burst: 2000
  # kube-scheduler's feature gates, such as {GenericWorkload: true}. It doesn't inherit the cluster's.
  featureGates: {}
  # Flags that follow the chart's own, such as [--v=4].
  extraArgs: []

# One leads, and the others are warm standbys.
replicas: 2
# An existing PriorityClass. Default: the chart makes one, of the highest value open to users.
priorityClassName: ""
nodeSelector: {kubernetes.io/os: linux}
affinity: {}
tolerations: []
podLabels: {}
podAnnotations: {}
# Where the platform assigns the user, as OpenShift does, set runAsUser and runAsGroup to null.
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  seccompProfile: {type: RuntimeDefault}

# Send all pods of a namespace labelled stowage.scheduler/enabled=true to this scheduler.
# It takes effect only on clusters that serve MutatingAdmissionPolicy.
namespaceOptIn:
  enabled: true

# These two need the Prometheus operator. The labels are those that your Prometheus selects by.
serviceMonitor:
  enabled: false
  labels: {}
alerts:
  enabled: false
  labels: {}

# A ConfigMap for Grafana's dashboard sidecar.
dashboard:
  enabled: false
  labels: {grafana_dashboard: "1"}

# Close every port but the metrics port.
networkPolicy:
  enabled: false
  # The NetworkPolicy peers that may reach it. Default: all.
  from: []
