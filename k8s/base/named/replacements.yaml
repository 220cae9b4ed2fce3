# Puts the value of the label app.kubernetes.io/name where ../service says NAME.
# A name in brackets is a pattern, which is why one is anchored.
apiVersion: builtin
kind: ReplacementTransformer
metadata:
  name: named
replacements:
  - source:
      kind: Deployment
      fieldPath: metadata.labels.[app.kubernetes.io/name]
    targets:
      - select: {kind: Deployment}
        options: &first-word {delimiter: "-", index: 0}
        fieldPaths:
          - spec.template.spec.containers.0.args.1
          - spec.template.spec.containers.0.envFrom.0.secretRef.name
          - spec.template.spec.containers.0.env.[name=SPARELANE_DATABASE_URL].valueFrom.secretKeyRef.name
          - spec.template.spec.volumes.[name=database].secret.secretName
          - spec.template.spec.volumes.[name=^tls$].secret.secretName
      - select: {kind: Job}
        options: *first-word
        fieldPaths:
          - spec.template.spec.containers.0.args.1
          - spec.template.spec.containers.0.env.[name=SPARELANE_DATABASE_URL].valueFrom.secretKeyRef.name
          - spec.template.spec.volumes.[name=database].secret.secretName
      - select: {kind: CronJob}
        options: *first-word
        fieldPaths:
          - spec.jobTemplate.spec.template.spec.containers.0.args.2
          - spec.jobTemplate.spec.template.spec.containers.0.envFrom.0.secretRef.name
          - spec.jobTemplate.spec.template.spec.containers.0.env.[name=SPARELANE_DATABASE_URL].valueFrom.secretKeyRef.name
          - spec.jobTemplate.spec.template.spec.volumes.[name=database].secret.secretName
          - spec.jobTemplate.spec.template.spec.volumes.[name=^tls$].secret.secretName
          - spec.jobTemplate.spec.template.spec.volumes.[name=archive].persistentVolumeClaim.claimName
      - select: {kind: HorizontalPodAutoscaler}
        fieldPaths: [spec.scaleTargetRef.name]
      - select: {}
        options: *first-word
        fieldPaths: [metadata.name]
