{{- if include "gpuhpa.hasAdapter" . }}
apiVersion: v1
kind: Service
metadata:
  {{- include "gpuhpa.metadata" (list . "adapter" "gpuhpa") | nindent 2 }}
spec:
  selector:
    {{- include "gpuhpa.selector" "adapter" | nindent 4 }}
  ports:
    - name: https
      port: 443
      targetPort: https
    - name: metrics
      port: 9410
      targetPort: metrics
{{- end }}
