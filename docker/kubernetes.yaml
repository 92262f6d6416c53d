# Three replicas of the policy server, and their state store. Create the secret first, as docs/containers.md shows.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: matchfit-policies
spec:
  replicas: 3
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: &labels
      app.kubernetes.io/name: matchfit-policies
  template:
    metadata:
      labels: *labels
    spec:
      terminationGracePeriodSeconds: 75 # The preStop delay, the drain, and a margin of 10 s.
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: policies
          image: matchfit:cpu
          args: [serve, --drain-seconds, "60", --http-port, "8000", --metrics-port, "9090"]
          env:
            - name: MATCHFIT_TOKEN
              valueFrom: &token
                secretKeyRef: {name: matchfit, key: token}
            - {name: MATCHFIT_TRUSTED_NETWORK, value: "1"} # The token crosses the cluster's network without TLS.
            - {name: MATCHFIT_STATE_STORE, value: "redis://matchfit-store:6379"}
            - name: MATCHFIT_STATE_STORE_PASSWORD
              valueFrom: *token
          ports:
            - {name: grpc, containerPort: 50051}
            - {name: http, containerPort: 8000}
            - {name: metrics, containerPort: 9090}
          startupProbe:
            grpc: {port: 50051}
            periodSeconds: 1
            failureThreshold: 120
          readinessProbe:
            grpc: {port: 50051}
            periodSeconds: 2
            timeoutSeconds: 2
          livenessProbe:
            grpc: {port: 50051}
            timeoutSeconds: 5
          lifecycle:
            preStop:
              exec: {command: [sleep, "5"]} # Wait until the Service sends no new connection here.
          resources:
            requests: {cpu: 250m, memory: 512Mi}
            limits: {cpu: "2", memory: 1536Mi} # docs/deployment.md gives the memory bound.
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
---
apiVersion: v1
kind: Service
metadata:
  name: matchfit-policies
spec:
  selector:
    app.kubernetes.io/name: matchfit-policies
  ports:
    - {name: grpc, port: 50051, targetPort: grpc, appProtocol: grpc}
    - {name: http, port: 8000, targetPort: http, appProtocol: http}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: matchfit-policies
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: matchfit-policies
---
# The store keeps nothing on disk, since state from an old snapshot would be wrong. A restart ends its sequences.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: matchfit-store
spec:
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels: &labels
      app.kubernetes.io/name: matchfit-store
  template:
    metadata:
      labels: *labels
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: store
          image: matchfit:cpu
          command: [redis-server, --save, "", --maxmemory, 512mb, --requirepass, $(PASSWORD)]
          env:
            - name: PASSWORD
              valueFrom:
                secretKeyRef: {name: matchfit, key: token}
          ports:
            - {name: redis, containerPort: 6379}
          readinessProbe:
            tcpSocket: {port: redis}
            periodSeconds: 2
          resources:
            requests: {cpu: 100m, memory: 256Mi}
            limits: {memory: 768Mi}
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
---
apiVersion: v1
kind: Service
metadata:
  name: matchfit-store
spec:
  selector:
    app.kubernetes.io/name: matchfit-store
  ports:
    - {name: redis, port: 6379, targetPort: redis}
