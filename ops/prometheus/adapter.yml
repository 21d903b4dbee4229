# For prometheus-adapter's --config. It offers a recording rule of rules.yml to the workers' autoscaler.
externalRules:
  - seriesQuery: '{__name__="wavegraph:slots_wanted", namespace!=""}'
    resources:
      overrides:
        namespace: {resource: namespace}
    name: {as: wavegraph_slots_wanted}
    metricsQuery: max(<<.Series>>{<<.LabelMatchers>>})
