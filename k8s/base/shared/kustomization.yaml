resources: [namespace.yaml, nats.yaml]
configMapGenerator:
  - name: nats
    files: [nats.conf, nats-users.conf, nats-cluster.conf]
  - name: settings
    literals:
      - >-
        SPARELANE_PEERS={"gateway": "dns:///gateway:50051", "bills": "dns:///bills:50051",
        "attempts": "dns:///attempts:50051", "ledger": "dns:///ledger:50051",
        "payouts": "dns:///payouts:50051", "reconciler": "dns:///reconciler:50051",
        "notifier": "dns:///notifier:50051"}
# Services that are applied one at a time must find these by name.
generatorOptions: {disableNameSuffixHash: true}
