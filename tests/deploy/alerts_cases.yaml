# For `promtool test rules`. Each series gains its step every minute.
rule_files: [../../deploy/prometheus/alerts.yaml]
tests:
  - name: gaps and ambiguity fire for each knowledge base apart, and not on a few questions
    interval: 1m
    input_series:
      - {series: 'cragway_verdicts_total{kb="gaps", verdict="incorrect"}', values: 0+5x90}
      - {series: 'cragway_verdicts_total{kb="gaps", verdict="correct"}', values: 0+5x90}
      - {series: 'cragway_verdicts_total{kb="vague", verdict="ambiguous"}', values: 0+4x90}
      - {series: 'cragway_verdicts_total{kb="vague", verdict="incorrect"}', values: 0+3x90}
      - {series: 'cragway_verdicts_total{kb="vague", verdict="correct"}', values: 0+3x90}
      - {series: 'cragway_verdicts_total{kb="quiet", verdict="incorrect"}', values: 0+0.1x90}
    promql_expr_test:
      - expr: count by (alertname, kb) (ALERTS{alertstate="firing"})
        eval_time: 80m
        exp_samples:
          - {labels: '{alertname="CragwayKnowledgeGaps", kb="gaps"}', value: 1}
          - {labels: '{alertname="CragwayOftenAmbiguous", kb="vague"}', value: 1}

  - name: each fault fires on the replica that has it
    interval: 1m
    input_series:
      - {series: 'up{job="cragway", instance="a"}', values: 0x30}
      - {series: 'up{job="cragway", instance="b"}', values: 1x30}
      - {series: 'cragway_policy_age_seconds{instance="a"}', values: 0+60x30}
      - {series: 'cragway_policy_age_seconds{instance="b"}', values: 30x30}
      - {series: 'cragway_policy_source_alert{instance="a"}', values: 1x30}
      - {series: 'cragway_policy_source_alert{instance="b"}', values: 0x30}
      - {series: 'cragway_policy_invalid{kb="hr"}', values: 1x30}
      - {series: 'cragway_policy_invalid{kb="it"}', values: 0x30}
      - {series: 'cragway_requests_total{kb="hr"}', values: 0+10x30}
      - {series: 'cragway_degraded_total{kb="hr", part="llm"}', values: 0+5x30}
      - series: 'http_server_request_duration_seconds_count{job="cragway", http_route="/v1/ask", http_response_status_code="503"}'
        values: 0+1x30
      - series: 'http_server_request_duration_seconds_count{job="cragway", http_route="/readyz", http_response_status_code="200"}'
        values: 0+100x30
    promql_expr_test:
      - expr: count by (alertname, instance, kb) (ALERTS{alertstate="firing"})
        eval_time: 25m
        exp_samples:
          - {labels: '{alertname="CragwayDown", instance="a"}', value: 1}
          - {labels: '{alertname="CragwayPolicyStale", instance="a"}', value: 1}
          - {labels: '{alertname="CragwayPolicySource", instance="a"}', value: 1}
          - {labels: '{alertname="CragwayPolicyInvalid", kb="hr"}', value: 1}
          - {labels: '{alertname="CragwayDegraded", kb="hr"}', value: 1}
          - {labels: '{alertname="CragwayErrors"}', value: 1}
