apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: nats
spec:
  serviceName: nats-nodes
  replicas: 1
  # JetStream is healthy only once a majority is up.
  podManagementPolicy: Parallel
  minReadySeconds: 10
  selector:
    matchLabels: &broker {app.kubernetes.io/name: nats, app.kubernetes.io/component: broker}
  template:
    metadata:
      labels: *broker
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      # The reloader signals the server when its certificate or configuration changes.
      shareProcessNamespace: true
      terminationGracePeriodSeconds: 60
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - {topologyKey: kubernetes.io/hostname, labelSelector: {matchLabels: *broker}}
      containers:
        - name: nats
          image: nats:2.10.29-alpine
          command: [nats-server, --config, /etc/nats/config/nats.conf]
          env:
            - {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
          ports:
            - {name: client, containerPort: 4222}
            - {name: cluster, containerPort: 6222}
            - {name: monitor, containerPort: 8222}
          startupProbe: {httpGet: {port: monitor, path: /healthz}, failureThreshold: 90}
          readinessProbe: {httpGet: {port: monitor, path: "/healthz?js-server-only=true"}}
          livenessProbe: {httpGet: {port: monitor, path: "/healthz?js-enabled-only=true"}, timeoutSeconds: 5}
          lifecycle:
            preStop: {exec: {command: [nats-server, --signal, ldm=/var/run/nats/nats.pid]}}
          resources:
            requests: {cpu: 250m, memory: 256Mi}
            limits: {memory: 2Gi}
          securityContext: &confined
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - &config {name: config, mountPath: /etc/nats/config, readOnly: true}
            - &tls {name: tls, mountPath: /etc/nats/tls, readOnly: true}
            - &pid {name: pid, mountPath: /var/run/nats}
            - {name: data, mountPath: /data}
        - name: reloader
          image: natsio/nats-server-config-reloader:0.18.2
          args:
            - -pid=/var/run/nats/nats.pid
            - -config=/etc/nats/config/nats.conf
            - -config=/etc/nats/config/nats-users.conf
            - -config=/etc/nats/tls/tls.crt
            - -config=/etc/nats/tls/ca.crt
          resources:
            requests: {cpu: 10m, memory: 16Mi}
            limits: {memory: 64Mi}
          securityContext: *confined
          volumeMounts: [*config, *tls, *pid]
      volumes:
        - {name: config, configMap: {name: nats}}
        - {name: tls, secret: {secretName: nats-tls, defaultMode: 0440}}
        - {name: pid, emptyDir: {}}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          # Each service's stream keeps its last 256 MiB.
          requests: {storage: 5Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: nats
spec:
  selector: {app.kubernetes.io/name: nats}
  ports: [{name: client, port: 4222}]
---
apiVersion: v1
kind: Service
metadata:
  name: nats-nodes
spec:
  clusterIP: None
  # The nodes must find each other before any is ready.
  publishNotReadyAddresses: true
  selector: {app.kubernetes.io/name: nats}
  ports: [{name: cluster, port: 6222}]
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: nats
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: nats}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: nats
spec:
  podSelector: &nats
    matchLabels: {app.kubernetes.io/name: nats}
  policyTypes: [Ingress, Egress]
  ingress:
    - ports: [{port: 4222}]
      from:
        - podSelector:
            matchLabels: {app.kubernetes.io/component: server}
        - namespaceSelector:
            matchLabels: {sparelane/platform: "true"}
    - {ports: [{port: 6222}], from: [{podSelector: *nats}]}
  egress:
    - {ports: [{port: 6222}], to: [{podSelector: *nats}]}
