apiVersion: v1
kind: Service
metadata:
  name: NAME
spec:
  # gRPC keeps its connections, so a virtual address would never reach a new replica.
  clusterIP: None
  # Callers check each replica's health themselves. A name with no address makes gRPC back off
  # for up to two minutes, which would be added to any outage of the whole service.
  publishNotReadyAddresses: true
  selector: {app.kubernetes.io/component: server}
  ports:
    - {name: grpc, port: 50051, appProtocol: grpc}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: NAME
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: NAME}
  policyTypes: [Ingress, Egress]
  # Peers are chosen by expressions, since kustomize adds this service's name to any matchLabels.
  ingress:
    - ports: [{port: 50051}]
      from:
        - podSelector:
            matchExpressions: [{key: app.kubernetes.io/component, operator: In, values: [server, archive]}]
        - namespaceSelector:
            matchLabels: {sparelane/platform: "true"}
    - ports: [{port: 9464}]
      from: &monitoring
        - namespaceSelector:
            matchLabels: {sparelane/monitoring: "true"}
  egress:
    - ports: [{port: 50051}]
      to:
        - podSelector:
            matchExpressions: [{key: app.kubernetes.io/component, operator: In, values: [server]}]
    - ports: [{port: 4222}]
      to:
        - podSelector:
            matchExpressions: [{key: app.kubernetes.io/component, operator: In, values: [broker]}]
    - ports: [{port: 4317}, {port: 4318}]
      to: *monitoring
