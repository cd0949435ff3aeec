{{- if .Values.scheduler.enabled }}
{{- include "gpuswap.account" (list . "gpuswap-scheduler" `[]` `[
  {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [list, watch]}]`) }}
{{- range list "kube-scheduler" "volume-scheduler" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: gpuswap-as-{{ . }}}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "system:{{ . }}"}
subjects: [{kind: ServiceAccount, name: gpuswap-scheduler, namespace: {{ $.Release.Namespace }}}]
{{- end }}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: gpuswap-scheduler}
data:
  config.yaml: |
    apiVersion: kubescheduler.config.k8s.io/v1
    kind: KubeSchedulerConfiguration
    leaderElection: {leaderElect: false}
    profiles: [{schedulerName: gpuswap}]
    extenders:
      - urlPrefix: http://127.0.0.1:9476
        filterVerb: filter
        prioritizeVerb: prioritize
        weight: {{ .Values.scheduler.weight }}
        nodeCacheCapable: true
        managedResources: [{name: gpuswap.io/memory}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: gpuswap-scheduler}
spec:
  strategy: {type: Recreate}
  selector:
    matchLabels: {app: gpuswap-scheduler}
  template:
    metadata:
      labels: {app: gpuswap-scheduler}
      annotations: {gpuswap.io/weight: {{ quote .Values.scheduler.weight }}}
    spec:
      serviceAccountName: gpuswap-scheduler
      securityContext: {runAsUser: 65534}
      imagePullSecrets: {{ toJson .Values.image.pullSecrets }}
      containers:
        - name: extender
          {{- include "gpuswap.image" . | nindent 10 }}
          command: [gpuswap-scheduler]
          args: [--port=9476]
          {{- include "gpuswap.unprivileged" . | nindent 10 }}
        - name: kube-scheduler
          image: {{ required "scheduler.image must name kube-scheduler's image" .Values.scheduler.image }}
          command: [kube-scheduler]
          # The extender's reasons change with no event that the scheduler knows of.
          args: [--config=/etc/scheduler/config.yaml, --secure-port=0, --pod-max-in-unschedulable-pods-duration=30s]
          {{- include "gpuswap.unprivileged" . | nindent 10 }}
          volumeMounts: [{name: config, mountPath: /etc/scheduler, readOnly: true}]
      volumes: [{name: config, configMap: {name: gpuswap-scheduler}}]
{{- end }}
