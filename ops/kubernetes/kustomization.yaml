# kubectl apply -k ops/kubernetes, once the Secret exists. docs/deploying.md has the steps.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [settings.yaml, coordinator.yaml, worker.yaml, api.yaml]
images:
  - {name: wavegraph, newName: registry.example.com/wavegraph, newTag: 0.1.0} # from ops/Dockerfile
  - {name: wavegraph-worker, newName: registry.example.com/my-graphs, newTag: "1"} # the same, with your code on top
