# Generated from the chart for Kubernetes v1.34.3 by `make manifests`. Don't edit.
apiVersion: v1
kind: Namespace
metadata:
  name: stowage
  labels: {pod-security.kubernetes.io/enforce: restricted}
---
# Source: stowage/templates/priorityclass.yaml
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: stowage
  labels:
    app.kubernetes.io/name: stowage
    app.kubernetes.io/instance: "stowage"
    app.kubernetes.io/version: "0.1.0"
value: 1000000000
description: Stowage's own pods, which other pods need in order to be placed.

---
# Source: stowage/templates/poddisruptionbudget.yaml
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: stowage
  namespace: "stowage"
  labels:
    app.kubernetes.io/name: stowage
    app.kubernetes.io/instance: "stowage"
    app.kubernetes.io/version: "0.1.0"
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: stowage
      app.kubernetes.io/instance: "stowage"

---
# Source: stowage/templates/serviceaccount.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: stowage
  namespace: "stowage"
  labels:
    app.kubernetes.io/name: stowage
    app.kubernetes.io/instance: "stowage"
    app.kubernetes.io/version: "0.1.0"

---
# Source: stowage/templates/rbac-extender.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: stowage
  labels:
    app.kubernetes.io/name: stowage
    app.kubernetes.io/instance: "stowage"
    app.kubernetes.io/version: "0.1.0"
rules:
  - {apiGroups: [""], resources: [nodes, pods, services, replicationcontrollers], verbs: [list, watch]}
  - {apiGroups: [apps], resources: [replicasets, statefulsets], verbs: [list, watch]}
  - {apiGroups: [batch], resources: [jobs], verbs: [list, watch]}
  - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list, watch]}
  - {apiGroups: [""], resources: [persistentvolumes, persistentvolumeclaims], verbs: [list, watch]}
  - {apiGroups: [storage.k8s.io], resources: [storageclasses], verbs: [list, watch]}
  - apiGroups: [resource.k8s.io]
    resources: [deviceclasses, resourceslices, resourceclaims, resourceclaimtemplates]
    verbs: [list, watch]
  - {apiGroups: [""], resources: [pods/status], verbs: [patch]}
  - {apiGroups: [""], resources: [events], verbs: [create]}
  - {apiGroups: [metrics.k8s.io], resources: [nodes, pods], verbs: [list]}
---
# Source: stowage/templates/rbac-extender.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: stowage
  labels:
    app.kubernetes.io/name: stowage
    app.kubernetes.io/instance: "stowage"
    app.kubernetes.io/version: "0.1.0"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: stowage}
subjects:
  - {kind: ServiceAccount, name: stowage, namespace: "stowage"}

---
# Source: stowage/templates/rbac-scheduler.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: stowage-kube-scheduler
  labels:
    app.kubernetes.io/name: stowage
    app.kubernetes.io/instance: "stowage"
    app.kubernetes.io/version: "0.1.0"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "system:kube-scheduler"}
subjects:
  - {kind: ServiceAccount, name: stowage, namespace: "stowage"}
---
# Source: stowage/templates/rbac-scheduler.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: stowage-volume-scheduler
  labels:
    app.kubernetes.io/name: stowage
    app.kubernetes.io/instance: "stowage"
    app.kubernetes.io/version: "0.1.0"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "system:volume-scheduler"}
subjects:
  - {kind: ServiceAccount, name: stowage, namespace: "stowage"}
---
# Source: stowage/templates/lease.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: stowage
  namespace: "stowage"
  labels:
    app.kubernetes.io/name: stowage
    app.kubernetes.io/instance: "stowage"
    app.kubernetes.io/version: "0.1.0"
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: ["stowage"]
    verbs: [get, update]
---
# Source: stowage/templates/lease.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: stowage
  namespace: "stowage"
  labels:
    app.kubernetes.io/name: stowage
    app.kubernetes.io/instance: "stowage"
    app.kubernetes.io/version: "0.1.0"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: stowage}
subjects:
  - {kind: ServiceAccount, name: stowage, namespace: "stowage"}

