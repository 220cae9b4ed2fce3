resources: [../service]
components: [../internet]
labels:
  - {pairs: {app.kubernetes.io/name: payouts}, includeSelectors: true}
transformers: [../named]
