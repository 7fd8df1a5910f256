# For boards that are nodes: one daemon on each node that has the label nputrace=board. Models
# write to /var/lib/npu-captures/<model>/ on their node, and the node's name is the board's.

apiVersion: v1
kind: ConfigMap
metadata:
  name: nputrace-board
data:
  # Kubernetes kills the whole container at its memory limit, so the worker's own limit, and
  # 150 MiB for the main process, must fit in it.
  nputrace.toml: |
    worker_memory_mib = 360
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: nputrace-board
spec:
  selector:
    matchLabels: &labels {app.kubernetes.io/name: nputrace-board}
  template:
    metadata:
      labels: *labels
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "9464"}
    spec:
      nodeSelector: {nputrace: board}
      automountServiceAccountToken: false
      securityContext:
        seccompProfile: {type: RuntimeDefault}
      initContainers:
        # The state must outlive the pod, and the kubelet makes a host directory for root alone.
        - name: own-the-state
          image: nputrace:0.2.0
          command: [chown, "10001:10001", /var/lib/nputrace]
          securityContext:
            runAsUser: 0
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL], add: [CHOWN]}
          volumeMounts:
            - {name: state, mountPath: /var/lib/nputrace}
      containers:
        - name: nputrace
          image: nputrace:0.2.0
          args:
            - watch
            - /captures
            - --config=/etc/nputrace/nputrace.toml
            - --board=$(NODE_NAME)
            - --path-template={model}/*
            - --otlp=http://nputrace-gateway:4318
            - --listen=0.0.0.0:9464
            - --log-format=json
            - --workers=1
          env:
            - {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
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
            requests: {cpu: 20m, memory: 128Mi}
            limits: {memory: 512Mi}
          volumeMounts:
            - {name: captures, mountPath: /captures, readOnly: true}
            - {name: config, mountPath: /etc/nputrace}
            - {name: state, mountPath: /var/lib/nputrace}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: captures, hostPath: {path: /var/lib/npu-captures, type: DirectoryOrCreate}}
        - {name: state, hostPath: {path: /var/lib/nputrace, type: DirectoryOrCreate}}
        - {name: config, configMap: {name: nputrace-board}}
        - {name: tmp, emptyDir: {}}
