{{- if include "gpuhpa.hasAdapter" . }}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "gpuhpa.metadata" (list . "adapter" "gpuhpa") | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "gpuhpa.selector" "adapter" | nindent 6 }}
{{- end }}
