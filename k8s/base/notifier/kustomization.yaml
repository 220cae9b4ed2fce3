resources: [../service]
components: [../internet]
labels:
  - {pairs: {app.kubernetes.io/name: notifier}, includeSelectors: true}
transformers: [../named]
