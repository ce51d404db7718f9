# Example Prometheus rules. Tune the thresholds to your own traffic.
groups:
  - name: hyperset
    rules:
      - alert: HypersetErrors
        expr: |
          sum(rate(hyperset_request_seconds_count{status=~"5.."}[5m]))
            / sum(rate(hyperset_request_seconds_count[5m])) > 0.01
        for: 5m
        annotations:
          summary: Over 1% of requests fail. The log has each cause under its request id.
      - alert: HypersetSlow
        expr: |
          histogram_quantile(0.99, sum by (le, route) (rate(
            hyperset_request_seconds_bucket{route=~"/predict/.*|/classify/.*"}[5m]))) > 0.25
        for: 10m
        annotations:
          summary: One request in a hundred to {{ $labels.route }} takes over 250 ms.
      - alert: HypersetOverloaded
        expr: sum(rate(hyperset_refusals_total{reason="overload"}[5m])) > 0
        for: 5m
        annotations:
          summary: Requests are refused with 429. Add workers or replicas.
      - alert: HypersetCannotLoad
        expr: sum by (model) (increase(hyperset_load_failures_total[5m])) > 0
        for: 1m
        annotations:
          summary: A version of {{ $labels.model }} will not load. Roll it back.
      - alert: HypersetStoreDown
        expr: hyperset_store_up == 0
        for: 2m
        annotations:
          summary: The database does not answer. Loaded models still do.
      - alert: HypersetVersionsDiffer
        expr: max by (model) (hyperset_model_version) != min by (model) (hyperset_model_version)
        for: 5m
        annotations:
          summary: Replicas serve different versions of {{ $labels.model }}.
      - alert: HypersetModelDegraded
        expr: max by (model) (hyperset_monitor_degraded) == 1
        for: 15m
        annotations:
          summary: >-
            {{ $labels.model }} is significantly worse on new records than at training. Run
            `hyperset monitor`, and correct the records or train again.
      - alert: HypersetTrainingDue
        expr: max by (model) (hyperset_monitor_training_due) == 1
        for: 1h
        annotations:
          summary: >-
            A full training of {{ $labels.model }} is due, and `hyperset monitor` gives the reason.
            Train again.
