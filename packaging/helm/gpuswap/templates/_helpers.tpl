{{- define "gpuswap.image" -}}
image: "{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}"
imagePullPolicy: {{ .Values.image.pullPolicy }}
{{- end }}

{{- define "gpuswap.unprivileged" -}}
securityContext:
  allowPrivilegeEscalation: false
  capabilities: {drop: [ALL]}
  readOnlyRootFilesystem: true
{{- end }}

{{/* Takes the root and a vendor's name. */}}
{{- define "gpuswap.onNodes" -}}
nodeSelector: {gpuswap.io/vendor: {{ index . 1 }}}
priorityClassName: system-node-critical
{{- /* The daemon must know its clients by the ids that the driver knows them by, and the agent reads the host's counters. */}}
hostPID: true
tolerations: {{ toJson (first .).Values.tolerations }}
imagePullSecrets: {{ toJson (first .).Values.image.pullSecrets }}
{{- end }}

{{/* Takes the root, a service account's name, its rules in the cluster, and its rules in our namespace. */}}
{{- define "gpuswap.account" -}}
{{- $space := (first .).Release.Namespace }}
{{- $name := index . 1 }}
apiVersion: v1
kind: ServiceAccount
metadata: {name: {{ $name }}}
{{- range $kind, $rules := dict "ClusterRole" (index . 2) "Role" (index . 3) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata: {name: {{ $name }}}
rules: {{ $rules }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata: {name: {{ $name }}}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ $name }}}
subjects: [{kind: ServiceAccount, name: {{ $name }}, namespace: {{ $space }}}]
{{- end }}
{{- end }}
