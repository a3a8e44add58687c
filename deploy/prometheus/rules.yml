# docs/monitoring.md says what to do about each alert. Needs Prometheus 2.42 or later.
#
# Every replica reports the same figures from the ledger, so those combine with max. Counters
# belong to one replica, and combine with sum. Each `job` is a deployment with its own ledger.
groups:
  - name: fairshot-fairness
    rules:
      # No `for`: the bound is the evidence, and waiting adds none. It leaves out failed calls, and
      # feedback that is only volunteered.
      - alert: FairshotRecallGap
        expr: |
          max by (job, task, attribute) (fairshot_gap_lower_bound)
            > on (job, task) group_left
          max by (job, task) (fairshot_tolerance)
        keep_firing_for: 15m # A restart or a short outage of the ledger is no recovery.
        labels:
          severity: critical
        annotations:
          summary: >-
            {{ $labels.task }}: recall differs by {{ $labels.attribute }}
            by at least {{ $value | printf "%.2f" }}, which is above the task's tolerance.

      - alert: FairshotReviewNeeded
        expr: |
          count by (job, task, attribute) (
            (
              max by (job, task, attribute, group) (fairshot_group_predictions{group!="__other__"})
                >= on (job, task) group_left
              max by (job, task) (fairshot_min_support)
            )
              and
            max by (job, task, attribute, group) (fairshot_review_needed) == 1
          )
        for: 1h
        labels:
          severity: warning
        annotations:
          summary: >-
            {{ $labels.task }}: feedback by {{ $labels.attribute }} is volunteered and covers too
            little for a gap to show. Have a random sample labelled with `fairshot review`.

      # Each share is bounded as in fairshot-answers, below.
      - record: job_task_group:fairshot_filtered:ratio
        expr: |
          max by (job, task, attribute, group) (
            fairshot_group_outcomes{outcome="filtered", group!~"|__other__"}
          )
            / max by (job, task, attribute, group) (fairshot_group_predictions)

      - alert: FairshotFilterGap
        expr: |
          (
            job_task_group:fairshot_filtered:ratio
              - sqrt(1.5 / max by (job, task, attribute, group) (fairshot_group_predictions))
              - on (job, task, attribute) group_left
            min by (job, task, attribute) (
              job_task_group:fairshot_filtered:ratio
                + sqrt(1.5 / max by (job, task, attribute, group) (fairshot_group_predictions))
            )
          )
            > on (job, task) group_left
          max by (job, task) (fairshot_tolerance)
        keep_firing_for: 15m
        labels:
          severity: warning
        annotations:
          summary: >-
            {{ $labels.task }}: a content filter blocks a larger share of {{ $labels.attribute }}
            {{ $labels.group }} than of another group, by at least {{ $value | printf "%.2f" }}.

      - alert: FairshotTooFewLabels
        expr: |
          (
            max by (job, task, attribute, group) (fairshot_group_predictions{group!~"|__other__"})
              >= on (job, task) group_left
            max by (job, task) (fairshot_min_support)
          )
          unless
          (
            min by (job, task, attribute, group) (
              max by (job, task, attribute, group, label) (fairshot_group_support)
            )
              >= on (job, task) group_left
            max by (job, task) (fairshot_min_support)
          )
          # No number of labels shows a gap by script if all texts have the same.
          unless on (job, task, attribute)
          count by (job, task, attribute) (
            max by (job, task, attribute, group) (
              fairshot_group_predictions{attribute=~"language|script|length", group!=""}
            )
          ) == 1
        for: 6h
        labels:
          severity: warning
        annotations:
          summary: >-
            {{ $labels.task }}: {{ $labels.attribute }} {{ $labels.group }} has too few gold labels
            for a gap to show. Draw some with `fairshot review --by {{ $labels.attribute }}`.

  # Prometheus keeps 15 days by default, and under the Prometheus Operator only one. So the best
  # recall of each period of six days is carried forward, for five more periods.
  - name: fairshot-drift
    interval: 2m
    rules:
      - record: period:fairshot_periods:age
        expr: |
          0 * count_values("period", floor(vector(time() / 518400)))
            or 1 * count_values("period", floor(vector(time() / 518400)) - 1)
            or 2 * count_values("period", floor(vector(time() / 518400)) - 2)
            or 3 * count_values("period", floor(vector(time() / 518400)) - 3)
            or 4 * count_values("period", floor(vector(time() / 518400)) - 4)
            or 5 * count_values("period", floor(vector(time() / 518400)) - 5)

      - record: job_task_cell_period:fairshot_group_recall_lower_bound:max
        expr: |
          max by (job, task, attribute, group, label, period) (
            (
              fairshot_group_recall_lower_bound{group!="__other__"}
                unless on (job, task, attribute, group) fairshot_review_needed == 1
            )
              + on () group_left (period) (period:fairshot_periods:age == 0)
              or
            last_over_time(job_task_cell_period:fairshot_group_recall_lower_bound:max[1d])
              and on (period) period:fairshot_periods:age
          )

      # The least that recall was at its best, less the most that it is now. Failed calls do not
      # lower the upper bound, and volunteered feedback counts at neither end.
      - alert: FairshotRecallDrop
        expr: |
          (
            max by (job, task, attribute, group, label) (
              job_task_cell_period:fairshot_group_recall_lower_bound:max
            )
              -
            max by (job, task, attribute, group, label) (
              fairshot_group_recall_upper_bound
                unless on (job, task, attribute, group) fairshot_review_needed == 1
            )
          )
            > on (job, task) group_left
          max by (job, task) (fairshot_tolerance)
        keep_firing_for: 15m
        labels:
          severity: warning
        annotations:
          summary: >-
            {{ $labels.task }}: recall of {{ $labels.label }} for {{ $labels.attribute }}
            {{ $labels.group }} has fallen by at least {{ $value | printf "%.2f" }} within 30 days.

  # A share of n events is at least `share - sqrt(1.5 / n)`, with 95% confidence (Hoeffding's
  # inequality). So one bad answer on a quiet night wakes no one.
  - name: fairshot-answers
    rules:
      - record: job_task:fairshot_answers:increase30m
        expr: |
          sum by (job, task) (increase(fairshot_requests_total{outcome=~"ok|unparsed|filtered"}[30m]))

      - alert: FairshotUnreadableAnswers
        expr: |
          sum by (job, task) (increase(fairshot_requests_total{outcome="unparsed"}[30m]))
            / job_task:fairshot_answers:increase30m
            - sqrt(1.5 / job_task:fairshot_answers:increase30m)
            > 0.05
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: >-
            {{ $labels.task }}: at least {{ $value | humanizePercentage }} of answers name no label.

      - alert: FairshotTextsFiltered
        expr: |
          sum by (job, task) (increase(fairshot_requests_total{outcome="filtered"}[30m]))
            / job_task:fairshot_answers:increase30m
            - sqrt(1.5 / job_task:fairshot_answers:increase30m)
            > 0.05
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: >-
            {{ $labels.task }}: a content filter blocks at least {{ $value | humanizePercentage }}
            of texts.

      - record: job_task:fairshot_uncached:increase10m
        expr: sum by (job, task) (increase(fairshot_cache_lookups_total{result!="hit"}[10m]))

      - alert: FairshotBackendErrors
        expr: |
          sum by (job, task, backend) (increase(fairshot_backend_errors_total[10m]))
            / on (job, task) group_left job_task:fairshot_uncached:increase10m
            - on (job, task) group_left sqrt(1.5 / job_task:fairshot_uncached:increase10m)
            > 0.05
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: >-
            {{ $labels.task }}: the backend {{ $labels.backend }} fails at least
            {{ $value | humanizePercentage }} of the requests that the cache cannot answer.

      - record: job_task:fairshot_served:increase10m
        expr: |
          sum by (job, task) (
            increase(fairshot_requests_total{outcome=~"ok|unparsed|filtered|error"}[10m])
          )

      - alert: FairshotRequestsFailing
        expr: |
          sum by (job, task) (increase(fairshot_requests_total{outcome="error"}[10m]))
            / job_task:fairshot_served:increase10m
            - sqrt(1.5 / job_task:fairshot_served:increase10m)
            > 0.05
        for: 10m
        labels:
          severity: critical
        annotations:
          summary: >-
            {{ $labels.task }}: at least {{ $value | humanizePercentage }} of requests get an error.

  # The cascade changes a share of a group's requests: those that the pool model answers, times the
  # part of their spot checks that disagree. A short window sees a sudden change, and a long one a
  # quiet task.
  - name: fairshot-cascade
    interval: 2m
    rules:
      - record: job_task_group_window:fairshot_spot_checks:increase
        expr: |
          label_replace(
            sum by (job, task, attribute, group, result) (increase(fairshot_spot_checks_total[1h])),
            "window", "1h", "", ""
          )
          or label_replace(
            sum by (job, task, attribute, group, result) (increase(fairshot_spot_checks_total[1d])),
            "window", "1d", "", ""
          )

      - record: job_task_group_window:fairshot_decisions:increase
        expr: |
          label_replace(
            sum by (job, task, attribute, group, asked) (increase(fairshot_decisions_total[1h])),
            "window", "1h", "", ""
          )
          or label_replace(
            sum by (job, task, attribute, group, asked) (increase(fairshot_decisions_total[1d])),
            "window", "1d", "", ""
          )

      # The square root of a count varies by about 1/2, so this takes off three standard deviations.
      - record: job_task_group_window:fairshot_cascade_changes:lower_bound
        expr: |
          clamp_min(
            sqrt(
              sum without (result) (job_task_group_window:fairshot_spot_checks:increase{result="disagreed"})
            ) - 1.5,
            0
          ) ^ 2
            / sum without (result) (job_task_group_window:fairshot_spot_checks:increase)
            * sum without (asked) (job_task_group_window:fairshot_decisions:increase{asked="no"})
            / sum without (asked) (job_task_group_window:fairshot_decisions:increase)

      - alert: FairshotCascadeDrift
        expr: |
          max without (window) (job_task_group_window:fairshot_cascade_changes:lower_bound)
            > max by (job, task, attribute, group) (fairshot_certified_disagreement)
        keep_firing_for: 15m
        labels:
          severity: critical
        annotations:
          summary: >-
            {{ $labels.task }}: the cascade changes at least {{ $value | humanizePercentage }} of the
            labels{{ with $labels.group }} of {{ $labels.attribute }} {{ . }}{{ end }}, which is more
            than was certified.

      - alert: FairshotCascadePaused
        expr: max by (job, task) (fairshot_cascade_paused) == 1
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.task }}: the cascade is paused, so every request goes to the backend."

  # The fairness alerts are silent when there are no figures, so these watch for that.
  - name: fairshot-health
    rules:
      # A replica that has gone has no `up` at all, so each job is remembered for a day.
      - alert: FairshotDown
        expr: |
          (
            max by (job) (last_over_time(up{job=~".*fairshot.*"}[1d]))
              unless
            max by (job) (up{job=~".*fairshot.*"}) == 1
          )
          or absent_over_time(up{job=~".*fairshot.*"}[1d])
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: No replica of Fairshot can be scraped.

      - alert: FairshotLedgerDown
        expr: min by (job) (fairshot_ledger_up) == 0
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: A replica cannot use the ledger. It refuses feedback, and its rows wait in memory.

      - alert: FairshotSecretMismatch
        expr: max by (job) (fairshot_ledger_secret_mismatch) == 1
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: A replica's FAIRSHOT_SECRET is not the ledger's, so feedback is being refused.

      - alert: FairshotFiguresBehind
        expr: min by (job, task) (fairshot_ledger_lag_seconds) > 60
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.task }}: no replica has current figures, so no gap can show."

      # A counter appears with its first event, which `increase` does not see.
      - alert: FairshotRowsLost
        expr: |
          sum by (job, task) (
            increase(fairshot_ledger_lost_rows_total[1h]) > 0
              or
            fairshot_ledger_lost_rows_total
              unless last_over_time(fairshot_ledger_lost_rows_total[1d] offset 1h)
          ) > 0
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.task }}: predictions were dropped while the ledger was failing."

      - alert: FairshotRuleStale
        expr: max by (job, task) (fairshot_rule_stale) == 1
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.task }}: the decision rule is not applied until it is refitted."

      - alert: FairshotCacheFailing
        expr: sum by (job) (rate(fairshot_warnings_total{kind="cache_failed"}[2m])) > 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: The cache is failing, so repeats go to the backend.
