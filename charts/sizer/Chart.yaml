apiVersion: v2
name: berth-sizer
description: berth's sizer of node groups.
version: 0.1.0
appVersion: 0.1.0
dependencies:
  - {name: common, version: 0.1.0}
