# berth scorer ai-workload --file ai-workload.yaml
applications:
  - name: chat
    device_candidates: [all, 3g.40gb]
    pod_alias: ["chat-*", "vllm-*"]
static_score:
  performance:
    - {metric: {app: chat, device: all}, score: 95}
    - {metric: {app: chat, device: 3g.40gb}, score: 50}
