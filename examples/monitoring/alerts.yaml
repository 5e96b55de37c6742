# For the Prometheus Operator. Without it, put what is under `spec` in a rule file.
# They assume one fleet a Prometheus, or that it adds a label that tells fleets apart.
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata: {name: berth}
spec:
  groups:
    - name: berth
      rules:
        # These two also fire, for a day, when every replica is gone.
        - alert: BerthHubHasNoLeader
          expr: >-
            max without (instance, pod) (max_over_time(berth_hub_leading[1d]))
            unless max without (instance, pod) (berth_hub_leading == 1)
          for: 2m
          annotations: {summary: "No hub replica holds the Lease, so nothing is placed or dispatched."}
        - alert: BerthSchedulerHasNoLeader
          expr: >-
            max without (instance, pod) (max_over_time(berth_scheduler_leader[1d]))
            unless max without (instance, pod) (berth_scheduler_leader == 1)
          for: 2m
          annotations: {summary: "No scheduler replica holds the Lease, so no pod is bound."}
        - alert: BerthPartKeepsFailing
          expr: increase(berth_part_failures_total[10m]) > 5
          for: 5m
          annotations: {summary: "{{ $labels.part }} keeps failing. Its log has the cause."}
        - alert: BerthJobsAreWithdrawn
          expr: increase(berth_dispatch_withdrawn_total{reason=~"ClusterLost|PodsReadyTimeout|Refused"}[30m]) > 3
          annotations: {summary: "Jobs are taken back from clusters ({{ $labels.reason }}). See `berth jobs`."}
        - alert: BerthPodsAreUnschedulable
          expr: berth_scheduler_unschedulable_pods > 0
          for: 30m
          annotations: {summary: "{{ $value }} pods fit no node. See `berth explain pod`."}
        - alert: BerthBrokerIsAway
          expr: max without (instance, pod) (berth_broker_connected) == 0
          for: 5m
          annotations: {summary: "The coordinator decides alone until RabbitMQ is back."}
        - alert: BerthSizerIsInTrouble
          expr: berth_sizer_condition{condition=~"Ready|DemandKnown|Sufficient"} == 0
          for: 15m
          annotations: {summary: "{{ $labels.condition }} is false for {{ $labels.policy }}. See `berth explain nodegroup`."}
        - alert: BerthTokenIsNotRenewed
          expr: berth_token_expiry_timestamp_seconds - time() < 5 * 86400
          for: 1h
          annotations: {summary: "The token for {{ $labels.cluster }} is not being renewed. See `berth doctor`."}
