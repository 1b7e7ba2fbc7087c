# The gateway alone: Consul and Elasticsearch are yours. See docs/deployment.md for the Secret.
apiVersion: v1
kind: ConfigMap
metadata: {name: cragway}
data:
  CRAGWAY_CONSUL__URL: http://consul-server.consul:8500
  CRAGWAY_ELASTICSEARCH__URL: http://elasticsearch.search:9200
---
apiVersion: v1
kind: Service
metadata:
  name: cragway
  labels: {app: cragway}
spec:
  selector: {app: cragway}
  ports: [{name: http, port: 8000, targetPort: http}]
---
apiVersion: v1
kind: Service
metadata: {name: cragway-replicas}
spec:
  clusterIP: None
  selector: {app: cragway}
  ports: [{name: http, port: 8000, targetPort: http}]
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: cragway}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: cragway}
---
# Each replica keeps its volume, so that it can restart from its snapshot while Consul is down.
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: cragway}
spec:
  serviceName: cragway-replicas
  replicas: 2
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app: cragway}
  template:
    metadata:
      labels: {app: cragway}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false # They would set CRAGWAY_PORT and the like.
      terminationGracePeriodSeconds: 75 # The pause below, a question's 60 s, and the last spans.
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: gateway
          image: example.com/cragway:0.3.0 # Build deploy/Dockerfile and push it.
          ports: [{name: http, containerPort: 8000}]
          envFrom:
            - configMapRef: {name: cragway}
            - secretRef: {name: cragway}
          resources:
            requests: {cpu: "2", memory: 2Gi}
            limits: {memory: 4Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          # The port opens once the models are loaded, and the first start downloads them.
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 5
            failureThreshold: 180
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
          lifecycle:
            preStop: # Traffic keeps coming for a moment after a pod is told to stop.
              exec: {command: [sleep, "5"]}
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: tmp, emptyDir: {}}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 5Gi}
