resources: [../service]
components: [../https, ../internet]
labels:
  - {pairs: {app.kubernetes.io/name: gateway}, includeSelectors: true}
transformers: [../named]
