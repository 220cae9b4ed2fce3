namespace: sparelane
resources: [../../base/shared, ../../monitoring, certificates.yaml, public.yaml]
replicas:
  - {name: nats, count: 3}
configMapGenerator:
  - {name: nats, behavior: merge, files: [nats-cluster.conf]}
  - {name: settings, behavior: merge, envs: [settings.env]}
generatorOptions: {disableNameSuffixHash: true}
replacements:
  - source:
      kind: ConfigMap
      name: settings
      fieldPath: data.SPARELANE_PUBLIC_URL
      options: {delimiter: /, index: 2}
    targets:
      - select: {kind: Certificate, name: public}
        fieldPaths: [spec.dnsNames.0]
