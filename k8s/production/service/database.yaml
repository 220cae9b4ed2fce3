# CloudNativePG makes the Secrets NAME-db-app and NAME-db-ca, which the service mounts.
apiVersion: postgresql.cnpg.io/v1
kind: Cluster
metadata:
  name: NAME-db
spec:
  instances: 3
  primaryUpdateMethod: switchover
  postgresql:
    # A failover must not lose the record that a charge was sent.
    synchronous: {method: any, number: 1, dataDurability: required, failoverQuorum: true}
    parameters:
      # Thirteen for each replica, with room for a rollout and the jobs.
      max_connections: "150"
      shared_buffers: 512MB
      # An error's DETAIL quotes the row, with its payer's details.
      log_error_verbosity: terse
    pg_hba:
      - hostnossl all all all reject
  resources:
    requests: {cpu: 500m, memory: 2Gi}
    limits: {memory: 2Gi}
  storage: {size: 50Gi}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: NAME-db
spec:
  podSelector:
    matchLabels: {cnpg.io/cluster: NAME-db}
  policyTypes: [Ingress, Egress]
  ingress:
    - ports: [{port: 5432}]
      from:
        - podSelector:
            matchLabels: {app.kubernetes.io/name: NAME}
    - ports: [{port: 5432}, {port: 8000}]
      from:
        - podSelector:
            matchLabels: {cnpg.io/cluster: NAME-db}
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: cnpg-system}
    - ports: [{port: 9187}]
      from:
        - namespaceSelector:
            matchLabels: {sparelane/monitoring: "true"}
  egress:
    # Its other instances, the Kubernetes API and the store for backups.
    - ports: [{port: 5432}, {port: 8000}, {port: 443}, {port: 6443}]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: NAME-to-db
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: NAME}
  policyTypes: [Egress]
  egress:
    - ports: [{port: 5432}]
      to:
        - podSelector:
            matchLabels: {cnpg.io/cluster: NAME-db}
