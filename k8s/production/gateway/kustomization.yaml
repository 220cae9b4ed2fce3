namespace: sparelane
resources: [../../base/gateway]
components: [../service]
images:
  - {name: sparelane, newTag: 0.1.0}
