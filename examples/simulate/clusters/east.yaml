apiVersion: v1
kind: Node
metadata: {name: east-1}
status: {allocatable: {cpu: 96, memory: 768Gi, pods: 110, nvidia.com/gpu: 8}}
---
apiVersion: v1
kind: Node
metadata: {name: east-2}
status: {allocatable: {cpu: 96, memory: 768Gi, pods: 110, nvidia.com/gpu: 8}}
---
apiVersion: v1
kind: Node
metadata: {name: east-3}
status: {allocatable: {cpu: 96, memory: 768Gi, pods: 110, nvidia.com/gpu: 8}}
---
apiVersion: v1
kind: Node
metadata: {name: east-4}
status: {allocatable: {cpu: 96, memory: 768Gi, pods: 110, nvidia.com/gpu: 8}}
---
apiVersion: v1
kind: Node
metadata: {name: east-5}
status: {allocatable: {cpu: 96, memory: 768Gi, pods: 110, nvidia.com/gpu: 8}}
