apiVersion: v2
name: berth-hub
description: berth's controllers for a fleet's hub, and its dashboard.
version: 0.1.0
appVersion: 0.1.0
dependencies:
  - {name: common, version: 0.1.0}
