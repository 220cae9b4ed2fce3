# Tilt copies changed files into the container, and watchfiles starts the service again.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: any
spec:
  minReadySeconds: 0
  template:
    spec:
      containers:
        - name: sparelane
          command: [sh, -c, 'exec watchfiles --sigint-timeout 60 "sparelane $*" /app/libs /app/services', --]
          # An edit that does not run must not end the container, and lose the other edits.
          livenessProbe: null
          resources:
            requests: {cpu: 50m}
          securityContext: {readOnlyRootFilesystem: false}
