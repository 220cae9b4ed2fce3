# Mail without TLS may go only to loopback, so the mailbox is in the notifier's pod.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: notifier
spec:
  template:
    spec:
      containers:
        - name: sparelane
        - name: mailbox
          image: axllent/mailpit:v1.27
          args: [--smtp=127.0.0.1:1025, --listen=127.0.0.1:8025]
          resources:
            requests: {cpu: 10m, memory: 32Mi}
            limits: {memory: 256Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts: [{name: tmp, mountPath: /tmp}]
