namespace: sparelane
resources: [../../base/notifier]
components: [../service]
images:
  - {name: sparelane, newTag: 0.1.0}
