# For Tilt: the sandbox provider, one replica of each service, and one PostgreSQL for all.
namespace: sparelane
resources: [../base, sandbox, postgres.yaml, jaeger.yaml, network.yaml]
configMapGenerator:
  - {name: settings, behavior: merge, envs: [settings.env]}
  - {name: postgres, files: [pg_hba.conf, databases.sh]}
generatorOptions: {disableNameSuffixHash: true}
patches:
  - {path: live.yaml, target: {kind: Deployment, labelSelector: app.kubernetes.io/name!=jaeger}}
  - path: addresses.yaml
  - path: mailbox.yaml
  - target: {kind: HorizontalPodAutoscaler}
    patch: |
      - {op: replace, path: /spec/minReplicas, value: 1}
      - {op: replace, path: /spec/maxReplicas, value: 1}
  # The trace viewer is in the same namespace.
  - target: {kind: Namespace}
    patch: |
      - {op: add, path: /metadata/labels/sparelane~1monitoring, value: "true"}
  # Nothing is archived.
  - target: {kind: CronJob|PersistentVolumeClaim}
    patch: |
      $patch: delete
      kind: Any
      metadata: {name: any}
