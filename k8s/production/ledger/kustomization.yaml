namespace: sparelane
resources: [../../base/ledger]
components: [../service]
images:
  - {name: sparelane, newTag: 0.1.0}
