# For a service that also serves HTTPS, under the certificate in the Secret `public-tls`.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - target: {kind: Deployment}
    patch: |
      - op: add
        path: /spec/template/spec/containers/0/ports/-
        value: {name: https, containerPort: 8443}
      - op: add
        path: /spec/template/spec/containers/0/env/-
        value: {name: SPARELANE_HTTP_LISTEN, value: "0.0.0.0:8443"}
      - op: add
        path: /spec/template/spec/containers/0/env/-
        value: {name: SPARELANE_HTTP_TLS_DIR, value: /etc/sparelane/http-tls}
      - op: add
        path: /spec/template/spec/containers/0/volumeMounts/-
        value: {name: http-tls, mountPath: /etc/sparelane/http-tls, readOnly: true}
      - op: add
        path: /spec/template/spec/volumes/-
        value: {name: http-tls, secret: {secretName: public-tls, defaultMode: 288}}
  - target: {kind: NetworkPolicy}
    patch: |
      - op: add
        path: /spec/ingress/-
        value: {ports: [{port: 8443}]}
