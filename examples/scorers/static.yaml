# berth scorer static --file static.yaml
cost:
  - {metric: {app: chat, device: all}, score: 20}
  - {metric: {app: chat, device: 3g.40gb}, score: 65.5}
  - {metric: {app: embed, device: 1g.10gb}, score: 90}
