namespace: sparelane
resources: [../../base/attempts]
components: [../service]
images:
  - {name: sparelane, newTag: 0.1.0}
