# For `promtool test rules`: each alert fires on its fault, and none fires without one.
rule_files: [../../deploy/helm/gpuhpa/alerts.yaml]
evaluation_interval: 1m
tests:
  - name: healthy, with one replica down and a passing fault
    interval: 1m
    input_series:
      - {series: 'up{job="gpuhpa-adapter",instance="a"}', values: 1x90}
      - {series: 'up{job="gpuhpa-adapter",instance="b"}', values: 0x90}
      - {series: 'up{job="gpuhpa-exporter"}', values: 1x10 0x3 1x80}
      - {series: 'gpuhpa_adapter_requests_total{code="404"}', values: 0+100x90}
      - {series: 'gpuhpa_adapter_requests_total{code="500"}', values: 0+1x90}
      - {series: 'gpuhpa_adapter_nodes{state="fresh"}', values: 3x90}
      - {series: 'gpuhpa_adapter_nodes{state="stale"}', values: 0x10 1x3 0x80}
      - {series: 'gpuhpa_adapter_exporters{state="connected"}', values: 3x90}
      - {series: 'gpuhpa_adapter_exporters{state="disconnected"}', values: 0x10 1x3 0x80}
      - {series: gpuhpa_adapter_duplicate_gpus, values: 0x90}
      - {series: gpuhpa_adapter_certificate_expiry_timestamp_seconds, values: 2592000x90}
      - {series: gpuhpa_exporter_source_up, values: 1x90}
      - {series: gpuhpa_gpu_up, values: 1x90}
    promql_expr_test:
      - {expr: 'count_over_time(ALERTS{alertstate="firing"}[90m])', eval_time: 90m, exp_samples: []}
  - name: everything broken
    interval: 1m
    input_series:
      - {series: 'up{job="gpuhpa-adapter"}', values: 0x90}
      - {series: 'up{job="gpuhpa-exporter"}', values: 0x90}
      - {series: 'gpuhpa_adapter_requests_total{code="200"}', values: 0+100x90}
      - {series: 'gpuhpa_adapter_requests_total{code="500"}', values: 0+10x90}
      - {series: 'gpuhpa_adapter_nodes{state="stale"}', values: 1x90}
      - {series: 'gpuhpa_adapter_exporters{state="disconnected"}', values: 1x90}
      - {series: gpuhpa_adapter_duplicate_gpus, values: 1x90}
      - {series: gpuhpa_adapter_certificate_expiry_timestamp_seconds, values: 518400x90}
      - {series: gpuhpa_exporter_source_up, values: 0x90}
      - {series: gpuhpa_gpu_up, values: 0x90}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 90m
        exp_samples:
          - {labels: '{alertname="GpuhpaAdapterDown"}', value: 1}
          - {labels: '{alertname="GpuhpaAdapterFailsRequests"}', value: 1}
          - {labels: '{alertname="GpuhpaNodesStale"}', value: 1}
          - {labels: '{alertname="GpuhpaExportersUnreachable"}', value: 1}
          - {labels: '{alertname="GpuhpaDuplicateGpu"}', value: 1}
          - {labels: '{alertname="GpuhpaCertificateExpiring"}', value: 1}
          - {labels: '{alertname="GpuhpaExporterDown"}', value: 1}
          - {labels: '{alertname="GpuhpaExporterCannotRead"}', value: 1}
          - {labels: '{alertname="GpuhpaGpuUnreadable"}', value: 1}
