"""Values to start from, for a form: around what the project has now."""

from studio.model.cluster import UNLIMITED
from studio.model.project import Project
from studio.workflow.sweep.clusters import counted_devices
from studio.workflow.sweep.variables import Variable

_BY_FIELD = {
    "microbatches": "1..32:x2",
    "data_parallel": "2..64:x2",
    "bucket": "none, 1MiB..256MiB:x4",
    "slowdown": "1..1.5:0.1",
    "efficiency": "0.4..1:0.2",
    "max_chunks": "2, 4, 8",
    "launch_overhead": "0..20:5",
    "latency": "0us, 1us, 10us, 100us",
    "budget": "1, 2, 5",
}


def proposed_values(variable: Variable, project: Project) -> str:
    count = len(counted_devices(project.cluster))
    if variable.choices:
        return ", ".join(variable.choices)
    if variable.target == "count":
        return f"1..{2 * count}" if count <= 8 else f"1..{count}:x2"
    if variable.target == "dim":
        now = project.dims.get(variable.field, 1)
        return f"{max(now // 4, 1)}..{max(now * 4, 8)}:x2"
    if variable.field in _BY_FIELD:
        return _BY_FIELD[variable.field]
    if not variable.measure:
        return f"1..{count if variable.field == 'stages' else 4}"
    amount = _amount(variable, project)
    if not 8 <= amount < UNLIMITED:
        return ""
    return ", ".join(variable.spell(round(amount * factor)) for factor in (0.125, 0.25, 0.5, 1, 2))


def _amount(variable: Variable, project: Project) -> float:
    cluster = project.cluster
    if variable.target in ("link", "network"):
        return (cluster.network if variable.target == "network" and cluster.network else cluster.link).bandwidth
    device = next(device for device in cluster.devices if variable.device in (None, device.name))
    if variable.field == "compute":
        return max(rate for _, rate in device.speed.compute)
    return float(getattr(device.speed, variable.field, getattr(device, variable.field, 0)))
