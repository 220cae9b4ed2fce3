namespace: sparelane
resources: [../../base/payouts]
components: [../service]
images:
  - {name: sparelane, newTag: 0.1.0}
