apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
profiles:
  - schedulerName: berth
    plugins:
      multiPoint:
        enabled:
          - name: NodePrice
            weight: 5
    pluginConfig:
      - name: NodePrice
        args:
          maxCents: 300
