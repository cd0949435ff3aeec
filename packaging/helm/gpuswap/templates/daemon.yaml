apiVersion: v1
kind: ConfigMap
metadata: {name: gpuswap-settings}
data:
  gpuswap.toml: {{ quote .Values.daemon.settings }}
{{- range $vendor, $own := .Values.vendors }}
{{- if $own.enabled }}
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: gpuswap-daemon-{{ $vendor }}}
spec:
  selector:
    matchLabels: {app: gpuswap-daemon, vendor: {{ $vendor }}}
  template:
    metadata:
      labels: {app: gpuswap-daemon, vendor: {{ $vendor }}}
      annotations: {gpuswap.io/settings: {{ sha256sum $.Values.daemon.settings | quote }}}
    spec:
      {{- include "gpuswap.onNodes" (list $ $vendor) | nindent 6 }}
      automountServiceAccountToken: false
      {{- with $own.runtimeClassName }}
      runtimeClassName: {{ . }}
      {{- end }}
      containers:
        - name: daemon
          {{- include "gpuswap.image" $ | nindent 10 }}
          command: [gpuswapd]
          {{- if eq $vendor "nvidia" }}
          env:
            - {name: NVIDIA_VISIBLE_DEVICES, value: all}
            - {name: NVIDIA_DRIVER_CAPABILITIES, value: "compute,utility"}
          {{- end }}
          securityContext: {privileged: true}  # for the GPUs, which it must not take from the pods
          resources: {{ toJson $.Values.daemon.resources }}
          readinessProbe:
            exec: {command: [gpuswap, status]}
            periodSeconds: 5
            timeoutSeconds: 5
          volumeMounts:
            - {name: run, mountPath: /run/gpuswap}
            - {name: state, mountPath: /var/lib/gpuswap}
            - {name: settings, mountPath: /etc/gpuswap, readOnly: true}
            {{- if $own.rocm }}
            - {name: rocm, mountPath: /opt/rocm, readOnly: true}
            {{- end }}
      volumes:
        - {name: run, hostPath: {path: /run/gpuswap, type: DirectoryOrCreate}}
        - {name: state, hostPath: {path: /var/lib/gpuswap, type: DirectoryOrCreate}}
        - {name: settings, configMap: {name: gpuswap-settings}}
        {{- with $own.rocm }}
        - {name: rocm, hostPath: {path: {{ . }}, type: Directory}}
        {{- end }}
{{- end }}
{{- end }}
