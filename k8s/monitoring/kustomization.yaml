# For your own Prometheus and Grafana to load.
configMapGenerator:
  - name: alerts
    files: [alerts.yaml]
  - name: dashboard
    files: [sparelane.json=dashboard.json]
    # The label that Grafana's sidecar looks for.
    options:
      labels: {grafana_dashboard: "1"}
generatorOptions: {disableNameSuffixHash: true}
