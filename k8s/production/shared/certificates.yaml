apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  name: self-signed
spec:
  selfSigned: {}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: authority
spec:
  secretName: authority
  isCA: true
  commonName: Sparelane
  duration: 87600h
  # With the same key, certificates from before a renewal stay valid.
  privateKey: {algorithm: ECDSA, rotationPolicy: Never}
  issuerRef: {name: self-signed}
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  name: sparelane
spec:
  ca: {secretName: authority}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: nats
spec:
  secretName: nats-tls
  dnsNames: [nats, nats.sparelane, nats-0.nats-nodes, nats-1.nats-nodes, nats-2.nats-nodes]
  usages: [digital signature, server auth, client auth]
  duration: 720h
  privateKey: {algorithm: ECDSA, rotationPolicy: Always}
  issuerRef: {name: sparelane}
---
# For platform teams.
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: subscriber
spec:
  secretName: subscriber-tls
  dnsNames: [subscriber]
  usages: [digital signature, client auth]
  duration: 720h
  privateKey: {algorithm: ECDSA, rotationPolicy: Always}
  issuerRef: {name: sparelane}
