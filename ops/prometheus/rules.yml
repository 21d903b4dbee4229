# docs/runbook.md has a section for each alert. Test a change with: promtool test rules ops/prometheus/rules_test.yml
#
# Every `wavegraph serve` reports the whole cluster, so each rule first takes the maximum over the replicas. The label
# `namespace` is kept, to tell clusters apart. The scrape job must be called wavegraph.
groups:
  - name: wavegraph
    rules:
      # What workers are scaled on. A queue that no worker serves is left out: more of the same would not empty it.
      - record: wavegraph:slots_wanted
        expr: |
          max by (namespace) (
            sum by (namespace, instance) (
              wavegraph_worker_slots_busy or (wavegraph_queue_depth and wavegraph_queue_workers > 0)
            )
          )

      - alert: WavegraphUnreachable
        expr: max by (namespace) (up{job="wavegraph"}) == 0 or absent(up{job="wavegraph"})
        for: 2m
        labels: {severity: page}
        annotations:
          summary: No metrics can be read, so Redis or every API process is down.

      - alert: WavegraphNoCoordinator
        expr: max by (namespace) (wavegraph_coordinators) == 0
        for: 1m
        labels: {severity: page}
        annotations:
          summary: No coordinator is alive, so no run advances.

      - alert: WavegraphQueueUnserved
        expr: |
          max by (namespace, graph, version, queue) (wavegraph_queue_depth > 0 and wavegraph_queue_workers == 0)
        for: 10m # longer than WAVEGRAPH_MIGRATE_AFTER_SECONDS, which settles most deploys
        labels: {severity: page}
        annotations:
          summary: No worker serves queue {{ $labels.queue }} of {{ $labels.graph }} at version {{ $labels.version }}.

      - alert: WavegraphQueueSlow
        expr: |
          max by (namespace, graph, queue) (wavegraph_queue_age_seconds > 300 and wavegraph_queue_workers > 0)
        for: 10m
        labels: {severity: ticket}
        annotations:
          summary: Tasks wait over five minutes in queue {{ $labels.queue }} of {{ $labels.graph }}.

      - alert: WavegraphLeasesExpiring
        expr: |
          sum by (namespace, graph) (
            max by (namespace, graph, version) (increase(wavegraph_leases_expired_total[10m]))
          ) > 3
        for: 15m # longer than the window, so that the death of one worker does not set it off
        labels: {severity: ticket}
        annotations:
          summary: Processes keep dying or freezing while they run {{ $labels.graph }}.

      - record: wavegraph:runs_ended:increase15m
        expr: |
          sum by (namespace, graph, status) (
            max by (namespace, graph, version, status) (increase(wavegraph_runs_ended_total[15m]))
          )

      - alert: WavegraphRunsFailing
        expr: |
          sum by (namespace, graph) (wavegraph:runs_ended:increase15m{status=~"failed|stalled"}) > 3
            > 0.1 * sum by (namespace, graph) (wavegraph:runs_ended:increase15m{status!="cancelled"})
        for: 5m
        labels: {severity: page}
        annotations:
          summary: Over a tenth of the runs of {{ $labels.graph }} fail or stall.

      - alert: WavegraphUndoFailed
        expr: max by (namespace, graph) (increase(wavegraph_undoings_ended_total{status="failed"}[1h])) > 0
        labels: {severity: page}
        annotations:
          summary: A run of {{ $labels.graph }} could not be undone, so some of its effects stand.

      - alert: WavegraphScheduleLate
        expr: max by (namespace, graph, schedule) (wavegraph_schedule_late_seconds) > 300
        labels: {severity: page}
        annotations:
          summary: The schedule {{ $labels.schedule }} of {{ $labels.graph }} is over five minutes late.

      - alert: WavegraphScheduleFailing
        expr: max by (namespace, graph, schedule) (wavegraph_schedule_failures > 0 unless wavegraph_schedule_paused == 1)
        labels: {severity: ticket}
        annotations:
          summary: The last run of the schedule {{ $labels.schedule }} of {{ $labels.graph }} failed or stalled.

      - alert: WavegraphGraphPaused
        expr: max by (namespace, graph) (wavegraph_graph_paused) == 1
        for: 2h
        labels: {severity: ticket}
        annotations:
          summary: The graph {{ $labels.graph }} has been paused for two hours.

      - alert: WavegraphArchiveAway
        expr: max by (namespace) (wavegraph_archive_up) == 0
        for: 5m
        labels: {severity: page}
        annotations:
          summary: Runs are not being archived, so Redis is filling up.

      - alert: WavegraphRedisAtRisk
        expr: max by (namespace, check) (wavegraph_redis_check_failing) == 1
        for: 5m
        labels: {severity: page}
        annotations:
          summary: Redis fails the {{ $labels.check }} check, and may lose or refuse runs.
