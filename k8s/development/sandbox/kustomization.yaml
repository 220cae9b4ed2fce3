resources: [../../base/service]
components: [../../base/https]
labels:
  - {pairs: {app.kubernetes.io/name: sandbox}, includeSelectors: true}
transformers: [../../base/named]
