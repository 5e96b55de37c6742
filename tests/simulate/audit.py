"""What is impossible in the JSON of `berth simulate`. It knows only the trace, the nodes and the quota."""

from collections import Counter


def impossible(rows, jobs, nodes, quota, start_up=0):
    """`rows` are the trace's, `nodes` has GPUs by cluster and name, and `quota` is that of all queues."""
    changes = []
    for row, job in zip(rows, jobs, strict=True):
        name, ready = job["name"], float(row["submit"])
        if (name, job["queue"], job["submit"]) != (row["name"], row["queue"], ready):
            yield f"{name} is not its row"
        for run in job["runs"]:
            if run["start"] - start_up < ready or len(run["nodes"]) != int(row["pods"]):
                yield f"{name} starts too early, or with other pods"
            ready = run["end"]
            for node in run["nodes"]:
                changes.append((run["start"] - start_up, int(row["gpus"]), (run["cluster"], node)))
                changes.append((run["end"], -int(row["gpus"]), (run["cluster"], node)))
        *earlier, last = [run["end"] - run["start"] for run in job["runs"]] or [None]
        if last is None or abs(last - float(row["duration"])) > 0.002 or any(each > last for each in earlier):
            yield f"{name} does not run for its duration"

    used, total = Counter(), 0
    for time, gpus, node in sorted(changes):
        used[node] += gpus
        total += gpus
        if used[node] > nodes.get(node, 0) or total > quota:
            yield f"at {time}, {node} or the quota is exceeded"
