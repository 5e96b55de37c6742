"""The scheduler: beside kube-scheduler on a sandbox, its core alone, and on a production trace."""
