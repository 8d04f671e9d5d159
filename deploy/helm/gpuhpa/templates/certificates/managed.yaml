{{- if and (include "gpuhpa.hasAdapter" .) (eq .Values.certificates.source "managed") }}
{{- range include "gpuhpa.secrets" . | fromJson }}
---
# The adapter fills this in. It declares no data, so that no upgrade or re-render resets it.
apiVersion: v1
kind: Secret
metadata:
  {{- include "gpuhpa.metadata" (list $ "adapter" .) | nindent 2 }}
type: Opaque
{{- end }}
{{- end }}
