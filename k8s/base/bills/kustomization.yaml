resources: [../service]
labels:
  - {pairs: {app.kubernetes.io/name: bills}, includeSelectors: true}
transformers: [../named]
