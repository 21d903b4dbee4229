# Each alert is shown to fire, and to stay quiet in the nearest case that is fine. Samples are a minute apart.
rule_files: [rules.yml]
tests:
  - name: demand counts the served queues, once however many replicas report them
    interval: 1m
    input_series:
      - {series: 'wavegraph_worker_slots_busy{instance="a"}', values: 4 0}
      - {series: 'wavegraph_worker_slots_busy{instance="b"}', values: 4 0}
      - {series: 'wavegraph_queue_depth{instance="a", version="new"}', values: 10 0}
      - {series: 'wavegraph_queue_depth{instance="b", version="new"}', values: 10 0}
      - {series: 'wavegraph_queue_depth{instance="a", version="old"}', values: 99 99}
      - {series: 'wavegraph_queue_workers{instance="a", version="new"}', values: 1 1}
      - {series: 'wavegraph_queue_workers{instance="b", version="new"}', values: 1 1}
      - {series: 'wavegraph_queue_workers{instance="a", version="old"}', values: 0 0}
    promql_expr_test:
      - {expr: "wavegraph:slots_wanted", eval_time: 0m, exp_samples: [{labels: "wavegraph:slots_wanted", value: 14}]}
      - {expr: "wavegraph:slots_wanted", eval_time: 1m, exp_samples: [{labels: "wavegraph:slots_wanted", value: 0}]}

  - name: one replica that answers is enough
    interval: 1m
    input_series:
      - {series: 'up{job="wavegraph", instance="a"}', values: 0x10}
      - {series: 'up{job="wavegraph", instance="b"}', values: 1x4 0x5}
    alert_rule_test:
      - {alertname: WavegraphUnreachable, eval_time: 6m}
      - alertname: WavegraphUnreachable
        eval_time: 7m
        exp_alerts:
          - exp_labels: {severity: page}
            exp_annotations: &unreachable {summary: "No metrics can be read, so Redis or every API process is down."}

  - name: no replica at all is unreachable too
    interval: 1m
    alert_rule_test:
      - alertname: WavegraphUnreachable
        eval_time: 2m
        exp_alerts: [{exp_labels: {severity: page, job: wavegraph}, exp_annotations: *unreachable}]

  - name: a coordinator may restart, but not stay away
    interval: 1m
    input_series:
      - {series: wavegraph_coordinators, values: 2 0 1 0 0}
    alert_rule_test:
      - {alertname: WavegraphNoCoordinator, eval_time: 1m}
      - alertname: WavegraphNoCoordinator
        eval_time: 4m
        exp_alerts:
          - exp_labels: {severity: page}
            exp_annotations: {summary: "No coordinator is alive, so no run advances."}

  - name: a queue is either unserved or slow, and a deep one that moves is neither
    interval: 1m
    input_series:
      - {series: 'wavegraph_queue_depth{graph="g", version="old", queue="gpu"}', values: 1x20}
      - {series: 'wavegraph_queue_workers{graph="g", version="old", queue="gpu"}', values: 0x20}
      - {series: 'wavegraph_queue_age_seconds{graph="g", version="old", queue="gpu"}', values: 600+60x20}
      - {series: 'wavegraph_queue_depth{graph="g", version="new", queue="default"}', values: 50x20}
      - {series: 'wavegraph_queue_workers{graph="g", version="new", queue="default"}', values: 2x20}
      - {series: 'wavegraph_queue_age_seconds{graph="g", version="new", queue="default"}', values: 400x20}
      - {series: 'wavegraph_queue_depth{graph="busy", version="v", queue="default"}', values: 9000x20}
      - {series: 'wavegraph_queue_workers{graph="busy", version="v", queue="default"}', values: 2x20}
      - {series: 'wavegraph_queue_age_seconds{graph="busy", version="v", queue="default"}', values: 20x20}
    alert_rule_test:
      - {alertname: WavegraphQueueUnserved, eval_time: 9m}
      - alertname: WavegraphQueueUnserved
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: page, graph: g, version: old, queue: gpu}
            exp_annotations: {summary: No worker serves queue gpu of g at version old.}
      - {alertname: WavegraphQueueSlow, eval_time: 9m}
      - alertname: WavegraphQueueSlow
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: ticket, graph: g, queue: default}
            exp_annotations: {summary: Tasks wait over five minutes in queue default of g.}

  - name: one dead worker is no alert, however many nodes it held
    interval: 1m
    input_series:
      - {series: 'wavegraph_leases_expired_total{graph="once"}', values: 0 0 64x30}
      - {series: 'wavegraph_leases_expired_total{graph="often"}', values: 0+1x32}
    alert_rule_test:
      - {alertname: WavegraphLeasesExpiring, eval_time: 11m}
      - alertname: WavegraphLeasesExpiring
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: ticket, graph: often}
            exp_annotations: {summary: Processes keep dying or freezing while they run often.}

  - name: failures count when they are several and a tenth of all, and replicas do not double them
    interval: 1m
    input_series:
      - {series: 'wavegraph_runs_ended_total{graph="bad", status="done"}', values: 0+10x20}
      - {series: 'wavegraph_runs_ended_total{graph="bad", status="failed"}', values: 0+1x20}
      - {series: 'wavegraph_runs_ended_total{graph="bad", status="stalled"}', values: 0+1x20}
      - {series: 'wavegraph_runs_ended_total{graph="bad", status="cancelled"}', values: 0+100x20}
      - {series: 'wavegraph_runs_ended_total{graph="busy", status="done"}', values: 0+100x20}
      - {series: 'wavegraph_runs_ended_total{graph="busy", status="failed"}', values: 0+2x20}
      - {series: 'wavegraph_runs_ended_total{graph="rare", status="failed", instance="a"}', values: 0x9 2x10}
      - {series: 'wavegraph_runs_ended_total{graph="rare", status="failed", instance="b"}', values: 0x9 2x10}
    alert_rule_test:
      - alertname: WavegraphRunsFailing
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: page, graph: bad}
            exp_annotations: {summary: Over a tenth of the runs of bad fail or stall.}

  - name: one undo that fails is an alert
    interval: 1m
    input_series:
      - {series: 'wavegraph_undoings_ended_total{graph="bad", status="failed"}', values: 0 0 1x3}
      - {series: 'wavegraph_undoings_ended_total{graph="fine", status="undone"}', values: 0+1x5}
    alert_rule_test:
      - alertname: WavegraphUndoFailed
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: page, graph: bad}
            exp_annotations: {summary: "A run of bad could not be undone, so some of its effects stand."}

  - name: an archive that stays away pages
    interval: 1m
    input_series:
      - {series: wavegraph_archive_up, values: 1 0x6}
    alert_rule_test:
      - {alertname: WavegraphArchiveAway, eval_time: 5m}
      - alertname: WavegraphArchiveAway
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: page}
            exp_annotations: {summary: "Runs are not being archived, so Redis is filling up."}

  - name: a schedule that is late or failing is named, unless it is paused
    interval: 1m
    input_series:
      - {series: 'wavegraph_schedule_late_seconds{graph="g", schedule="late"}', values: 0+60x6}
      - {series: 'wavegraph_schedule_failures{graph="g", schedule="late"}', values: 0x6}
      - {series: 'wavegraph_schedule_failures{graph="g", schedule="bad"}', values: 1x6}
      - {series: 'wavegraph_schedule_paused{graph="g", schedule="bad"}', values: 0x6}
      - {series: 'wavegraph_schedule_failures{graph="g", schedule="off"}', values: 1x6}
      - {series: 'wavegraph_schedule_paused{graph="g", schedule="off"}', values: 1x6}
    alert_rule_test:
      - {alertname: WavegraphScheduleLate, eval_time: 5m}
      - alertname: WavegraphScheduleLate
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: page, graph: g, schedule: late}
            exp_annotations: {summary: The schedule late of g is over five minutes late.}
      - alertname: WavegraphScheduleFailing
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: ticket, graph: g, schedule: bad}
            exp_annotations: {summary: The last run of the schedule bad of g failed or stalled.}

  - name: a pause is an alert once it may have been forgotten
    interval: 1m
    input_series:
      - {series: 'wavegraph_graph_paused{graph="order"}', values: 1x120}
      - {series: 'wavegraph_graph_paused{graph="invoice"}', values: 1x60 0x59}
    alert_rule_test:
      - {alertname: WavegraphGraphPaused, eval_time: 119m}
      - alertname: WavegraphGraphPaused
        eval_time: 120m
        exp_alerts:
          - exp_labels: {severity: ticket, graph: order}
            exp_annotations: {summary: The graph order has been paused for two hours.}

  - name: the check of Redis that fails is named
    interval: 1m
    input_series:
      - {series: 'wavegraph_redis_check_failing{check="memory"}', values: 1x5}
      - {series: 'wavegraph_redis_check_failing{check="eviction"}', values: 0x5}
    alert_rule_test:
      - {alertname: WavegraphRedisAtRisk, eval_time: 4m}
      - alertname: WavegraphRedisAtRisk
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: page, check: memory}
            exp_annotations: {summary: "Redis fails the memory check, and may lose or refuse runs."}
