resources: [../service]
labels:
  - {pairs: {app.kubernetes.io/name: ledger}, includeSelectors: true}
transformers: [../named]
