# The gateway ends TLS itself.
apiVersion: v1
kind: Service
metadata:
  name: public
spec:
  type: LoadBalancer
  # Keeps the caller's address.
  externalTrafficPolicy: Local
  selector: {app.kubernetes.io/name: gateway, app.kubernetes.io/component: server}
  ports: [{name: https, port: 443, targetPort: https}]
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: public
spec:
  secretName: public-tls
  dnsNames: [HOST OF SPARELANE_PUBLIC_URL]
  privateKey: {algorithm: ECDSA, rotationPolicy: Always}
  # Yours: one that browsers and providers trust.
  issuerRef: {kind: ClusterIssuer, name: public}
