apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: NAME
spec:
  secretName: NAME-tls
  # The service's identity, to its peers and to NATS.
  dnsNames: [NAME]
  usages: [digital signature, server auth, client auth]
  duration: 720h
  privateKey: {algorithm: ECDSA, rotationPolicy: Always}
  issuerRef: {name: sparelane}
