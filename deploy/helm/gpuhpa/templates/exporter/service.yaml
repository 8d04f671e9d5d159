{{- if include "gpuhpa.hasExporter" . }}
# The adapter learns from this Service's EndpointSlices which exporter speaks for which node.
apiVersion: v1
kind: Service
metadata:
  {{- include "gpuhpa.metadata" (list . "exporter" "gpuhpa-exporter") | nindent 2 }}
spec:
  clusterIP: None
  # An exporter that is not ready still says why, and the HPA's events pass that on.
  publishNotReadyAddresses: true
  selector:
    {{- include "gpuhpa.selector" "exporter" | nindent 4 }}
  ports:
    - name: metrics
      port: 9400
      targetPort: metrics
    {{- if include "gpuhpa.hasStream" . }}
    - name: stream
      port: 9401
      targetPort: stream
    {{- end }}
{{- end }}
