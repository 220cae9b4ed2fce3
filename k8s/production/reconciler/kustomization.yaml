namespace: sparelane
resources: [../../base/reconciler]
components: [../service]
images:
  - {name: sparelane, newTag: 0.1.0}
