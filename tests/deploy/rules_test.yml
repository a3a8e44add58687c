# For `promtool test rules`. Every expected figure is worked out by hand. Replicas are a and b.
rule_files: [../../deploy/prometheus/rules.yml]
evaluation_interval: 1m

tests:
  - name: A gap pages once for all replicas, and only by its lower bound
    interval: 1m
    input_series:
      - { series: 'fairshot_tolerance{job="fairshot", instance="a", task="t"}', values: 0.1x60 }
      - { series: 'fairshot_tolerance{job="fairshot", instance="b", task="t"}', values: 0.1x60 }
      - { series: 'fairshot_tolerance{job="fairshot", instance="a", task="lax"}', values: 0.4x60 }
      - { series: 'fairshot_tolerance{job="staging", instance="c", task="t"}', values: 0.9x60 }
      # At the tolerance; above it; absent while the ledger is down; above it; closed.
      - series: 'fairshot_gap_lower_bound{job="fairshot", instance="a", task="t", attribute="race"}'
        values: 0.1x9 0.25x9 stale _x4 0.25x4 0x30
      - series: 'fairshot_gap_lower_bound{job="fairshot", instance="b", task="t", attribute="race"}'
        values: 0.1x9 0.25x9 stale _x4 0.25x4 0x30
      # A large gap is observed, but the bound is low, and only the replicas' sum would pass 0.1.
      - series: 'fairshot_one_minus_gap{job="fairshot", instance="a", task="t", attribute="age"}'
        values: 0.4x60
      - series: 'fairshot_gap_lower_bound{job="fairshot", instance="a", task="t", attribute="age"}'
        values: 0.06x60
      - series: 'fairshot_gap_lower_bound{job="fairshot", instance="b", task="t", attribute="age"}'
        values: 0.06x60
      - series: 'fairshot_gap_lower_bound{job="fairshot", instance="a", task="lax", attribute="race"}'
        values: 0.25x60
    alert_rule_test:
      - { alertname: FairshotRecallGap, eval_time: 9m }
      - alertname: FairshotRecallGap
        eval_time: 10m
        exp_alerts: &gap
          - exp_labels: { severity: critical, job: fairshot, task: t, attribute: race }
            exp_annotations:
              summary: "t: recall differs by race by at least 0.25, which is above the task's tolerance."
      - { alertname: FairshotRecallGap, eval_time: 24m, exp_alerts: *gap }
      - { alertname: FairshotRecallGap, eval_time: 50m }

  - name: A drop counts when the intervals are further apart than the tolerance
    interval: 2m
    input_series:
      - { series: 'fairshot_tolerance{job="fairshot", instance="a", task="t"}', values: 0.1x90 }
      - { series: 'fairshot_tolerance{job="fairshot", instance="b", task="t"}', values: 0.1x90 }
      # From 0.85-0.95 to 0.5-0.6, and replica a was replaced by b on the way.
      - series: 'fairshot_group_recall_lower_bound{job="fairshot", instance="a", task="t", attribute="race", group="x", label="l"}'
        values: 0.85x44 stale
      - series: 'fairshot_group_recall_upper_bound{job="fairshot", instance="a", task="t", attribute="race", group="x", label="l"}'
        values: 0.95x44 stale
      - series: 'fairshot_group_recall_lower_bound{job="fairshot", instance="b", task="t", attribute="race", group="x", label="l"}'
        values: _x45 0.5x45
      - series: 'fairshot_group_recall_upper_bound{job="fairshot", instance="b", task="t", attribute="race", group="x", label="l"}'
        values: _x45 0.6x45
      # From 9 of 10 to 4 of 10, which proves nothing.
      - series: 'fairshot_group_recall_lower_bound{job="fairshot", instance="b", task="t", attribute="race", group="few", label="l"}'
        values: 0.55x44 0.12x45
      - series: 'fairshot_group_recall_upper_bound{job="fairshot", instance="b", task="t", attribute="race", group="few", label="l"}'
        values: 1x44 0.74x45
      # Certain, but within the tolerance.
      - series: 'fairshot_group_recall_lower_bound{job="fairshot", instance="b", task="t", attribute="race", group="slight", label="l"}'
        values: 0.9x44 0.84x45
      - series: 'fairshot_group_recall_upper_bound{job="fairshot", instance="b", task="t", attribute="race", group="slight", label="l"}'
        values: 0.91x44 0.85x45
      - series: 'fairshot_group_recall_lower_bound{job="fairshot", instance="b", task="t", attribute="race", group="__other__", label="l"}'
        values: 0.85x44 0.5x45
      - series: 'fairshot_group_recall_upper_bound{job="fairshot", instance="b", task="t", attribute="race", group="__other__", label="l"}'
        values: 0.95x44 0.6x45
    alert_rule_test:
      - { alertname: FairshotRecallDrop, eval_time: 80m }
      - alertname: FairshotRecallDrop
        eval_time: 170m
        exp_alerts:
          - exp_labels: { severity: warning, job: fairshot, task: t, attribute: race, group: x, label: l }
            exp_annotations:
              summary: "t: recall of l for race x has fallen by at least 0.25 within 30 days."

  - name: Volunteered feedback asks for a review, and is no drop from or to
    interval: 2m
    input_series:
      - { series: 'fairshot_tolerance{job="fairshot", instance="a", task="t"}', values: 0.1x90 }
      - { series: 'fairshot_min_support{job="fairshot", instance="a", task="t"}', values: 10x90 }
      # Complaints begin in x. In y, praise gives way to a review. A rare group asks for nothing.
      - { series: 'fairshot_group_predictions{job="fairshot", instance="a", task="t", attribute="race", group="x"}', values: 500x90 }
      - { series: 'fairshot_review_needed{job="fairshot", instance="a", task="t", attribute="race", group="x"}', values: 0x44 1x45 }
      - { series: 'fairshot_group_recall_lower_bound{job="fairshot", instance="a", task="t", attribute="race", group="x", label="l"}', values: 0.85x44 0.5x45 }
      - { series: 'fairshot_group_recall_upper_bound{job="fairshot", instance="a", task="t", attribute="race", group="x", label="l"}', values: 0.95x44 0.6x45 }
      - { series: 'fairshot_group_predictions{job="fairshot", instance="a", task="t", attribute="race", group="y"}', values: 500x90 }
      - { series: 'fairshot_review_needed{job="fairshot", instance="a", task="t", attribute="race", group="y"}', values: 1x9 0x80 }
      - { series: 'fairshot_group_recall_lower_bound{job="fairshot", instance="a", task="t", attribute="race", group="y", label="l"}', values: 0.85x9 0.5x80 }
      - { series: 'fairshot_group_recall_upper_bound{job="fairshot", instance="a", task="t", attribute="race", group="y", label="l"}', values: 0.95x9 0.6x80 }
      - { series: 'fairshot_group_predictions{job="fairshot", instance="a", task="t", attribute="race", group="rare"}', values: 3x90 }
      - { series: 'fairshot_review_needed{job="fairshot", instance="a", task="t", attribute="race", group="rare"}', values: 1x90 }
    alert_rule_test:
      - { alertname: FairshotRecallDrop, eval_time: 170m }
      - { alertname: FairshotReviewNeeded, eval_time: 80m }
      - alertname: FairshotReviewNeeded
        eval_time: 170m
        exp_alerts:
          - exp_labels: { severity: warning, job: fairshot, task: t, attribute: race }
            exp_annotations:
              summary: "t: feedback by race is volunteered and covers too little for a gap to show. Have a random sample labelled with `fairshot review`."

  - name: Filtered texts are neither errors nor unreadable, and are compared between groups
    interval: 1m
    input_series:
      # 4,500 of 15,000 in 30 minutes: 0.3 - sqrt(1.5 / 15000) = 0.29.
      - { series: 'fairshot_requests_total{job="fairshot", instance="a", task="t", outcome="ok"}', values: 0+350x60 }
      - { series: 'fairshot_requests_total{job="fairshot", instance="a", task="t", outcome="filtered"}', values: 0+150x60 }
      - { series: 'fairshot_tolerance{job="fairshot", instance="a", task="t"}', values: 0.1x60 }
      # 40% against 2%, each to within 0.01: 0.36. 3 of 8 proves nothing, nor do failed calls.
      - { series: 'fairshot_group_predictions{job="fairshot", instance="a", task="t", attribute="race", group="x"}', values: 15000x60 }
      - { series: 'fairshot_group_outcomes{job="fairshot", instance="a", task="t", attribute="race", group="x", outcome="filtered"}', values: 6000x60 }
      - { series: 'fairshot_group_predictions{job="fairshot", instance="a", task="t", attribute="race", group="y"}', values: 15000x60 }
      - { series: 'fairshot_group_outcomes{job="fairshot", instance="a", task="t", attribute="race", group="y", outcome="filtered"}', values: 300x60 }
      - { series: 'fairshot_group_predictions{job="fairshot", instance="a", task="t", attribute="race", group="few"}', values: 8x60 }
      - { series: 'fairshot_group_outcomes{job="fairshot", instance="a", task="t", attribute="race", group="few", outcome="filtered"}', values: 3x60 }
      - { series: 'fairshot_group_outcomes{job="fairshot", instance="a", task="t", attribute="race", group="y", outcome="error"}', values: 9000x60 }
    alert_rule_test:
      - { alertname: FairshotUnreadableAnswers, eval_time: 59m }
      - { alertname: FairshotRequestsFailing, eval_time: 59m }
      - alertname: FairshotTextsFiltered
        eval_time: 59m
        exp_alerts:
          - exp_labels: { severity: warning, job: fairshot, task: t }
            exp_annotations: { summary: "t: a content filter blocks at least 29% of texts." }
      - alertname: FairshotFilterGap
        eval_time: 59m
        exp_alerts:
          - exp_labels: { severity: warning, job: fairshot, task: t, attribute: race, group: x }
            exp_annotations:
              summary: "t: a content filter blocks a larger share of race x than of another group, by at least 0.36."

  - name: Too few labels are reported for groups that have predictions to label
    interval: 4m
    input_series:
      - { series: 'fairshot_min_support{job="fairshot", instance="a", task="t"}', values: 10x100 }
      - { series: 'fairshot_min_support{job="fairshot", instance="b", task="t"}', values: 10x100 }
      - { series: 'fairshot_group_predictions{job="fairshot", instance="a", task="t", attribute="race", group="enough"}', values: 500x100 }
      - { series: 'fairshot_group_support{job="fairshot", instance="a", task="t", attribute="race", group="enough", label="l"}', values: 10x100 }
      # One label has 6, which two replicas do not make 12.
      - { series: 'fairshot_group_predictions{job="fairshot", instance="a", task="t", attribute="race", group="few"}', values: 500x100 }
      - { series: 'fairshot_group_predictions{job="fairshot", instance="b", task="t", attribute="race", group="few"}', values: 500x100 }
      - { series: 'fairshot_group_support{job="fairshot", instance="a", task="t", attribute="race", group="few", label="l"}', values: 6x100 }
      - { series: 'fairshot_group_support{job="fairshot", instance="b", task="t", attribute="race", group="few", label="l"}', values: 6x100 }
      - { series: 'fairshot_group_support{job="fairshot", instance="a", task="t", attribute="race", group="few", label="m"}', values: 90x100 }
      - { series: 'fairshot_group_predictions{job="fairshot", instance="a", task="t", attribute="race", group="none"}', values: 500x100 }
      - { series: 'fairshot_group_predictions{job="fairshot", instance="a", task="t", attribute="race", group="rare"}', values: 3x100 }
      - { series: 'fairshot_group_predictions{job="fairshot", instance="a", task="t", attribute="race", group="__other__"}', values: 500x100 }
      - { series: 'fairshot_group_predictions{job="fairshot", instance="a", task="t", attribute="script", group="Latin"}', values: 500x100 }
      - { series: 'fairshot_group_predictions{job="fairshot", instance="a", task="t", attribute="race"}', values: 500x100 }
    alert_rule_test:
      - { alertname: FairshotTooFewLabels, eval_time: 5h }
      - alertname: FairshotTooFewLabels
        eval_time: 6h5m
        exp_alerts:
          - exp_labels: { severity: warning, job: fairshot, task: t, attribute: race, group: few }
            exp_annotations:
              summary: "t: race few has too few gold labels for a gap to show. Draw some with `fairshot review --by race`."
          - exp_labels: { severity: warning, job: fairshot, task: t, attribute: race, group: none }
            exp_annotations:
              summary: "t: race none has too few gold labels for a gap to show. Draw some with `fairshot review --by race`."

  - name: Unreadable answers are counted over all replicas, with room for chance
    interval: 1m
    input_series:
      # 4,500 of 15,000 in 30 minutes: 0.3 - sqrt(1.5 / 15000) = 0.29.
      - { series: 'fairshot_requests_total{job="fairshot", instance="a", task="t", outcome="ok"}', values: 0+200x60 }
      - { series: 'fairshot_requests_total{job="fairshot", instance="b", task="t", outcome="ok"}', values: 0+150x60 }
      - { series: 'fairshot_requests_total{job="fairshot", instance="a", task="t", outcome="unparsed"}', values: 0+100x60 }
      - { series: 'fairshot_requests_total{job="fairshot", instance="b", task="t", outcome="unparsed"}', values: 0+50x60 }
      - { series: 'fairshot_requests_total{job="fairshot", instance="b", task="t", outcome="replay"}', values: 0+9000x60 }
      # 2 of 8, and 4% of very many.
      - { series: 'fairshot_requests_total{job="fairshot", instance="a", task="quiet", outcome="ok"}', values: 0x39 6x20 }
      - { series: 'fairshot_requests_total{job="fairshot", instance="a", task="quiet", outcome="unparsed"}', values: 0x39 2x20 }
      - { series: 'fairshot_requests_total{job="fairshot", instance="a", task="busy", outcome="ok"}', values: 0+9600x60 }
      - { series: 'fairshot_requests_total{job="fairshot", instance="a", task="busy", outcome="unparsed"}', values: 0+400x60 }
      - { series: 'fairshot_requests_total{job="fairshot", instance="a", task="idle", outcome="unparsed"}', values: 70x60 }
    alert_rule_test:
      - alertname: FairshotUnreadableAnswers
        eval_time: 59m
        exp_alerts:
          - exp_labels: { severity: warning, job: fairshot, task: t }
            exp_annotations: { summary: "t: at least 29% of answers name no label." }

  - name: A failing backend is a warning while a fallback answers, and a page when none does
    interval: 1m
    input_series:
      # 7,500 of 15,000 misses in 10 minutes: 0.5 - sqrt(1.5 / 15000) = 0.49. Hits do not hide it.
      - { series: 'fairshot_cache_lookups_total{job="fairshot", instance="a", task="t", result="miss"}', values: 0+1000x60 }
      - { series: 'fairshot_cache_lookups_total{job="fairshot", instance="b", task="t", result="bypass"}', values: 0+500x60 }
      - { series: 'fairshot_cache_lookups_total{job="fairshot", instance="b", task="t", result="hit"}', values: 0+90000x60 }
      - { series: 'fairshot_backend_errors_total{job="fairshot", instance="a", task="t", backend="main"}', values: 0+500x60 }
      - { series: 'fairshot_backend_errors_total{job="fairshot", instance="b", task="t", backend="main"}', values: 0+250x60 }
      - { series: 'fairshot_requests_total{job="fairshot", instance="a", task="t", outcome="ok"}', values: 0+91500x60 }
      # 3,000 of 15,000: 0.19.
      - { series: 'fairshot_requests_total{job="fairshot", instance="a", task="alone", outcome="ok"}', values: 0+1200x60 }
      - { series: 'fairshot_requests_total{job="fairshot", instance="a", task="alone", outcome="error"}', values: 0+100x60 }
      - { series: 'fairshot_requests_total{job="fairshot", instance="b", task="alone", outcome="error"}', values: 0+200x60 }
      # 1 of 10, all along.
      - { series: 'fairshot_cache_lookups_total{job="fairshot", instance="a", task="quiet", result="miss"}', values: 0+1x60 }
      - { series: 'fairshot_backend_errors_total{job="fairshot", instance="a", task="quiet", backend="main"}', values: 0+0.1x60 }
      - { series: 'fairshot_requests_total{job="fairshot", instance="a", task="quiet", outcome="ok"}', values: 0+0.9x60 }
      - { series: 'fairshot_requests_total{job="fairshot", instance="a", task="quiet", outcome="error"}', values: 0+0.1x60 }
    alert_rule_test:
      - { alertname: FairshotBackendErrors, eval_time: 8m }
      - alertname: FairshotBackendErrors
        eval_time: 30m
        exp_alerts:
          - exp_labels: { severity: warning, job: fairshot, task: t, backend: main }
            exp_annotations:
              summary: "t: the backend main fails at least 49% of the requests that the cache cannot answer."
      - alertname: FairshotRequestsFailing
        eval_time: 30m
        exp_alerts:
          - exp_labels: { severity: critical, job: fairshot, task: alone }
            exp_annotations: { summary: "alone: at least 19% of requests get an error." }

  - name: One replica down is no alert, but all down or all gone is, whatever other jobs do
    interval: 1m
    input_series:
      - { series: 'up{job="fairshot/fairshot", instance="a"}', values: 0x29 stale }
      - { series: 'up{job="fairshot/fairshot", instance="b"}', values: 1x14 0x14 stale }
      - { series: 'up{job="node", instance="c"}', values: 0x60 }
      - { series: 'up{job="staging/fairshot", instance="d"}', values: 1x60 }
    alert_rule_test:
      - { alertname: FairshotDown, eval_time: 14m }
      - alertname: FairshotDown
        eval_time: 25m
        exp_alerts:
          - exp_labels: { severity: critical, job: fairshot/fairshot }
            exp_annotations: { summary: No replica of Fairshot can be scraped. }
      - alertname: FairshotDown
        eval_time: 40m
        exp_alerts:
          - exp_labels: { severity: critical, job: fairshot/fairshot }
            exp_annotations: { summary: No replica of Fairshot can be scraped. }

  - name: A deployment that was never scraped is down
    interval: 1m
    input_series:
      - { series: 'up{job="node", instance="c"}', values: 1x10 }
    alert_rule_test:
      - alertname: FairshotDown
        eval_time: 6m
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations: { summary: No replica of Fairshot can be scraped. }

  - name: A stale rule is reported when it lasts beyond a rollout
    interval: 1m
    input_series:
      - { series: 'fairshot_rule_stale{job="fairshot", instance="a", task="t"}', values: 0x4 1x3 0x20 1x30 }
      - { series: 'fairshot_rule_stale{job="fairshot", instance="a", task="u"}', values: 0x60 }
    alert_rule_test:
      - { alertname: FairshotRuleStale, eval_time: 8m }
      - { alertname: FairshotRuleStale, eval_time: 25m }
      - alertname: FairshotRuleStale
        eval_time: 50m
        exp_alerts:
          - exp_labels: { severity: warning, job: fairshot, task: t }
            exp_annotations: { summary: "t: the decision rule is not applied until it is refitted." }

  - name: The cascade's changes page only for the group that outgrows its certified share
    interval: 1m
    input_series:
      # In an hour each group has 6,000 requests, half of them pool answers, and 300 checks.
      - { series: 'fairshot_decisions_total{job="fairshot", instance="a", task="t", attribute="race", group="x", asked="no"}', values: 0+50x60 }
      - { series: 'fairshot_decisions_total{job="fairshot", instance="b", task="t", attribute="race", group="x", asked="yes"}', values: 0+50x60 }
      - { series: 'fairshot_decisions_total{job="fairshot", instance="a", task="t", attribute="race", group="y", asked="no"}', values: 0+50x60 }
      - { series: 'fairshot_decisions_total{job="fairshot", instance="a", task="t", attribute="race", group="y", asked="yes"}', values: 0+50x60 }
      # (sqrt(120) - 1.5)^2 / 300 / 2 = 0.1490
      - { series: 'fairshot_spot_checks_total{job="fairshot", instance="a", task="t", attribute="race", group="x", result="disagreed"}', values: 0+2x60 }
      - { series: 'fairshot_spot_checks_total{job="fairshot", instance="a", task="t", attribute="race", group="x", result="agreed"}', values: 0+3x60 }
      # A tenth of the requests as counted, but only (sqrt(60) - 1.5)^2 / 300 / 2 = 0.065 for certain.
      - { series: 'fairshot_spot_checks_total{job="fairshot", instance="a", task="t", attribute="race", group="y", result="disagreed"}', values: 0+1x60 }
      - { series: 'fairshot_spot_checks_total{job="fairshot", instance="a", task="t", attribute="race", group="y", result="agreed"}', values: 0+4x60 }
      - { series: 'fairshot_certified_disagreement{job="fairshot", instance="a", task="t", attribute="race", group="x"}', values: 0.08x60 }
      - { series: 'fairshot_certified_disagreement{job="fairshot", instance="a", task="t", attribute="race", group="y"}', values: 0.08x60 }
      - { series: 'fairshot_cascade_paused{job="fairshot", instance="a", task="t"}', values: 0x60 }
      - { series: 'fairshot_cascade_paused{job="fairshot", instance="a", task="u"}', values: 0x29 1x31 }
    alert_rule_test:
      - { alertname: FairshotCascadeDrift, eval_time: 4m }
      - alertname: FairshotCascadeDrift
        eval_time: 60m
        exp_alerts:
          - exp_labels: { severity: critical, job: fairshot, task: t, attribute: race, group: x }
            exp_annotations:
              summary: "t: the cascade changes at least 14.9% of the labels of race x, which is more than was certified."
      - { alertname: FairshotCascadePaused, eval_time: 35m }
      - alertname: FairshotCascadePaused
        eval_time: 45m
        exp_alerts:
          - exp_labels: { severity: warning, job: fairshot, task: u }
            exp_annotations: { summary: "u: the cascade is paused, so every request goes to the backend." }

  - name: Trouble with the stores is reported when it lasts
    interval: 1m
    input_series:
      # A short failure at 5 minutes, and a lasting one from 30.
      - { series: 'fairshot_ledger_up{job="fairshot", instance="a"}', values: 1x4 0x1 1x22 0x30 }
      - { series: 'fairshot_ledger_up{job="fairshot", instance="b"}', values: 1x60 }
      - { series: 'fairshot_warnings_total{job="fairshot", instance="a", task="t", kind="cache_failed"}', values: 0x4 50x24 60+10x30 }
      - { series: 'fairshot_warnings_total{job="fairshot", instance="a", task="t", kind="prompt_cut"}', values: 0+10x60 }
      - { series: 'fairshot_ledger_secret_mismatch{job="fairshot", instance="a"}', values: 0x60 }
      - { series: 'fairshot_ledger_secret_mismatch{job="fairshot", instance="b"}', values: 0x29 1x30 }
      - { series: 'fairshot_ledger_lag_seconds{job="fairshot", instance="a", task="t"}', values: 900x60 }
      - { series: 'fairshot_ledger_lag_seconds{job="fairshot", instance="b", task="t"}', values: 2x29 900x30 }
      - { series: 'fairshot_ledger_lost_rows_total{job="fairshot", instance="a", task="t"}', values: _x40 700x100 }
    alert_rule_test:
      - { alertname: FairshotLedgerDown, eval_time: 6m }
      - { alertname: FairshotCacheFailing, eval_time: 20m }
      - { alertname: FairshotSecretMismatch, eval_time: 20m }
      - { alertname: FairshotFiguresBehind, eval_time: 20m }
      - { alertname: FairshotRowsLost, eval_time: 20m }
      - alertname: FairshotLedgerDown
        eval_time: 50m
        exp_alerts:
          - exp_labels: { severity: critical, job: fairshot }
            exp_annotations:
              summary: A replica cannot use the ledger. It refuses feedback, and its rows wait in memory.
      - alertname: FairshotCacheFailing
        eval_time: 50m
        exp_alerts:
          - exp_labels: { severity: warning, job: fairshot }
            exp_annotations: { summary: "The cache is failing, so repeats go to the backend." }
      - alertname: FairshotSecretMismatch
        eval_time: 50m
        exp_alerts:
          - exp_labels: { severity: critical, job: fairshot }
            exp_annotations:
              summary: A replica's FAIRSHOT_SECRET is not the ledger's, so feedback is being refused.
      - alertname: FairshotFiguresBehind
        eval_time: 50m
        exp_alerts:
          - exp_labels: { severity: warning, job: fairshot, task: t }
            exp_annotations: { summary: "t: no replica has current figures, so no gap can show." }
      - alertname: FairshotRowsLost
        eval_time: 50m
        exp_alerts:
          - exp_labels: { severity: warning, job: fairshot, task: t }
            exp_annotations: { summary: "t: predictions were dropped while the ledger was failing." }
      - { alertname: FairshotRowsLost, eval_time: 2h }