---
# Source: stowage/templates/deployment.yaml
apiVersion: apps/v1
kind: Deployment
metadata:
  name: stowage
  namespace: "stowage"
  labels:
    app.kubernetes.io/name: stowage
    app.kubernetes.io/instance: "stowage"
    app.kubernetes.io/version: "0.1.0"
spec:
  replicas: 2
  # An old replica goes only once a new one has synced.
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels:
      app.kubernetes.io/name: stowage
      app.kubernetes.io/instance: "stowage"
  template:
    metadata:
      labels:
        app.kubernetes.io/instance: stowage
        app.kubernetes.io/name: stowage
        app.kubernetes.io/version: 0.1.0
      # The configuration files are here, so that an upgrade can't change those of the old replicas.
      annotations:
        config.stowage.scheduler/scheduler-config.yaml: |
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
        config.stowage.scheduler/settings.yaml: |
          schedulerNames:
          - stowage
        kubectl.kubernetes.io/default-container: extender
    spec:
      serviceAccountName: stowage
      priorityClassName: stowage
      imagePullSecrets: []
      nodeSelector: {"kubernetes.io/os":"linux"}
      affinity: {}
      tolerations: []
      securityContext: {"runAsGroup":65532,"runAsNonRoot":true,"runAsUser":65532,"seccompProfile":{"type":"RuntimeDefault"}}
      # Different nodes, yet unlike anti-affinity it lets a one-node cluster install and upgrade.
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: DoNotSchedule
          nodeTaintsPolicy: Honor
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: stowage
              app.kubernetes.io/instance: "stowage"
      # A sidecar, so that the scheduler can't win the lease before the extender has synced.
      initContainers:
        - restartPolicy: Always
          name: extender
          image: "example.com/stowage:0.1.0"
          imagePullPolicy: IfNotPresent
          args:
            - serve
            - --config=/etc/stowage/settings.yaml
            - --metrics-host=$(POD_IP)
            - --lease=stowage/stowage
          env:
            - name: POD_IP
              valueFrom: {fieldRef: {fieldPath: status.podIP}}
          ports:
            - {name: metrics, containerPort: 9888}
          # Ten minutes for the first sync, which lists every pod of the cluster.
          startupProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 300
          livenessProbe:
            httpGet: {path: /livez, port: metrics}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 3
          resources:
            requests:
              cpu: 250m
              memory: 256Mi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/stowage, readOnly: true}
      containers:
        - name: kube-scheduler
          image: "registry.k8s.io/kube-scheduler:v1.34.3"
          command: [kube-scheduler]
          args:
            - --config=/etc/stowage/scheduler-config.yaml
            # Its own HTTPS port then takes tokens only, and the chart needs no role in kube-system.
            - --authentication-skip-lookup=true
            # Nothing else wakes a pod whose preemption was vetoed. The flag is deprecated, and later versions may lack it.
            - --pod-max-in-unschedulable-pods-duration=60s
          ports:
            - {name: https, containerPort: 10259}
          readinessProbe:
            httpGet: {path: /readyz, port: https, scheme: HTTPS}
            periodSeconds: 5
            timeoutSeconds: 5
          livenessProbe:
            # The extender's port: a scheduler whose extender is down would keep the lease, and place nothing.
            httpGet: {path: /readyz, port: 9888}
            periodSeconds: 4
            timeoutSeconds: 4
            failureThreshold: 3
            terminationGracePeriodSeconds: 5
          resources:
            requests:
              cpu: 100m
              memory: 128Mi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/stowage, readOnly: true}
      volumes:
        - name: config
          downwardAPI:
            items:
              - path: settings.yaml
                fieldRef: {fieldPath: "metadata.annotations['config.stowage.scheduler/settings.yaml']"}
              - path: scheduler-config.yaml
                fieldRef: {fieldPath: "metadata.annotations['config.stowage.scheduler/scheduler-config.yaml']"}

---
# Source: stowage/templates/lease.yaml
# kube-scheduler would make the lease itself, but then an uninstall would leave it behind.
apiVersion: coordination.k8s.io/v1
kind: Lease
metadata:
  name: "stowage"
  namespace: "stowage"
  labels:
    app.kubernetes.io/name: stowage
    app.kubernetes.io/instance: "stowage"
    app.kubernetes.io/version: "0.1.0"
