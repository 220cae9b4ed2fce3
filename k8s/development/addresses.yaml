# The sandbox sends its webhooks inside the cluster.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: sandbox
spec:
  template:
    spec:
      containers:
        - name: sparelane
          env:
            - {name: SPARELANE_PUBLIC_URL, value: "https://gateway:8443"}
