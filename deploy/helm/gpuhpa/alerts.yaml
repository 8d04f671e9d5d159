# A Prometheus rule file. With alerts.enabled, the chart wraps it in a PrometheusRule.
groups:
  - name: gpuhpa-adapter
    rules:
      - alert: GpuhpaAdapterDown
        expr: absent(up{job="gpuhpa-adapter"} == 1)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No gpuhpa adapter answers.
          description: HPAs on GPU metrics cannot act, and deleted namespaces stay Terminating.
      - alert: GpuhpaAdapterFailsRequests
        expr: |
          sum(rate(gpuhpa_adapter_requests_total{code=~"5.."}[5m]))
            / sum(rate(gpuhpa_adapter_requests_total[5m])) > 0.05
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: The gpuhpa adapter fails {{ $value | humanizePercentage }} of requests.
          description: Its log names the cause. Authorization needs kube-apiserver to answer.
      - alert: GpuhpaNodesStale
        expr: max(gpuhpa_adapter_nodes{state="stale"}) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The GPU readings of {{ $value }} nodes are too old to serve.
          description: Pods on those nodes have no value. The adapter's log names the nodes.
      - alert: GpuhpaExportersUnreachable
        expr: max(gpuhpa_adapter_exporters{state="disconnected"}) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The gpuhpa adapter cannot reach {{ $value }} exporters.
          description: Check its log for certificate errors, and that port 9401 is open.
      - alert: GpuhpaDuplicateGpu
        expr: max(gpuhpa_adapter_duplicate_gpus) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} GPUs are reported by more than one node."
          description: Pods on each such node are credited with the other nodes' load.
      - alert: GpuhpaCertificateExpiring
        expr: |
          min by (certificate) (gpuhpa_adapter_certificate_expiry_timestamp_seconds) - time()
            < 7 * 86400
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: gpuhpa's {{ $labels.certificate }} certificate expires within a week.
          description: It should have been renewed by now. The adapter's log names any failure.
  - name: gpuhpa-exporter
    rules:
      - alert: GpuhpaExporterDown
        expr: up{job="gpuhpa-exporter"} == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The gpuhpa exporter at {{ $labels.instance }} does not answer.
          description: Pods on its node have no GPU metrics.
      - alert: GpuhpaExporterCannotRead
        expr: gpuhpa_exporter_source_up == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The exporter at {{ $labels.instance }} cannot read the {{ $labels.source }}.
          description: Pods on its node have no GPU metrics. Its log names the cause.
      - alert: GpuhpaGpuUnreadable
        expr: gpuhpa_gpu_up == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.gpu }} on {{ $labels.node }} gives no readings."
          description: The pod that holds it has no value. The GPU may be lost or hung.
