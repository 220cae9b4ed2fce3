apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: postgres
spec:
  serviceName: postgres
  selector:
    matchLabels: &postgres {app.kubernetes.io/name: postgres}
  template:
    metadata:
      labels: *postgres
    spec:
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 999
        runAsGroup: 999
        fsGroup: 999
        # PostgreSQL refuses a data folder that the group may write to.
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: postgres
          image: postgres:17
          args:
            - --max_connections=200
            - --hba_file=/etc/postgres/pg_hba.conf
            - --ssl=on
            - --ssl_cert_file=/etc/postgres-tls/tls.crt
            - --ssl_key_file=/etc/postgres-tls/tls.key
          env:
            - {name: PGDATA, value: /data/postgres}
            - {name: POSTGRES_INITDB_ARGS, value: --encoding=UTF8 --locale=C}
            - {name: POSTGRES_PASSWORD, valueFrom: {secretKeyRef: {name: postgres, key: password}}}
          ports: [{name: postgres, containerPort: 5432}]
          readinessProbe: {exec: {command: [pg_isready, --host=127.0.0.1]}, periodSeconds: 2}
          resources:
            requests: {cpu: 100m, memory: 256Mi}
            limits: {memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: config, mountPath: /etc/postgres}
            - {name: config, mountPath: /docker-entrypoint-initdb.d}
            - {name: tls, mountPath: /etc/postgres-tls}
            - {name: tmp, mountPath: /tmp}
            - {name: tmp, mountPath: /var/run/postgresql}
      volumes:
        - {name: config, configMap: {name: postgres}}
        - {name: tls, secret: {secretName: postgres-tls, defaultMode: 0440}}
        - {name: tmp, emptyDir: {}}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 5Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: postgres
spec:
  selector: {app.kubernetes.io/name: postgres}
  ports: [{name: postgres, port: 5432}]
