{{- if .Values.controller.enabled }}
{{- $controller := .Values.controller }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "gpuhpa.metadata" (list . "controller" "gpuhpa-controller") | nindent 2 }}
spec:
  replicas: {{ $controller.replicas }}
  selector:
    matchLabels:
      {{- include "gpuhpa.selector" "controller" | nindent 6 }}
  template:
    metadata:
      {{- include "gpuhpa.podMetadata" (list . "controller") | nindent 6 }}
    spec:
      serviceAccountName: gpuhpa-controller
      {{- include "gpuhpa.podSpec" (list . "controller") | nindent 6 }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels:
              {{- include "gpuhpa.selector" "controller" | nindent 14 }}
      containers:
        - name: controller
          {{- include "gpuhpa.image" . | nindent 10 }}
          command: [gpuhpa, controller]
          args:
            - --metrics-listen=:9420
            {{- range $controller.extraArgs }}
            - {{ quote . }}
            {{- end }}
          {{- with $controller.extraEnv }}
          env:
            {{- toYaml . | nindent 12 }}
          {{- end }}
          ports:
            - name: metrics
              containerPort: 9420
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            {{- toYaml $controller.resources | nindent 12 }}
          securityContext:
            {{- include "gpuhpa.restricted" . | nindent 12 }}
          terminationMessagePolicy: FallbackToLogsOnError
          {{- with $controller.extraVolumeMounts }}
          volumeMounts:
            {{- toYaml . | nindent 12 }}
          {{- end }}
      {{- with $controller.extraVolumes }}
      volumes:
        {{- toYaml . | nindent 8 }}
      {{- end }}
{{- end }}
