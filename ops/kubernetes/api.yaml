apiVersion: apps/v1
kind: Deployment
metadata:
  name: wavegraph-api
spec:
  replicas: 2
  selector:
    matchLabels: &labels {app.kubernetes.io/name: wavegraph, app.kubernetes.io/component: api}
  template:
    metadata:
      labels: *labels
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false # or the Service would set variables that begin with WAVEGRAPH_
      securityContext: {runAsNonRoot: true, seccompProfile: {type: RuntimeDefault}}
      containers:
        - name: api
          image: wavegraph
          command: [wavegraph, serve, --host, 0.0.0.0, --port, "8421"]
          ports: [{name: http, containerPort: 8421}]
          envFrom:
            - configMapRef: {name: wavegraph}
          env:
            - {name: WAVEGRAPH_URL, valueFrom: {secretKeyRef: {name: wavegraph, key: url}}}
            - {name: WAVEGRAPH_API_TOKEN, valueFrom: {secretKeyRef: {name: wavegraph, key: token}}}
            - {name: WAVEGRAPH_API_READ_TOKEN, valueFrom: {secretKeyRef: {name: wavegraph, key: read-token}}}
          startupProbe: {httpGet: {path: /v1/health, port: http}, periodSeconds: 2, failureThreshold: 30}
          livenessProbe: {httpGet: {path: /v1/health, port: http}, timeoutSeconds: 5}
          readinessProbe: {httpGet: {path: /v1/ready, port: http}, timeoutSeconds: 5}
          lifecycle:
            preStop: {exec: {command: [sleep, "5"]}} # until the Service has stopped sending requests here
          resources: {requests: {cpu: 100m, memory: 256Mi}, limits: {memory: 1Gi}}
          securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
---
apiVersion: v1
kind: Service
metadata:
  name: wavegraph-api
spec:
  selector: {app.kubernetes.io/name: wavegraph, app.kubernetes.io/component: api}
  ports: [{name: http, port: 8421, targetPort: http}]
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: wavegraph-api
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: wavegraph, app.kubernetes.io/component: api}
