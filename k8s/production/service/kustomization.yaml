# What production adds to each service: a certificate and a PostgreSQL cluster of its own.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources: [certificate.yaml, database.yaml]
replacements:
  - source: {kind: Deployment, fieldPath: metadata.name}
    targets:
      - select: {kind: Certificate}
        options: &first-word {delimiter: "-", index: 0}
        fieldPaths: [metadata.name, spec.secretName, spec.dnsNames.0]
      - select: {kind: Cluster}
        options: *first-word
        fieldPaths: [metadata.name]
      - select: {kind: NetworkPolicy, name: NAME-db}
        options: *first-word
        fieldPaths:
          - metadata.name
          - spec.podSelector.matchLabels.[cnpg.io/cluster]
          - spec.ingress.0.from.0.podSelector.matchLabels.[app.kubernetes.io/name]
          - spec.ingress.1.from.0.podSelector.matchLabels.[cnpg.io/cluster]
      - select: {kind: NetworkPolicy, name: NAME-to-db}
        options: *first-word
        fieldPaths:
          - metadata.name
          - spec.podSelector.matchLabels.[app.kubernetes.io/name]
          - spec.egress.0.to.0.podSelector.matchLabels.[cnpg.io/cluster]
