apiVersion: apps/v1
kind: Deployment
metadata:
  name: wavegraph-coordinator
spec:
  replicas: 2
  selector:
    matchLabels: &labels {app.kubernetes.io/name: wavegraph, app.kubernetes.io/component: coordinator}
  template:
    metadata:
      labels: *labels
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false # or the Service would set variables that begin with WAVEGRAPH_
      securityContext: {runAsNonRoot: true, seccompProfile: {type: RuntimeDefault}}
      containers:
        - name: coordinator
          image: wavegraph
          command: [wavegraph, coordinator]
          envFrom:
            - configMapRef: {name: wavegraph}
          env:
            - {name: WAVEGRAPH_URL, valueFrom: {secretKeyRef: {name: wavegraph, key: url}}}
          readinessProbe: # No liveness probe: an outage of Redis would restart every pod, and they recover by themselves.
            exec: {command: [wavegraph, health, coordinator]}
            periodSeconds: 20
            timeoutSeconds: 10
          resources: {requests: {cpu: 250m, memory: 256Mi}, limits: {memory: 1Gi}}
          securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: wavegraph-coordinator
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: wavegraph, app.kubernetes.io/component: coordinator}
