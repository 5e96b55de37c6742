apiVersion: v1
kind: Node
metadata: {name: west-1}
status: {allocatable: {cpu: 96, memory: 768Gi, pods: 110, nvidia.com/gpu: 8}}
---
apiVersion: v1
kind: Node
metadata: {name: west-2}
status: {allocatable: {cpu: 96, memory: 768Gi, pods: 110, nvidia.com/gpu: 8}}
---
apiVersion: v1
kind: Node
metadata: {name: west-3}
status: {allocatable: {cpu: 96, memory: 768Gi, pods: 110, nvidia.com/gpu: 8}}
