"""Manifests of dynamic resource allocation. An API server accepts them too."""

from tests.schedule.builders import manifest, pod

DRIVER = "gpu.example.com"


def cel(*expressions):
    return [{"cel": {"expression": each}} for each in expressions]


def device_class(name="gpu", *expressions, driver=DRIVER, **spec):
    return manifest(
        "DeviceClass", name, spec={"selectors": cel(f"device.driver == '{driver}'", *expressions), **spec}
    )


def device(name, attributes=None, memory=None, **fields):
    """An attribute is a value, or as the API writes it."""
    kinds = {bool: "bool", int: "int", str: "string"}
    typed = {
        key: each if isinstance(each, dict) else {kinds[type(each)]: each}
        for key, each in (attributes or {}).items()
    }
    capacity = {"memory": memory if isinstance(memory, dict) else {"value": memory}} if memory else {}
    return {"name": name, "attributes": typed, "capacity": capacity, **fields}


def device_slice(node, devices, *, name=None, pool=None, generation=1, slices=1, driver=DRIVER, **spec):
    """`devices` may be their number. Without a node, `spec` says where they can be reached."""
    if isinstance(devices, int):
        devices = [device(f"gpu-{index}") for index in range(devices)]
    pool = {"name": pool or node, "generation": generation, "resourceSliceCount": slices}
    spec |= {"driver": driver, "pool": pool, "devices": devices, **({"nodeName": node} if node else {})}
    return manifest("ResourceSlice", name or pool["name"], spec=spec)


def exactly(count=1, *expressions, of="gpu", **fields):
    amount = {"allocationMode": "All"} if count == "All" else {"count": count}
    return {"deviceClassName": of, "selectors": cel(*expressions), **amount, **fields}


def claim_spec(*requests, **devices):
    """They are called r0, r1 and so on. A list holds alternatives, which are called a0, a1 and so on."""

    def request(each):
        if isinstance(each, dict):
            return {"exactly": each}
        return {"firstAvailable": [{"name": f"a{index}", **one} for index, one in enumerate(each)]}

    named = [{"name": f"r{index}", **request(each)} for index, each in enumerate(requests or [exactly()])]
    return {"devices": {"requests": named, **devices}}


def device_claim(name, *requests, namespace="default", metadata=None, **devices):
    return manifest(
        "ResourceClaim", name, namespace=namespace, metadata=metadata, spec=claim_spec(*requests, **devices)
    )


def claim_template(name, *requests, **devices):
    return manifest("ResourceClaimTemplate", name, spec={"spec": claim_spec(*requests, **devices)})


def allocated(claim, node, *devices, to=(), pool=None, driver=DRIVER):
    results = [{"request": "r0", "driver": driver, "pool": pool or node, "device": each} for each in devices]
    term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}
    allocation = {"devices": {"results": results}, "nodeSelector": {"nodeSelectorTerms": [term]}}
    consumers = [{"resource": "pods", "name": each, "uid": f"uid-{each}"} for each in to]
    return claim | {"status": {"allocation": allocation, "reservedFor": consumers}}


def using(*claims, templates=()):
    """The field of a pod's spec."""
    sources = [{"resourceClaimName": each} for each in claims] + [
        {"resourceClaimTemplateName": each} for each in templates
    ]
    return {"resourceClaims": [{"name": f"c{index}", **each} for index, each in enumerate(sources)]}


def holder(name, node, *devices, **spec):
    """A running pod, and its claim of the same name."""
    claim = allocated(device_claim(name, exactly(len(devices))), node, *devices, to=[name])
    return claim, pod(name, on=node, **using(name), **spec)
