# Values for the prometheus-adapter chart. They serve gpuhpa's exporter's series under gpuhpa's own
# name and scale, so an HPA needs no change if gpuhpa later owns the API.
# The exporter must be scraped with honor_labels, as gpuhpa's ServiceMonitor does.
rules:
  custom:
    - seriesQuery: gpuhpa_pod_gpu_utilization_ratio{namespace!="",pod!=""}
      resources:
        overrides:
          namespace: {resource: namespace}
          pod: {resource: pod}
      name:
        as: gpu_utilization
      metricsQuery: 100 * avg by (<<.GroupBy>>) (<<.Series>>{<<.LabelMatchers>>})
