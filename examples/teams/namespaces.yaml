# Apply these to the hub, and to each cluster.
apiVersion: v1
kind: Namespace
metadata: {name: language}
---
apiVersion: v1
kind: Namespace
metadata: {name: speech}
---
apiVersion: v1
kind: Namespace
metadata: {name: vision}
---
apiVersion: v1
kind: Namespace
metadata: {name: robotics}
