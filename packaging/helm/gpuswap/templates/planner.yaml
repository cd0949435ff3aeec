{{- if .Values.planner.pool }}
{{- include "gpuswap.account" (list . "gpuswap-planner" `[
  {apiGroups: [""], resources: [pods], verbs: [list, patch]}]` `[
  {apiGroups: [""], resources: [configmaps], resourceNames: [gpuswap-plan], verbs: [create, get, patch]}]`) }}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: gpuswap-pool}
data:
  pool.toml: {{ quote .Values.planner.pool }}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: gpuswap-planner}
spec:
  strategy: {type: Recreate}
  selector:
    matchLabels: {app: gpuswap-planner}
  template:
    metadata:
      labels: {app: gpuswap-planner}
    spec:
      serviceAccountName: gpuswap-planner
      securityContext: {runAsUser: 65534}
      imagePullSecrets: {{ toJson .Values.image.pullSecrets }}
      containers:
        - name: planner
          {{- include "gpuswap.image" . | nindent 10 }}
          command: [gpuswap-scheduler]
          args: [--pool=/etc/gpuswap-pool/pool.toml]
          {{- include "gpuswap.unprivileged" . | nindent 10 }}
          volumeMounts: [{name: pool, mountPath: /etc/gpuswap-pool, readOnly: true}]
      volumes: [{name: pool, configMap: {name: gpuswap-pool}}]
{{- end }}
