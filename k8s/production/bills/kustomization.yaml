namespace: sparelane
resources: [../../base/bills]
components: [../service]
images:
  - {name: sparelane, newTag: 0.1.0}
