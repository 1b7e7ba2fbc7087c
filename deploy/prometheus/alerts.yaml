groups:
  - name: cragway-quality
    rules:
      # A share of fewer than 30 questions in an hour is noise.
      - record: kb_verdict:cragway_verdicts:share1h
        expr: |
          sum by (kb, verdict) (increase(cragway_verdicts_total[1h]))
          / on (kb) group_left ()
          (sum by (kb) (increase(cragway_verdicts_total[1h])) >= 30)
      - alert: CragwayKnowledgeGaps
        expr: kb_verdict:cragway_verdicts:share1h{verdict="incorrect"} > 0.4
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.kb }} has nothing for {{ $value | humanizePercentage }} of questions"
          action: The knowledge base has gaps. Add the documents that people ask about.
      - alert: CragwayOftenAmbiguous
        expr: kb_verdict:cragway_verdicts:share1h{verdict="ambiguous"} > 0.3
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.kb }} is unsure of {{ $value | humanizePercentage }} of questions"
          action: Its passages may be too big. Give long sections headings, or tune the thresholds.

  - name: cragway-health
    rules:
      - alert: CragwayDown
        expr: up{job="cragway"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot be scraped"
          action: It is down, has no policies yet, or refuses Prometheus's key.
      - alert: CragwayPolicyStale
        expr: cragway_policy_age_seconds > 300
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} last heard from Consul {{ $value | humanizeDuration }} ago"
          action: It serves its snapshot, and misses policy changes and revoked keys. Check Consul.
      - alert: CragwayPolicySource
        expr: cragway_policy_source_alert > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot trust its source of policies"
          action: Run `cragway doctor`. Consul may be down or empty, or the token has lost its rights.
      - alert: CragwayPolicyInvalid
        expr: max by (kb) (cragway_policy_invalid) > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "The stored policy of {{ $labels.kb }} is invalid"
          action: Run `cragway doctor` to see the mistake. Until it is fixed, the web is off.
      - alert: CragwayDegraded
        expr: |
          sum by (kb, part) (rate(cragway_degraded_total[10m]))
          / on (kb) group_left sum by (kb) (rate(cragway_requests_total[10m])) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.kb }} is answering without its {{ $labels.part }}"
          action: Run `cragway doctor`.
      - alert: CragwayErrors
        expr: |
          sum(rate(http_server_request_duration_seconds_count{job="cragway", http_route=~"/v1/.*|/retrieval", http_response_status_code=~"5.."}[5m]))
          / sum(rate(http_server_request_duration_seconds_count{job="cragway", http_route=~"/v1/.*|/retrieval"}[5m])) > 0.05
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value | humanizePercentage }} of requests fail"
          action: Run `cragway doctor`. A store or a model server is probably down.
