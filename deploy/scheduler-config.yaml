# Generated from the chart for Kubernetes v1.34.3 by `make manifests`. Don't edit.
apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
leaderElection:
  leaderElect: true
  resourceNamespace: "stowage"
  resourceName: "stowage"
  # The lease lasts 15 s. Looking every second, not every two, keeps a failover under 20 s.
  retryPeriod: 1s
clientConnection:
  qps: 1000
  burst: 2000
# Sampling comes before the extender, and would hide the node that a pod asks for.
percentageOfNodesToScore: 100
profiles:
  - schedulerName: "stowage"
    plugins:
      score:
        # A pod's own soft preferences outweigh the extender's score, which is at most 100.
        enabled:
          - {name: TaintToleration, weight: 300}
          - {name: NodeAffinity, weight: 200}
          - {name: InterPodAffinity, weight: 200}
          - {name: PodTopologySpread, weight: 200}
          # Storage capacity is not the pod's preference: only a large difference outweighs the extender.
          - {name: VolumeBinding, weight: 5}
        # These judge by requests and images, and would compete with measured load.
        disabled:
          - name: NodeResourcesFit
          - name: NodeResourcesBalancedAllocation
          - name: ImageLocality
      preScore:
        disabled:
          - name: NodeResourcesFit
          - name: NodeResourcesBalancedAllocation
    pluginConfig:
      # Stowage spreads replicas that have no constraints of their own.
      - name: PodTopologySpread
        args: {defaultingType: List, defaultConstraints: []}
      # Preemption samples too, and could miss the only nodes that the pod's rules allow.
      - name: DefaultPreemption
        args: {minCandidateNodesPercentage: 100}
extenders:
  - urlPrefix: http://127.0.0.1:8888
    filterVerb: filter
    prioritizeVerb: prioritize
    preemptVerb: preempt
    weight: 1
    nodeCacheCapable: true
    # While the extender is down pods wait, so that no hard rule is broken.
    ignorable: false
