{{- if include "stowage.optInApiVersion" . -}}
apiVersion: {{ include "stowage.optInApiVersion" . }}
kind: MutatingAdmissionPolicy
metadata:
  name: {{ include "stowage.name" . }}
  labels: {{- include "stowage.labels" . | nindent 4 }}
spec:
  # At worst the default scheduler places the pod.
  failurePolicy: Ignore
  reinvocationPolicy: Never
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}
    namespaceSelector:
      matchExpressions:
        - {key: stowage.scheduler/enabled, operator: In, values: ["true"]}
        - {key: kubernetes.io/metadata.name, operator: NotIn, values: [kube-system]}
    # Stowage can't place itself.
    objectSelector:
      matchExpressions:
        - {key: app.kubernetes.io/name, operator: NotIn, values: [stowage]}
  matchConditions:
    - name: names-no-other-scheduler
      expression: object.spec.schedulerName == "default-scheduler"
    - name: not-of-a-daemonset
      expression: '!has(object.metadata.ownerReferences) || object.metadata.ownerReferences.all(o, o.kind != "DaemonSet")'
    # A PodGroup's members must share one scheduler. dyn() keeps this valid where PodSpec lacks the fields.
    - name: not-of-a-podgroup
      expression: '!has(dyn(object.spec).workloadRef) && !has(dyn(object.spec).schedulingGroup)'
  mutations:
    - patchType: JSONPatch
      jsonPatch:
        expression: '[JSONPatch{op: "replace", path: "/spec/schedulerName", value: {{ quote .Values.schedulerName }}}]'
---
apiVersion: {{ include "stowage.optInApiVersion" . }}
kind: MutatingAdmissionPolicyBinding
metadata:
  name: {{ include "stowage.name" . }}
  labels: {{- include "stowage.labels" . | nindent 4 }}
spec:
  policyName: {{ include "stowage.name" . }}
{{- end }}
