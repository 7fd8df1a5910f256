# For a share that is too much for one daemon. Each pod takes a part, by the last character of the
# board's name, and the last pod takes whatever is left. A board that moves to another part is
# exported again, since each pod has its own state.
#
# A pod answers only to the names in allowed_hosts. In another namespace, replace `default` there.
#
# Kubernetes kills the whole container at its memory limit, so the workers' own limits, and 150 MiB
# for the main process, must fit in it.

apiVersion: v1
kind: ConfigMap
metadata:
  name: nputrace-share
data:
  nputrace-share-0.toml: |
    worker_memory_mib = 430
    [[watch]]
    path = "/captures"
    path_templates = ["{board}/{model}/{run}/*"]
    include = ["/*[0-2]/"]
    [listen]
    allowed_hosts = [
      "nputrace-share", "nputrace-share.default", "nputrace-share.default.svc",
      "nputrace-share.default.svc.cluster.local",
      "nputrace-share-0.nputrace-share", "nputrace-share-0.nputrace-share.default",
      "nputrace-share-0.nputrace-share.default.svc",
      "nputrace-share-0.nputrace-share.default.svc.cluster.local",
    ]
  nputrace-share-1.toml: |
    worker_memory_mib = 430
    [[watch]]
    path = "/captures"
    path_templates = ["{board}/{model}/{run}/*"]
    include = ["/*[3-5]/"]
    [listen]
    allowed_hosts = [
      "nputrace-share", "nputrace-share.default", "nputrace-share.default.svc",
      "nputrace-share.default.svc.cluster.local",
      "nputrace-share-1.nputrace-share", "nputrace-share-1.nputrace-share.default",
      "nputrace-share-1.nputrace-share.default.svc",
      "nputrace-share-1.nputrace-share.default.svc.cluster.local",
    ]
  nputrace-share-2.toml: |
    worker_memory_mib = 430
    [[watch]]
    path = "/captures"
    path_templates = ["{board}/{model}/{run}/*"]
    exclude = ["/*[0-5]/"]
    [listen]
    allowed_hosts = [
      "nputrace-share", "nputrace-share.default", "nputrace-share.default.svc",
      "nputrace-share.default.svc.cluster.local",
      "nputrace-share-2.nputrace-share", "nputrace-share-2.nputrace-share.default",
      "nputrace-share-2.nputrace-share.default.svc",
      "nputrace-share-2.nputrace-share.default.svc.cluster.local",
    ]
---
apiVersion: v1
kind: Service
metadata:
  name: nputrace-share
spec:
  clusterIP: None
  selector: {app.kubernetes.io/name: nputrace-share}
  ports:
    - {name: http, port: 9464}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: nputrace-share
spec:
  replicas: 3 # one for each file above
  serviceName: nputrace-share
  podManagementPolicy: Parallel
  selector:
    matchLabels: &labels {app.kubernetes.io/name: nputrace-share}
  template:
    metadata:
      labels: *labels
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "9464"}
    spec:
      automountServiceAccountToken: false
      securityContext:
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: nputrace
          image: nputrace:0.2.0
          args:
            - watch
            - --config=/etc/nputrace/$(POD_NAME).toml
            - --otlp=http://nputrace-gateway:4318
            - --listen=0.0.0.0:9464
            - --log-format=json
            - --workers=2
          env:
            - {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
          ports:
            - {name: http, containerPort: 9464}
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 30
            timeoutSeconds: 10
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            timeoutSeconds: 10
          securityContext:
            runAsNonRoot: true
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          resources:
            requests: {cpu: "1", memory: 256Mi}
            limits: {memory: 1Gi}
          volumeMounts:
            - {name: captures, mountPath: /captures, readOnly: true}
            - {name: config, mountPath: /etc/nputrace}
            - {name: state, mountPath: /var/lib/nputrace}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: captures, persistentVolumeClaim: {claimName: captures, readOnly: true}} # yours
        - {name: config, configMap: {name: nputrace-share}}
        - {name: tmp, emptyDir: {}}
  volumeClaimTemplates:
    - metadata:
        name: state
      spec:
        accessModes: [ReadWriteOnce] # a block device: SQLite is not safe on NFS
        resources:
          requests: {storage: 5Gi}
