resources: [../service]
components: [../internet]
labels:
  - {pairs: {app.kubernetes.io/name: attempts}, includeSelectors: true}
transformers: [../named]
