"""A CronJob stands for the next Job that it will make."""

from berth.manifests.reader import Manifest
from berth.plan.problems import Problems


def next_job(cron_job: Manifest, findings: Problems) -> Manifest | None:
    """None for one that is suspended, or that runs already."""
    metadata, spec, status = (_map(cron_job.body.get(each)) for each in ("metadata", "spec", "status"))
    if status.get("lastScheduleTime") or status.get("active"):
        return None
    if spec.get("suspend") is True:
        findings.name(cron_job, "passed over, as it is suspended")
        return None
    if not (template := _map(spec.get("jobTemplate"))):
        findings.errors.append(cron_job.error("spec.jobTemplate: not set; add it"))
        return None
    name = metadata.get("name") or metadata.get("generateName")
    place = {"name": f"{name}-next" if name else "", "namespace": metadata.get("namespace")}
    body = {"metadata": _map(template.get("metadata")) | place, "spec": template.get("spec")}
    return Manifest(f"{cron_job}, spec.jobTemplate", {"apiVersion": "batch/v1", "kind": "Job"} | body)


def _map(value: object) -> dict[str, object]:
    return value if isinstance(value, dict) else {}
