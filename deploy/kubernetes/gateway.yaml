# The Collector that every daemon sends to. Its configuration is the one that Compose uses:
#
#   kubectl create configmap nputrace-gateway --from-file deploy/collector/collector.yaml

apiVersion: apps/v1
kind: Deployment
metadata:
  name: nputrace-gateway
spec:
  replicas: 2
  selector:
    matchLabels: &labels {app.kubernetes.io/name: nputrace-gateway}
  template:
    metadata:
      labels: *labels
    spec:
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: collector
          image: otel/opentelemetry-collector:0.165.0
          args: [--config, /etc/collector/collector.yaml]
          env:
            - {name: TRACES_ENDPOINT, value: "http://jaeger:4318"} # your backends
            - {name: METRICS_ENDPOINT, value: "http://prometheus:9090/api/v1/otlp"}
          readinessProbe:
            httpGet: {port: 13133}
          resources:
            requests: {cpu: 200m, memory: 256Mi}
            limits: {memory: 512Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/collector}
      volumes:
        - {name: config, configMap: {name: nputrace-gateway}}
---
apiVersion: v1
kind: Service
metadata:
  name: nputrace-gateway
spec:
  selector: {app.kubernetes.io/name: nputrace-gateway}
  ports:
    - {name: otlp-grpc, port: 4317}
    - {name: otlp-http, port: 4318}
