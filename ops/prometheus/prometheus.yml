# Any API process reports the whole cluster, so the Kubernetes Service, or any load balancer, is the only target.
global: {scrape_interval: 15s, evaluation_interval: 15s}
rule_files: [rules.yml]
scrape_configs:
  - job_name: wavegraph
    authorization: {credentials_file: /etc/prometheus/wavegraph/read-token}
    static_configs:
      - targets: ["wavegraph-api.default.svc:8421"]
        labels: {namespace: default} # where the autoscaler looks for its metric
