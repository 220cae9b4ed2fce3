# Opens PostgreSQL, the trace viewer, and HTTPS between the services and the sandbox.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: development
spec:
  podSelector: {}
  policyTypes: [Ingress, Egress]
  ingress:
    - from: [{podSelector: {}}]
      ports: &ports [{port: 5432}, {port: 4317}, {port: 8443}]
  egress:
    - to: [{podSelector: {}}]
      ports: *ports
