apiVersion: v2
name: berth-agent
description: berth's agent, in one cluster or as an Open Cluster Management add-on.
version: 0.1.0
appVersion: 0.1.0
dependencies:
  - {name: common, version: 0.1.0}
