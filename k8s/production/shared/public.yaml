# The gateway ends TLS itself.
apiVersion: v1
kind: Service
metadata:
  name: public
spec:
  type: LoadBalancer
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
  # The one encoding that the HTTP server promises to read.
  privateKey: {algorithm: ECDSA, encoding: PKCS8, rotationPolicy: Always}
  # Yours: one that browsers and providers trust. It must prove the name by DNS, as nothing here
  # answers on port 80.
  issuerRef: {kind: ClusterIssuer, name: public}
