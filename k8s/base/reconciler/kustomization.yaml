resources: [../service]
components: [../internet]
labels:
  - {pairs: {app.kubernetes.io/name: reconciler}, includeSelectors: true}
transformers: [../named]
