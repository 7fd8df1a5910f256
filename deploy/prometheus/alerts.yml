groups:
  - name: nputrace
    rules:
      # The daemon judges each board by its own rhythm, and remembers it across restarts.
      - alert: NpuBoardSilent
        expr: max by (host_name) (npu_board_silent) == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.host_name }} has missed its usual run"
          description: "If it is gone for good: nputrace history --retire {{ $labels.host_name }}"

      - alert: NpuModelSilent
        expr: max by (npu_model) (npu_model_silent) == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.npu_model }} has missed its usual run, on boards that still report"

      # One alert for each cause. It holds until the change is accepted or the latency returns.
      - alert: NpuInferenceSlower
        expr: max by (id, scope, host_name, npu_model) (npu_latency_change{direction="slower"})
        labels: {severity: warning}
        annotations:
          summary: >-
            Latency is up by {{ $value | humanizePercentage }}
            (model: {{ $labels.npu_model }}; board: {{ $labels.host_name }})
          description: "If that is expected: nputrace history --accept {{ $labels.id }}"

      - alert: NputraceQueueGrowing
        expr: |
          min_over_time(nputrace_queue_size_bytes[15m]) > 0
            and delta(nputrace_queue_size_bytes[15m]) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The queue for {{ $labels.destination }} keeps growing; see `nputrace status`"

      - alert: NputracePaused
        expr: nputrace_paused == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "A queue or the disk is full, so no capture is read; see `nputrace status`"

      - alert: NputraceSpansRejected
        expr: increase(nputrace_spans_total{outcome="rejected"}[1h]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.destination }} has rejected spans; see `nputrace status`"

      - alert: NputraceDown
        expr: up{job="nputrace"} == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not answer, so the other alerts cannot fire"
