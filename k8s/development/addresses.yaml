# Both serve HTTPS under their own certificates, and their calls to each other stay in the cluster.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: gateway
spec:
  template:
    spec:
      volumes: [{name: http-tls, secret: {secretName: gateway-tls}}]
      containers:
        - name: sparelane
          env:
            - {name: SPARELANE_PROVIDER_URL, value: "https://sandbox:8443"}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: sandbox
spec:
  template:
    spec:
      volumes: [{name: http-tls, secret: {secretName: sandbox-tls}}]
      containers:
        - name: sparelane
          env:
            - {name: SPARELANE_PUBLIC_URL, value: "https://gateway:8443"}
