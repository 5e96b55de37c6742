apiVersion: v2
name: berth-scheduler
description: berth's scheduler, as one process or as a coordinator with workers.
version: 0.1.0
appVersion: 0.1.0
dependencies:
  - {name: common, version: 0.1.0}
