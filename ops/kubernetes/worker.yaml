apiVersion: apps/v1
kind: Deployment
metadata:
  name: wavegraph-worker
spec:
  selector:
    matchLabels: &labels {app.kubernetes.io/name: wavegraph, app.kubernetes.io/component: worker}
  template:
    metadata:
      labels: *labels
    spec:
      terminationGracePeriodSeconds: 60 # WAVEGRAPH_GRACE_SECONDS, and time to hand back what did not finish
      shareProcessNamespace: true # so that the pod's first process reaps what killed nodes leave behind
      automountServiceAccountToken: false
      enableServiceLinks: false # or the Service would set variables that begin with WAVEGRAPH_
      securityContext: {runAsNonRoot: true, seccompProfile: {type: RuntimeDefault}}
      containers:
        - name: worker
          image: wavegraph-worker
          command: [wavegraph, worker, words, --concurrency, "4"] # your module in place of words
          envFrom:
            - configMapRef: {name: wavegraph}
          env:
            - {name: WAVEGRAPH_URL, valueFrom: {secretKeyRef: {name: wavegraph, key: url}}}
          readinessProbe: # No liveness probe: an outage of Redis would restart every pod, and they recover by themselves.
            exec: {command: [wavegraph, health, worker]}
            periodSeconds: 20
            timeoutSeconds: 10
          resources: {requests: {cpu: "1", memory: 512Mi}, limits: {memory: 2Gi}}
          securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
---
# One pod for every four nodes that are running or waiting. ops/prometheus/adapter.yml supplies the metric.
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: wavegraph-worker
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: wavegraph-worker}
  minReplicas: 2
  maxReplicas: 20
  metrics:
    - type: External
      external:
        metric: {name: wavegraph_slots_wanted}
        target: {type: AverageValue, averageValue: "4"} # --concurrency
  behavior:
    scaleDown: # Slowly, since a node that outlasts the drain starts again.
      stabilizationWindowSeconds: 300
      policies: [{type: Pods, value: 1, periodSeconds: 60}]
