from prometheus_client import Counter, Gauge

WAITING = Gauge("berth_dispatch_waiting_workloads", "Unfinished Workloads that have no cluster.")
SENT = Counter("berth_dispatch_sent", "Workloads sent to a cluster.", ["cluster"])
WITHDRAWN = Counter("berth_dispatch_withdrawn", "Workloads taken back from a cluster.", ["reason"])
