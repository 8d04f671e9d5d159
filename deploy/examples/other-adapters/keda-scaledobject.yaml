# KEDA scales the Deployment "inference" on the series of gpuhpa's exporter.
# The exporter must be scraped with honor_labels, as gpuhpa's ServiceMonitor does.
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: inference
  namespace: ml
spec:
  scaleTargetRef:
    name: inference
  # With no pod there is no GPU load, so nothing would wake the Deployment from 0.
  minReplicaCount: 1
  maxReplicaCount: 8
  triggers:
    - type: prometheus
      # The query gives a mean. A sum would count a pod with no reading as idle.
      metricType: Value
      metadata:
        serverAddress: http://prometheus-operated.monitoring.svc:9090
        query: 100 * avg(gpuhpa_pod_gpu_utilization_ratio{namespace="ml",pod=~"inference-.+"})
        threshold: "60"
        # KEDA otherwise reads an empty result as 0, and shrinks the Deployment.
        ignoreNullValues: "false"
