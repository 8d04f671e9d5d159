{{- if .Values.controller.enabled }}
# For Prometheus alone.
apiVersion: v1
kind: Service
metadata:
  {{- include "gpuhpa.metadata" (list . "controller" "gpuhpa-controller") | nindent 2 }}
spec:
  clusterIP: None
  selector:
    {{- include "gpuhpa.selector" "controller" | nindent 4 }}
  ports:
    - name: metrics
      port: 9420
      targetPort: metrics
{{- end }}
