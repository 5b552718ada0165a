# For `promtool test rules`. Each series has one value a minute.
rule_files: [../../monitoring/alerts.yaml]
tests:
  - interval: 1m
    input_series:
      - series: perdure_turn_silence_seconds{gen_ai_agent_name="shop"}
        values: 0+60x30
      - series: perdure_unknown_outcomes_total{gen_ai_agent_name="shop"}
        values: 0x4 1x30
      # A runtime that counted one as it started, before the first scrape
      - series: perdure_unknown_outcomes_total{gen_ai_agent_name="restarted"}
        values: _x4 1x30
      # One blip, and from minute 20 an outage
      - series: perdure_commit_failures_total
        values: 0x2 3x16 4+5x15
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 3m
        exp_samples: []
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 10m
        exp_samples:
          - {labels: '{alertname="PerdureUnknownOutcome"}', value: 2}
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 28m
        exp_samples:
          - {labels: '{alertname="PerdureTurnStuck"}', value: 1}
          - {labels: '{alertname="PerdureCommitsFailing"}', value: 1}
  # A second crash: the new runtime counts to 1 again before its first scrape.
  - interval: 1m
    input_series:
      - series: perdure_unknown_outcomes_total{gen_ai_agent_name="shop",job="a",instance="b"}
        values: 1x29 stale 1x30
      - series: perdure_commit_duration_seconds_count{job="a",instance="b"}
        values: 100+10x29 stale 2+10x30
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 25m
        exp_samples: []
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 35m
        exp_samples:
          - {labels: '{alertname="PerdureUnknownOutcome"}', value: 1}
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 55m
        exp_samples: []
