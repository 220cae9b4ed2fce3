apiVersion: apps/v1
kind: Deployment
metadata:
  name: jaeger
  labels: &jaeger {app.kubernetes.io/name: jaeger}
spec:
  selector:
    matchLabels: *jaeger
  template:
    metadata:
      labels: *jaeger
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: jaeger
          image: jaegertracing/jaeger:2.10.0
          ports:
            - {name: otlp, containerPort: 4317}
            - {name: viewer, containerPort: 16686}
          resources:
            requests: {cpu: 50m, memory: 128Mi}
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
---
apiVersion: v1
kind: Service
metadata:
  name: jaeger
spec:
  selector: {app.kubernetes.io/name: jaeger}
  ports: [{name: otlp, port: 4317}]
