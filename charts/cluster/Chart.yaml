apiVersion: v2
name: berth-cluster
description: All that berth runs in one cluster of a fleet. That is the agent, the scheduler and, if wanted, the sizer.
version: 0.1.0
appVersion: 0.1.0
dependencies:
  - {name: berth-agent, alias: agent, version: 0.1.0, condition: components.agent}
  - {name: berth-scheduler, alias: scheduler, version: 0.1.0, condition: components.scheduler}
  - {name: berth-sizer, alias: sizer, version: 0.1.0, condition: components.sizer}
