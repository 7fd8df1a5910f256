# For `promtool test rules`.
rule_files: [../../deploy/prometheus/alerts.yml]
evaluation_interval: 5m

tests:
  - name: a board and a model that have stopped, beside a board that only seemed to
    interval: 5m
    input_series:
      - {series: 'npu_board_silent{host_name="dead"}', values: 0x3 1x12}
      - {series: 'npu_board_silent{host_name="catching-up"}', values: 0x8 1 1 0x5}
      - {series: 'npu_model_silent{npu_model="pose"}', values: 1x16}
    alert_rule_test:
      - {eval_time: 15m, alertname: NpuBoardSilent}
      - eval_time: 50m
        alertname: NpuBoardSilent
        exp_alerts:
          - exp_labels: {host_name: dead, severity: warning}
            exp_annotations:
              summary: dead has missed its usual run
              description: "If it is gone for good: nputrace history --retire dead"
      - eval_time: 50m
        alertname: NpuModelSilent
        exp_alerts:
          - exp_labels: {npu_model: pose, severity: warning}
            exp_annotations: {summary: "pose has missed its usual run, on boards that still report"}

  - name: a slowdown lasts to the morning and ends when it is accepted; a gain is no alert
    interval: 5m
    input_series:
      - series: 'npu_latency_change{id="a1", direction="slower", scope="model", host_name="several", npu_model="pose"}'
        values: 0.125x120 stale
      - series: 'npu_latency_change{id="b2", direction="faster", scope="series", host_name="b", npu_model="depth"}'
        values: -0.2x130
    alert_rule_test:
      - eval_time: 9h
        alertname: NpuInferenceSlower
        exp_alerts:
          - exp_labels: {id: a1, scope: model, host_name: several, npu_model: pose, severity: warning}
            exp_annotations:
              summary: "Latency is up by 12.5% (model: pose; board: several)"
              description: "If that is expected: nputrace history --accept a1"
      - {eval_time: 10h30m, alertname: NpuInferenceSlower}

  - name: a queue that grows, and one that fills and empties
    interval: 5m
    input_series:
      - {series: 'nputrace_queue_size_bytes{destination="otlp"}', values: 0+1000x12}
      - {series: 'nputrace_queue_size_bytes{destination="chrome"}', values: 0 5 9 0 5 9 0 5 9 0 5 9}
    alert_rule_test:
      - eval_time: 55m
        alertname: NputraceQueueGrowing
        exp_alerts:
          - exp_labels: {destination: otlp, severity: warning}
            exp_annotations: {summary: "The queue for otlp keeps growing; see `nputrace status`"}
