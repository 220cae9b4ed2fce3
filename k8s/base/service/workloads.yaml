# One document, so that the three workloads can share anchors.
apiVersion: v1
kind: List
items:
  - apiVersion: apps/v1
    kind: Deployment
    metadata:
      name: NAME
    spec:
      # Callers must be able to find a new replica before an old one goes, and a cluster's DNS
      # may keep an answer for this long.
      minReadySeconds: 30
      strategy:
        rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
      selector:
        matchLabels: &server {app.kubernetes.io/component: server}
      template:
        metadata:
          labels: *server
          annotations: {prometheus.io/scrape: "true", prometheus.io/port: "9464"}
        spec:
          automountServiceAccountToken: false
          enableServiceLinks: false
          securityContext: &non-root
            runAsNonRoot: true
            runAsUser: 10001
            runAsGroup: 10001
            fsGroup: 10001
            seccompProfile: {type: RuntimeDefault}
          # Calls to the provider finish, and their answers are stored, within this. A payout
          # through Stripe is several calls of up to 80 seconds.
          terminationGracePeriodSeconds: 300
          topologySpreadConstraints:
            - {topologyKey: topology.kubernetes.io/zone, maxSkew: 1, whenUnsatisfiable: ScheduleAnyway, labelSelector: {matchLabels: *server}}
            - {topologyKey: kubernetes.io/hostname, maxSkew: 1, whenUnsatisfiable: ScheduleAnyway, labelSelector: {matchLabels: *server}}
          containers:
            - name: sparelane
              image: sparelane
              command: [sparelane]
              args: [serve, NAME]
              envFrom: &settings
                - secretRef: {name: NAME}
                - configMapRef: {name: settings}
                - configMapRef: {name: digests}
              env: &environment
                - &database-url
                  name: SPARELANE_DATABASE_URL
                  valueFrom:
                    secretKeyRef: {name: NAME-db-app, key: uri}
                - &database-tls {name: PGSSLMODE, value: verify-full}
                - &database-ca {name: PGSSLROOTCERT, value: /etc/sparelane/database/ca.crt}
                - {name: SPARELANE_TLS_DIR, value: /etc/sparelane/tls}
                - {name: SPARELANE_NATS_URL, value: "tls://nats:4222"}
                - {name: SPARELANE_LISTEN, value: "0.0.0.0:50051"}
                - {name: SPARELANE_HEALTH_LISTEN, value: "0.0.0.0:50052"}
                - {name: SPARELANE_METRICS_LISTEN, value: "0.0.0.0:9464"}
              ports:
                - {name: grpc, containerPort: 50051}
                # The kubelet has no certificate, so health has a port of its own.
                - {name: health, containerPort: 50052}
                - {name: metrics, containerPort: 9464}
              # A new release waits for its migration job before it listens.
              startupProbe: {grpc: {port: 50052}, periodSeconds: 2, timeoutSeconds: 2, failureThreshold: 300}
              readinessProbe: {grpc: {port: 50052}, periodSeconds: 5, timeoutSeconds: 3}
              livenessProbe: {grpc: {port: 50052, service: liveness}, timeoutSeconds: 5, failureThreshold: 6}
              lifecycle:
                # Callers learn that a replica is going only after it has been told.
                preStop: {sleep: {seconds: 5}}
              resources:
                # A replica is one Python process, so it uses one core at most.
                requests: {cpu: 500m, memory: 256Mi}
                limits: {memory: 1Gi}
              securityContext: &confined
                allowPrivilegeEscalation: false
                readOnlyRootFilesystem: true
                capabilities: {drop: [ALL]}
              volumeMounts:
                - &at-database {name: database, mountPath: /etc/sparelane/database, readOnly: true}
                - &at-tls {name: tls, mountPath: /etc/sparelane/tls, readOnly: true}
                - {name: tmp, mountPath: /tmp}
          volumes:
            - &database
              name: database
              secret:
                secretName: NAME-db-ca
                # The same Secret holds the authority's private key.
                items: [{key: ca.crt, path: ca.crt}]
            - &tls
              name: tls
              secret: {secretName: NAME-tls, defaultMode: 0440}
            - {name: tmp, emptyDir: {sizeLimit: 1Gi}}

  - apiVersion: batch/v1
    kind: Job
    metadata:
      name: NAME-migrate
    spec:
      # A Job cannot be changed, so it makes way for the next release's.
      ttlSecondsAfterFinished: 60
      # In a new deployment, it starts before its database.
      backoffLimit: 20
      template:
        metadata:
          labels: {app.kubernetes.io/component: migration}
        spec:
          restartPolicy: Never
          automountServiceAccountToken: false
          enableServiceLinks: false
          securityContext: *non-root
          containers:
            - name: sparelane
              image: sparelane
              command: [sparelane]
              args: [migrate, NAME]
              env: [*database-url, *database-tls, *database-ca]
              resources: &small
                requests: {cpu: 100m, memory: 256Mi}
                limits: {memory: 512Mi}
              securityContext: *confined
              volumeMounts: [*at-database]
          volumes: [*database]

  - apiVersion: batch/v1
    kind: CronJob
    metadata:
      name: NAME-archive
    spec:
      schedule: 30 3 * * *
      timeZone: Australia/Sydney
      concurrencyPolicy: Forbid
      jobTemplate:
        spec:
          template:
            metadata:
              labels: {app.kubernetes.io/component: archive}
            spec:
              restartPolicy: Never
              automountServiceAccountToken: false
              enableServiceLinks: false
              securityContext: *non-root
              containers:
                - name: sparelane
                  image: sparelane
                  command: [sparelane]
                  args: [archive, write, NAME, /archive]
                  envFrom: *settings
                  env: *environment
                  resources: *small
                  securityContext: *confined
                  volumeMounts: [*at-database, *at-tls, {name: archive, mountPath: /archive}]
              volumes:
                - *database
                - *tls
                - name: archive
                  persistentVolumeClaim: {claimName: NAME-archive}

  - apiVersion: v1
    kind: PersistentVolumeClaim
    metadata:
      name: NAME-archive
    spec:
      accessModes: [ReadWriteOnce]
      resources:
        requests: {storage: 20Gi}
