apiVersion: v1
kind: ConfigMap
metadata:
  name: wavegraph
data:
  WAVEGRAPH_LOG_FORMAT: json
  WAVEGRAPH_GRACE_SECONDS: "50"
