groups:
  - name: perdure
    rules:
      - alert: PerdureTurnStuck
        # Raise this above your slowest tool that reports no progress.
        expr: max by (job, gen_ai_agent_name) (perdure_turn_silence_seconds) > 900
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: A turn of {{ $labels.gen_ai_agent_name }} has had no event for over 15 minutes.
          description: >-
            A tool or a model hangs, or nobody has registered the agent.
            'perdure sessions' lists the running sessions.
      - alert: PerdureUnknownOutcome
        # A runtime counts these as it starts after a crash, so a new series may begin above 0.
        # An old one may come back at the value that it had, and only the commits show the reset.
        expr: >-
          increase(perdure_unknown_outcomes_total[15m]) > 0
          or (perdure_unknown_outcomes_total > 0 unless perdure_unknown_outcomes_total offset 15m)
          or (perdure_unknown_outcomes_total > 0
          and on (job, instance) resets(perdure_commit_duration_seconds_count[15m]) > 0)
        labels:
          severity: critical
        annotations:
          summary: A tool of {{ $labels.gen_ai_agent_name }} was cut off, and may have taken effect.
          description: Its turn is suspended. Find out what happened, and reconcile the call.
      - alert: PerdureCommitsFailing
        expr: sum by (job) (increase(perdure_commit_failures_total[5m])) > 0
        for: 6m
        labels:
          severity: critical
        annotations:
          summary: The store keeps failing commits.
          description: Nothing acknowledged is lost, but turns stand still. Check its disk or server.
